"""Chat Completions, from OpenAI and the vendors that imitate it."""
