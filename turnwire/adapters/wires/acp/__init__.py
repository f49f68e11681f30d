"""The Agent Client Protocol, and a profile for each agent whose habits are known."""
