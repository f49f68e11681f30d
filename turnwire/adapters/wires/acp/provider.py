"""The providers that speak the protocol, as the entry points name them."""

from turnwire.adapters.wires.acp.command import CommandProvider
from turnwire.adapters.wires.acp.copilot import CopilotProvider
from turnwire.adapters.wires.acp.gemini.provider import GeminiCliProvider
from turnwire.adapters.wires.acp.opencode import OpenCodeProvider
from turnwire.adapters.wires.acp.qwen import QwenProvider

__all__ = ["CommandProvider", "CopilotProvider", "GeminiCliProvider", "OpenCodeProvider", "QwenProvider"]
