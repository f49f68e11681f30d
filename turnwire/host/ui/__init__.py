"""Our events as the streams that front ends read. Nothing here does I/O or needs a runtime."""
