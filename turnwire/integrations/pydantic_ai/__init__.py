"""Any provider as a pydantic-ai model."""

from turnwire.extras import needs_extra

with needs_extra("pydantic-ai"):
    from turnwire.integrations.pydantic_ai.model import TurnwireModel

__all__ = ["TurnwireModel"]
