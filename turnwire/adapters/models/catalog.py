"""Finding what a model takes from its name, its vendor and the wire on which it is reached."""

from turnwire.adapters.models.info import ModelInfo


def info_for(model: str, vendor: str | None, dialect: str | None) -> ModelInfo:
    """The facts of the model's family, as this vendor serves it. `vendor` is None for a server that we do not know."""
    return ModelInfo(model=model, vendor=vendor)
