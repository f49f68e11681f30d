from importlib import import_module
from importlib.metadata import version

import pytest

from turnwire.cli.errors import CommandError, needs_extra


def test_help_lists_the_commands_and_imports_nothing_heavy(turnwire):
    result = turnwire("--help", PYTHONPROFILEIMPORTTIME="1")
    assert {"parse", "run"} <= set(result.stdout.split())
    imported = {line.split()[-1] for line in result.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"anthropic", "openai", "pydantic", "httpx", "rich", "starlette", "asyncio"}


def test_version(turnwire):
    assert turnwire("--version").stdout == f"turnwire {version('turnwire')}\n"


def test_an_unknown_command_is_bad_usage(turnwire):
    result = turnwire("__init__")
    assert result.returncode == 2
    assert "No such command" in result.stderr


def test_a_missing_extra_gives_the_install_command():
    with pytest.raises(CommandError, match=r"absent_package.*pip install 'turnwire\[host\]'"), needs_extra("host"):
        import_module("absent_package")
