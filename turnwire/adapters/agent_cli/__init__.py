"""What the providers that run an agent CLI share."""
