"""`vertex:`: Gemini on Google Cloud's Vertex AI, with google-auth for credentials."""

import os
import re
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any
from urllib.parse import quote

from turnwire.adapters.building.request import Request
from turnwire.adapters.http.driver import given_or_env
from turnwire.adapters.http.lookup import SharedLookup
from turnwire.adapters.wires.gemini.provider import GeminiProvider, signs_itself
from turnwire.blocks.events import Json
from turnwire.classification.failure import ProviderError, provider_failure
from turnwire.extras import needs_extra

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_PROJECT_VARIABLE, _LOCATION_VARIABLE = "GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION"
_FULL_NAME = re.compile(r"projects/([^/]+)/locations/([^/]+)/")
_HOSTS = {
    "global": "aiplatform.googleapis.com",
    "us": "aiplatform.us.rep.googleapis.com",
    "eu": "aiplatform.eu.rep.googleapis.com",
}


class VertexProvider(GeminiProvider):
    """Gemini on Vertex AI, as a project or, with an API key, in express mode.

    Args:
        project: The project's id. By default `GOOGLE_CLOUD_PROJECT`, or that of the credentials.
        location: A region, `us`, `eu` or `global`. By default `GOOGLE_CLOUD_LOCATION`, or else `global`.
        credentials: Any of google-auth's. By default, the application's default credentials.
    """

    vendor: str | None = "vertex"
    version = "v1beta1"
    key_variable = "GOOGLE_API_KEY"

    def __init__(
        self,
        model: str,
        *,
        project: str | None = None,
        location: str | None = None,
        credentials: Any = None,
        **options: Any,
    ) -> None:
        if credentials is not None and not hasattr(credentials, "before_request"):
            raise TypeError(f"credentials= takes google-auth's credentials, and not {type(credentials).__name__}.")
        named = _FULL_NAME.match(model)
        self.project: str | None = named[1] if named else project
        self.location: str | None = named[2] if named else location
        self._credentials = credentials
        self._tokens: tuple[str, ...] = ()
        self._lookup: SharedLookup[dict[str, str]] = SharedLookup()
        self._transport: Any = None
        super().__init__(model, **options)
        if self._needs_token():
            with needs_extra("vertex"):
                import_module("google.auth")

    def locate(self, base_url: str | None, api_key: str | None) -> tuple[str, str | None]:
        if self._credentials is not None:
            api_key = ""
        if not api_key:  # As in Google's SDK, a key that is given wins over the environment's project,
            self.project = self.project or os.environ.get(_PROJECT_VARIABLE)
            self.location = self.location or os.environ.get(_LOCATION_VARIABLE)
        if not (self.project or self.location):  # and any project over the environment's key.
            api_key = given_or_env(api_key, self.key_variable)
        self.location = location = self.location or "global"
        if not re.fullmatch(r"[a-z0-9-]+", location):
            raise ValueError(f"{location!r} is not a location. Name one such as us-central1 or global.")
        host = _HOSTS.get(location, f"{location}-aiplatform.googleapis.com")
        return given_or_env(self.given_url(base_url), "GOOGLE_VERTEX_BASE_URL") or f"https://{host}", api_key

    def resource(self) -> str:
        collection, slash, name = self.model.partition("/")
        if collection in ("projects", "publishers", "endpoints"):
            path = self.model
        elif slash and collection != "models":
            path = f"publishers/{collection}/models/{name}"
        else:
            path = f"publishers/google/models/{name or self.model}"
        if self.project and collection != "projects":
            path = f"projects/{self.project}/locations/{self.location}/{path}"
        return quote(path, safe="/@")

    def count_body(self, body: Json) -> Json:
        counted = ("contents", "systemInstruction", "tools", "generationConfig")
        return {name: value for name, value in body.items() if name in counted}

    def connect(self) -> Any:
        if self._needs_token():
            _google_auth()
        return super().connect()

    async def authorise(self, request: Request, content: bytes, headers: Mapping[str, str]) -> Mapping[str, str]:
        if not self._needs_token():
            return await super().authorise(request, content, headers)
        return await self._lookup.run(self._token_headers)

    def secrets(self) -> Sequence[str]:
        held = (getattr(self._credentials, name, None) for name in ("refresh_token", "client_secret"))
        return [*super().secrets(), *self._tokens, *(secret for secret in held if secret and isinstance(secret, str))]

    def _needs_token(self) -> bool:
        client = self._given_client
        return not (self._api_key or (self._credentials is None and client is not None and signs_itself(client)))

    def _token_headers(self) -> dict[str, str]:
        """Find the credentials the first time, and refresh them when that is due. It blocks."""
        if self._transport is None:
            self._find_credentials()
        headers: dict[str, str] = {}
        self._credentials.before_request(self._transport, "POST", self.base_url, headers)
        token = headers.get("authorization", "").rpartition(" ")[2]
        if token not in self._tokens:  # A stream that began with the one before may still be running.
            self._tokens = (token, *self._tokens[:1])
        return headers

    def _find_credentials(self) -> None:
        auth = _google_auth()
        transport, project = auth.transport.requests.Request(), None
        if self._credentials is None:
            try:
                self._credentials, project = auth.default(scopes=_SCOPES, request=transport)
            except auth.exceptions.DefaultCredentialsError as error:
                fault = (
                    f"There are no credentials for {self.name}. Run `gcloud auth application-default login`, set "
                    f"GOOGLE_APPLICATION_CREDENTIALS, or pass credentials= or api_key=. {error}"
                )
                raise ProviderError(provider_failure("PROVIDER_AUTH", fault)) from error
        self._credentials = credentials = auth.credentials.with_scopes_if_required(self._credentials, _SCOPES)
        own = (getattr(credentials, name, None) for name in ("project_id", "quota_project_id"))
        self.project = self.project or project or next(filter(None, own), None)
        if not self.project:
            fault = f"There is no project for {self.name}. Set {_PROJECT_VARIABLE}, or pass project=."
            raise ProviderError(provider_failure("PROVIDER_BAD_REQUEST", fault))
        self._transport = transport


def _google_auth() -> Any:
    with needs_extra("vertex"):
        for name in ("requests", "google.auth.credentials", "google.auth.transport.requests"):
            import_module(name)
        return import_module("google.auth")
