"""The failure for an exception. Classes are known by name, so that no client library is imported."""

import os
import re
from typing import Any, NamedTuple

from turnwire.classification import tables
from turnwire.classification.failure import RETRYABLE, Failure, ProviderCode, aborted
from turnwire.classification.http import classify_error, classify_http
from turnwire.classification.redaction import keys_in, redact

_OPENAI_KEY_VARIABLES = ("OPENAI_API_KEY", "AZURE_OPENAI_API_KEY")
"""`openai` takes the key off its exceptions' requests, but not out of a body that echoes it."""


class _ErrorKind(NamedTuple):
    code: ProviderCode
    summary: str
    classes: str
    pattern: str = ""
    """Words that mark this fault where its class does not."""
    lasting: bool = False
    """No wait will help, although the code is usually worth a retry."""


# The first rule to match any exception in the chain wins. Exact causes come first, because wrappers blur them.
_RULES = (
    _ErrorKind(
        tables.AUTH,
        "No usable credentials",
        """NoCredentialsError PartialCredentialsError CredentialRetrievalError ProfileNotFound TokenRetrievalError
        SSOError DefaultCredentialsError RefreshError ClientAuthenticationError""",
        r"could not resolve (authentication|credentials)|api_key client option must be set|missing credentials",
    ),
    _ErrorKind(
        tables.UNREACHABLE, "The secure connection was refused", "SSLCertVerificationError", r"\[ssl: wrong_ver", True
    ),
    _ErrorKind(
        tables.UNREACHABLE, "The URL cannot be used", "InvalidURL UnsupportedProtocol NonHttpUrlClientError", "", True
    ),
    _ErrorKind(
        tables.BAD_REQUEST, "The request could not be sent", "LocalProtocolError", r"(character|return) .*in headers"
    ),
    _ErrorKind(
        tables.UNREACHABLE,
        "Could not connect",
        "ConnectionRefusedError gaierror ClientConnectorError ClientHttpProxyError EndpointConnectionError",
    ),
    _ErrorKind(
        tables.UNREACHABLE, "The server hung up without an answer", "ServerDisconnectedError", "without sending a resp"
    ),
    _ErrorKind(
        tables.PROTOCOL,
        "The reply could not be read",
        "DecodingError ContentEncodingError TooManyRedirects BadStatusLine APIResponseValidationError JSONDecodeError",
        r"illegal status line",
    ),
    _ErrorKind(tables.STREAM_CUT, "The connection broke", "ClientPayloadError ClientOSError"),
    _ErrorKind(tables.PROTOCOL, "The reply could not be read", "BadHttpMessage"),
    _ErrorKind(
        tables.TIMEOUT,
        "The request timed out",
        "TimeoutError TimeoutException APITimeoutError Timeout ReadTimeoutError",
    ),
    _ErrorKind(
        tables.UNREACHABLE,
        "Could not connect",
        "ConnectError ProxyError",
        r"(network is|host is) unreachable|no route to",
    ),
    _ErrorKind(
        tables.STREAM_CUT,
        "The connection broke",
        """ReadError WriteError RemoteProtocolError IncompleteRead IncompleteReadError ChunkedEncodingError SSLEOFError
        ConnectionResetError ConnectionAbortedError BrokenPipeError""",
        r"(?m)^connection closed\.?$",
    ),
    _ErrorKind(
        tables.UNREACHABLE,
        "Could not connect",
        "APIConnectionError ClientConnectionError TransportError ConnectionError",
    ),
    _ErrorKind(tables.UNREACHABLE, "Could not open or start it", "FileNotFoundError PermissionError", "", True),
)


def classify(exception: BaseException, vendor: str | None = None) -> Failure:
    """Give the failure for whatever a call to a provider raised, through Turnwire or through a client of your own.

    Args:
        exception: What was raised.
        vendor: The vendor whose errors to expect, such as "groq".
    """
    if isinstance(exception, BaseExceptionGroup):
        failures = [classify(member, vendor) for member in exception.exceptions]
        return min(failures, key=lambda failure: failure.code in (tables.FAILED, "ABORTED"))
    if _class_names(exception) & {"CancelledError", "KeyboardInterrupt"}:
        return aborted()
    chain = _chain(exception)
    failure = next(filter(None, (_reported(link, vendor) for link in chain)), None) or _by_rule(chain)
    keys = [key for link in chain for key in request_keys(link)]
    return redact(failure, keys + [os.environ.get(variable, "") for variable in _OPENAI_KEY_VARIABLES])


def _chain(exception: BaseException) -> list[BaseException]:
    """The exception and its causes. httpcore clears `__cause__` and keeps the cause as its argument."""
    chain: list[BaseException] = []
    link: object = exception
    while isinstance(link, BaseException) and not any(link is seen for seen in chain):
        chain.append(link)
        if isinstance(link, BaseExceptionGroup):
            link = link.exceptions[0]
        else:
            link = link.__cause__ or next(iter(link.args), None)
    return chain


def _reported(error: BaseException, vendor: str | None) -> Failure | None:
    """The failure, if the exception carries one or holds the provider's own answer."""
    if isinstance(failure := _attribute(error, "failure") or _attribute(error, "outcome", "failure"), Failure):
        return failure
    response, body = _attribute(error, "response"), _attribute(error, "body")
    if isinstance(response, dict) and "Error" in response:  # botocore
        details = {key.lower(): value for key, value in response["Error"].items()}
        facts = response.get("ResponseMetadata", {})
        status, request_id = facts.get("HTTPStatusCode"), facts.get("RequestId")
        return classify_error(details, status=status, vendor=vendor, request_id=request_id)
    request_id = _attribute(error, "request_id")
    status = _attribute(response, "status_code") or _attribute(error, "status_code")
    if isinstance(status, int) and status >= 300:
        if response is None:
            return classify_error(body or _words(error), status=status, vendor=vendor, request_id=request_id)
        return classify_http(status, response.headers, _attribute(response, "content") or b"", vendor)
    names = _class_names(error)
    if body and "APIError" in names and "APIResponseValidationError" not in names:  # An error inside a 200 stream.
        return classify_error(body, vendor=vendor, request_id=request_id)
    # aiohttp also gives a status, 400, to a reply that was not HTTP. That one has a cause.
    if "ClientResponseError" in names and not error.__cause__ and (status := _attribute(error, "status")) >= 300:
        return classify_http(status, _attribute(error, "headers") or {}, _attribute(error, "message").encode(), vendor)
    return None


def _by_rule(chain: list[BaseException]) -> Failure:
    names = {name for link in chain for name in _class_names(link)}
    text = "\n".join(map(_words, chain)).lower()
    cause = next((link for link in reversed(chain) if _words(link) and isinstance(link, Exception)), chain[0])
    detail = f"{type(cause).__name__}: {_words(cause)}".removesuffix(": ")
    for rule in _RULES:
        if names.intersection(rule.classes.split()) or (rule.pattern and re.search(rule.pattern, text)):
            url = next(filter(None, (_attribute(link, "request", "url") for link in chain)), None)
            message = f"{rule.summary} ({url}): {detail}" if url else f"{rule.summary}: {detail}"
            return Failure("provider", rule.code, message, rule.code in RETRYABLE and not rule.lasting)
    if cause is not chain[0]:
        detail = f"{type(chain[0]).__name__}: {_words(chain[0])} (from {detail})"
    return Failure("provider", tables.FAILED, detail)


def request_keys(error: object) -> list[str]:
    """The keys on the request of an exception, or of a response."""
    return keys_in(_attribute(error, "request", "headers") or _attribute(error, "request_info", "headers") or {})


def _class_names(error: BaseException) -> set[str]:
    return {cls.__name__ for cls in type(error).__mro__}


def _words(error: BaseException) -> str:
    # aiohttp prints a broken body as "400, message: ...", though no server gave that status.
    words = _attribute(error, "message") if "HttpProcessingError" in _class_names(error) else error
    return str(words).encode(errors="replace").decode()  # A file name may hold bytes that no log can store.


def _attribute(value: Any, *path: str) -> Any:
    try:
        for name in path:
            value = getattr(value, name)
    except (AttributeError, RuntimeError):  # httpx raises for a request that was never set and a body never read.
        return None
    return value
