"""The Gemini CLI: `--output-format stream-json`, and the Agent Client Protocol."""
