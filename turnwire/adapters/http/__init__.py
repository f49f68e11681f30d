"""The driver for model APIs: one request out, raw bytes in."""
