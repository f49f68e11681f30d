"""What every request builder shares. Nothing here does I/O."""
