"""`bedrock:`: any model on Amazon Bedrock, through Converse. botocore finds the account and signs the request."""

import os
import re
import ssl
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any
from urllib.parse import quote

import httpx

from turnwire.adapters.building.request import Request, has_tools
from turnwire.adapters.http.driver import given_or_env
from turnwire.adapters.http.lookup import SharedLookup
from turnwire.adapters.http.plain import PlainProvider
from turnwire.adapters.wires import CONVERSE
from turnwire.adapters.wires.converse.request import has_own_tools
from turnwire.blocks.events import Json
from turnwire.classification.failure import ProviderError, provider_failure
from turnwire.extras import needs_extra

with needs_extra("bedrock"):
    import_module("botocore")

KEY_VARIABLE = "AWS_BEARER_TOKEN_BEDROCK"
ANY_REGION = "https://bedrock-runtime.amazonaws.com"
"""Stands for the endpoint until botocore has named it. It is also the issuer, as a signature holds in any region."""
_GEOGRAPHY = re.compile(r"^(global|us|us-gov|eu|apac|jp|au|ca|in)\.")
_COUNTED = ("messages", "system", "toolConfig", "additionalModelRequestFields")
_ARN_REGION = re.compile(r"arn:[^:]+:(?:bedrock|sagemaker):([^:]+):")


class BedrockProvider(PlainProvider):
    """A model on Amazon Bedrock, by its id or its ARN.

    Args:
        region: By default that of the model's ARN, or else `AWS_REGION`, `AWS_DEFAULT_REGION` or the profile's.
        profile: A profile in AWS's configuration. By default, botocore's usual chain finds the credentials.
    """

    wire = CONVERSE
    vendor: str | None = "bedrock"

    def __init__(self, model: str, *, region: str | None = None, profile: str | None = None, **options: Any) -> None:
        in_arn = _ARN_REGION.match(model)
        self.region = region or (in_arn[1] if in_arn else os.environ.get("AWS_REGION"))
        self._profile = profile
        self._session: Any = None
        self._keys: tuple[Any, ...] = ()
        self._lookup: SharedLookup[Any] = SharedLookup()
        super().__init__(model, **options)

    def locate(self, base_url: str | None, api_key: str | None) -> tuple[str, str | None]:
        # A profile that is named wins over the environment's key.
        return self.given_url(base_url) or ANY_REGION, api_key if self._profile else given_or_env(api_key, KEY_VARIABLE)

    def endpoint(self, request: Request) -> str:
        model, action = self.model, "converse" if request.whole else "converse-stream"
        if request.only_counts:  # This route takes a model's own id, and not that of an inference profile.
            model, action = _GEOGRAPHY.sub("", model), "count-tokens"
        return f"{self.base_url.rstrip('/')}/model/{quote(model, safe='')}/{action}"

    def counts_tokens(self) -> bool:
        return not self.model.startswith("arn:")

    def count_body(self, body: Json) -> Json:
        return {"input": {"converse": {name: value for name, value in body.items() if name in _COUNTED}}}

    def parser_options(self) -> Json:
        return {"model": self.model, "vendor": self.vendor}

    def answers_whole(self, request: Request) -> bool:
        # A whole reply holds a call's arguments as an object, which hides that the token limit cut them.
        return not (has_tools(request) or has_own_tools(request)) and super().answers_whole(request)

    def connect(self) -> Any:
        import_module("botocore.session" if self._needs_account() else "botocore.eventstream")
        return super().connect()

    def tls(self) -> ssl.SSLContext:
        bundle = os.environ.get("AWS_CA_BUNDLE")
        return ssl.create_default_context(cafile=bundle) if bundle else super().tls()

    async def authorise(self, request: Request, content: bytes, headers: Mapping[str, str]) -> Mapping[str, str]:
        keys = await self._lookup.run(self._find_keys) if self._needs_account() else None
        if self._api_key:
            return {"authorization": f"Bearer {self.require_key(KEY_VARIABLE)}"}
        url = str(httpx.URL(self.endpoint(request)))  # In the very form in which it is sent.
        post = import_module("botocore.awsrequest").AWSRequest("POST", url, dict(headers), content)
        import_module("botocore.auth").SigV4Auth(keys, "bedrock", self.region).add_auth(post)
        return dict(post.headers)

    def secrets(self) -> Sequence[str]:
        held = (secret for keys in self._keys for secret in (keys.access_key, keys.secret_key, keys.token))
        return [*super().secrets(), *filter(None, held)]

    async def _count(self, request: Request) -> int | None:
        try:
            return await super()._count(request)
        except ProviderError as error:
            if re.search(r"support.{0,20}count", error.failure.message):  # Few of Bedrock's models do.
                return None
            raise

    def _needs_account(self) -> bool:
        """With a key and an address, nothing of AWS's configuration is read."""
        return not self._api_key or self.base_url == ANY_REGION

    def _find_keys(self) -> Any:
        """The keys to sign with, refreshed if that is due, or None beside an API key. It blocks."""
        self._session = self._session or self._open_session()
        if self._api_key:
            return None
        if (credentials := self._session.get_credentials()) is None:
            fault = (
                f"There are no AWS credentials for {self.name}. Set {KEY_VARIABLE}, or AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY, or pass profile= or api_key=."
            )
            raise ProviderError(provider_failure("PROVIDER_AUTH", fault))
        keys = credentials.get_frozen_credentials()
        if keys not in self._keys:  # A stream that began with the ones before may still be running.
            self._keys = (keys, *self._keys[:1])
        if not all((part or "").isascii() and (part or "").isprintable() for part in (keys.access_key, keys.token)):
            fault = "The AWS credentials hold a line break or a character outside ASCII."
            raise ProviderError(provider_failure("PROVIDER_AUTH", fault))
        return keys

    def _open_session(self) -> Any:
        """A botocore session, with the region and the endpoint resolved."""
        session = import_module("botocore.session").Session(profile=self._profile)
        self.region = self.region or session.get_config_variable("region")
        if not self.region:
            fault = f"There is no AWS region for {self.name}. Set AWS_REGION, or pass region=."
            raise ProviderError(provider_failure("PROVIDER_BAD_REQUEST", fault))
        session.set_config_variable("region", self.region)  # A role is then assumed in the same region.
        if self.base_url == ANY_REGION:
            # Only a client applies the settings for endpoints, FIPS and partitions. Unsigned, it seeks no credentials.
            unsigned = import_module("botocore.config").Config(signature_version=import_module("botocore").UNSIGNED)
            self.base_url = session.create_client("bedrock-runtime", config=unsigned).meta.endpoint_url
        return session
