"""Cassettes: recordings that know their requests, for HTTP and for a CLI."""
