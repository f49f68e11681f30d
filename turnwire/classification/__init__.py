"""Causes, codes, and the tables that map an error to them."""
