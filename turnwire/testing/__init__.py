"""The replay kit."""
