"""Tools, budgets, retries, and one turn."""
