"""One module a command, each with a click command named `command`.

`turnwire --help` imports them all, so a module imports anything heavy inside its function.
"""
