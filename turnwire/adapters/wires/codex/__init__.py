"""The Codex CLI: `codex exec --json`, and the app-server."""
