from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def fixtures():
    """The folder of recordings."""
    return Path(__file__).parents[1] / "fixtures"
