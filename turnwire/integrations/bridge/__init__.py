"""What the bridges to agent frameworks share: one hop, its answer, the way back to a history, and settings."""
