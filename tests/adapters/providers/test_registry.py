import pytest

import turnwire as tw
from turnwire.adapters.models.vendors import VENDORS


@pytest.mark.parametrize("spec", ["gpt-5", "antropic:claude", ":m", ""])
def test_a_bad_spec_lists_the_prefixes(spec):
    with pytest.raises(ValueError, match=r"PREFIX:MODEL.*anthropic, .*openai-chat, "):
        tw.provider(spec)


def test_a_model_may_hold_colons():
    provider = tw.provider("ollama:qwen3:8b")
    assert (provider.name, provider.model) == ("ollama", "qwen3:8b")


@pytest.mark.parametrize("name", VENDORS)
def test_every_vendor_has_a_prefix(name):
    assert tw.provider(f"{name}:m").base_url == VENDORS[name].base_url


def test_a_spec_needs_a_model(spec):
    with pytest.raises(ValueError, match="Name a model"):
        tw.provider(spec.removesuffix("m"))


def test_a_base_url_needs_its_scheme(spec):
    with pytest.raises(ValueError, match="http://"):
        tw.provider(spec, base_url="localhost:8000/v1")
