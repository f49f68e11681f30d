"""One folder for each maker's dialects: its parser, its request builder and its provider."""
