"""The Vercel AI SDK's UI message stream: its requests, its chunks and its messages."""

from turnwire.host.ui.ai_sdk.encoder import HEADERS, AiSdkEncoder, encode
from turnwire.host.ui.ai_sdk.rendering import messages
from turnwire.host.ui.ai_sdk.request import read_request

__all__ = ["HEADERS", "AiSdkEncoder", "encode", "messages", "read_request"]
