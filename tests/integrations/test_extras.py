import sys
from importlib import import_module

import pytest


@pytest.mark.parametrize(
    ("module", "package", "extra"),
    [
        ("pydantic_ai", "pydantic_ai", "pydantic-ai"),
        ("langchain", "langchain_core", "langchain"),
        ("openai_agents", "agents", "openai-agents"),
        ("mcp", "mcp", "mcp"),
        ("otel", "opentelemetry", "otel"),
    ],
)
def test_a_missing_extra_gives_the_install_command(monkeypatch, module, package, extra):
    for name in [name for name in sys.modules if name.startswith(f"turnwire.integrations.{module}")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ImportError, match=rf"pip install 'turnwire\[{extra}\]'"):
        import_module(f"turnwire.integrations.{module}")
