"""What Chat Completions and Responses share: the `openai` client, and whose key it may carry."""

import os
from collections.abc import Mapping
from typing import Any, Unpack
from urllib.parse import urlsplit

from turnwire.adapters.http import Timeouts, given_or_env
from turnwire.adapters.sdk import SdkProvider
from turnwire.adapters.vendors import VENDORS
from turnwire.classification.exceptions import classify
from turnwire.classification.failure import Failure

OPENAI = VENDORS["openai"]
# A local vendor's address says nothing: anything may be listening on localhost:8000.
_HOSTS = {urlsplit(vendor.base_url).hostname: name for name, vendor in VENDORS.items() if vendor.key_variable}


class OpenAISdkProvider(SdkProvider):
    package = "openai"
    async_class = "AsyncOpenAI"

    def __init__(
        self,
        model: str,
        *,
        name: str,
        base_url: str | None = None,
        api_key: str | None = None,
        client: Any = None,
        **timeouts: Unpack[Timeouts],
    ) -> None:
        named = name if name in VENDORS and name != "openai" else None
        if client is not None:
            base_url = self.base_url_of(client, base_url=base_url, api_key=api_key)
        elif named:
            base_url = given_or_env(base_url) or VENDORS[named].base_url
        else:
            base_url = given_or_env(base_url, "OPENAI_BASE_URL") or OPENAI.base_url
        self.vendor = named or _HOSTS.get(urlsplit(base_url).hostname)
        """The name of the vendor's profile, or None for a server that we do not know."""
        self._key_variable = VENDORS[self.vendor or "openai"].key_variable
        if client is None and self._key_variable:
            api_key = given_or_env(api_key, self._key_variable)
        super().__init__(model, name=name, base_url=base_url, api_key=api_key, client=client, **timeouts)

    @property
    def needs_key(self) -> bool:
        return self._key_variable is not None

    def connect(self) -> Any:
        key = self.require_key(self._key_variable or "api_key=") if self.needs_key or self._api_key else None
        from openai import AsyncOpenAI

        return AsyncOpenAI(
            base_url=self.base_url,
            api_key=key or "none",  # For None the SDK would take OPENAI_API_KEY. `options` keeps this off the wire.
            default_headers=None if self.vendor in (None, "openai") else _without_ambient_headers(key),
            http_client=self.http_client(),
        )

    def options(self, client: Any, headers: Mapping[str, Any]) -> dict[str, Any]:
        from openai import omit

        if self._given_client is None and not self._api_key:
            headers = {"authorization": omit, **headers}
        return super().options(client, headers) | {"security": {"bearer_auth": True}}

    def classify(self, error: Exception) -> Failure:
        return classify(error, vendor=self.vendor)


def _without_ambient_headers(key: str | None) -> dict[str, Any]:
    """Headers that undo what the SDK reads from the environment for OpenAI."""
    from openai import omit

    custom = [line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()]
    names = [name for name in custom if name.lower() != "authorization"] + ["OpenAI-Organization", "OpenAI-Project"]
    return dict.fromkeys(names, omit) | {"Authorization": f"Bearer {key}" if key else omit}
