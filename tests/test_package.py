import subprocess
import sys

import pytest

import turnwire as tw


def test_every_export_exists():
    assert all(getattr(tw, name) is not None for name in tw.__all__)
    with pytest.raises(AttributeError, match="nothing"):
        _ = tw.nothing


@pytest.mark.parametrize(
    ("program", "unneeded"),
    [
        ("import turnwire", {"msgspec", "asyncio"}),
        ("import turnwire; turnwire.parser('anthropic').close()", {"asyncio", "pydantic", "anthropic", "httpx"}),
        ("import turnwire; turnwire.Agent('anthropic:m')", {"pydantic", "anthropic", "openai", "sqlite3"}),
    ],
)
def test_a_program_imports_only_what_it_needs(program, unneeded):
    modules = subprocess.check_output([sys.executable, "-c", f"{program}; import sys; print(*sys.modules)"], text=True)
    assert not unneeded & set(modules.split())
