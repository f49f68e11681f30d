"""Gemini's streamGenerateContent API."""
