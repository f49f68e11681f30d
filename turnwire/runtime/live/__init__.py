"""What a process does while it owns turns: running them, and background maintenance."""
