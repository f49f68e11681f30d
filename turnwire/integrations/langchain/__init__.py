"""Any provider as a LangChain chat model, which LangGraph also takes."""

from turnwire.extras import needs_extra

with needs_extra("langchain"):
    from turnwire.integrations.langchain.model import ChatTurnwire

__all__ = ["ChatTurnwire"]
