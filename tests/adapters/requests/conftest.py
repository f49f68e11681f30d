from copy import deepcopy

import pytest

from turnwire.adapters.building.fitting import fit
from turnwire.adapters.building.request import Request, body_for
from turnwire.adapters.models.catalog import info_for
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
        wire = wire_of(dialect)
        body = body_for(wire, fit(request, info_for(model, vendor, dialect), wire).request, model, issuer=issuer)
        assert request == before
        assert check_request(dialect, body, vendor, model=model) == []
        return body

    return checked
