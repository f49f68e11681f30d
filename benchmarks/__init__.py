"""Each module with a `main()` measures Turnwire beside its peers, in one run, and prints a Markdown table."""
