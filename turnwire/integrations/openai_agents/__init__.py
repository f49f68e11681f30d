"""Any provider as a model of the OpenAI Agents SDK."""

from turnwire.extras import needs_extra

with needs_extra("openai-agents"):
    from turnwire.integrations.openai_agents.model import TurnwireModel

__all__ = ["TurnwireModel"]
