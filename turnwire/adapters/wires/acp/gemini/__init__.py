"""The Gemini CLI: `gemini --acp`, and the logs of `--output-format stream-json`."""
