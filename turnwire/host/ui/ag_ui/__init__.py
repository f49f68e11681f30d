"""AG-UI 1.0: its requests, its events and its messages."""

from turnwire.host.ui.ag_ui.encoder import HEADERS, AgUiEncoder, encode
from turnwire.host.ui.ag_ui.rendering import interrupts, messages
from turnwire.host.ui.ag_ui.request import read_request

__all__ = ["HEADERS", "AgUiEncoder", "encode", "interrupts", "messages", "read_request"]
