import pytest


@pytest.fixture
def new_location(tmp_path):
    return lambda name: str(tmp_path / f"{name}.db")
