from copy import deepcopy

import pytest

from turnwire.adapters.building.request import Request, body_for
from turnwire.adapters.models.vendors import VENDORS
from turnwire.adapters.wire import wire_of
from turnwire.testing import check_request


@pytest.fixture(scope="session")
def build():
    """Builds a body, and holds every one to its wire's rules and to leaving the request as it was."""

    def checked(dialect, history="Hi", *, model=None, issuer="here", vendor=None, **settings):
        history = [{"role": "user", "content": history}] if isinstance(history, str) else history
        model = model or {"anthropic": "claude-sonnet-4-5", "gemini": "gemini-3-flash"}.get(dialect, "gpt-5")
        request = Request(history=history, **settings)
        before = deepcopy(request)
        profile = {"vendor": VENDORS[vendor]} if vendor and dialect == "openai-chat" else {}
        body = body_for(wire_of(dialect), request, model, issuer=issuer, **profile)
        assert request == before
        assert check_request(dialect, body, vendor, model=model) == []
        return body

    return checked
