"""What every parser shares. Nothing here does I/O."""
