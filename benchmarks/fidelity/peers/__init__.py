"""One module for each library, with two functions.

`await ask(dialect, address)` uses the library as its documentation shows, with retries off, and returns what it gave.
`reading(dialect, reply)` sorts that into a `Reading`. The address is a server's URL, or the path of a fake binary.
"""

KEY = "dummy"
PROMPT = "Hello"
MESSAGES = [{"role": "user", "content": PROMPT}]
MAX_TOKENS = 1000
MODELS = {
    "anthropic": "claude-sonnet-4-6",
    "openai-chat": "gpt-4o",
    "openai-responses": "gpt-5",
    "gemini": "gemini-2.5-flash",
}
