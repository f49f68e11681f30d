"""A parser and a request builder for each wire, with no I/O, and the drivers that carry their bytes."""
