"""The Claude CLI, run with `--output-format stream-json`."""
