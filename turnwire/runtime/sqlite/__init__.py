"""The embedded database: one elected process, one writer thread, group commit."""
