"""Fake binaries. The executable is a thin relay; what it says is decided in the test's own process."""
