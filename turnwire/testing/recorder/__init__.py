"""`turnwire record`: saves what an API or a CLI really sends."""
