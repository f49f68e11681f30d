"""What providers' errors mean.

An error gets a first reading from the first of `NAMES`, `STATUSES`, `BROAD_NAMES` and `HINTS` that knows it. Vendors
file very different faults under one name or status, so the first of `CORRECTIONS` that matches has the last word.
Names are compared in lower case without punctuation, and patterns are searched in lower-case text.
"""

from typing import NamedTuple

from turnwire.classification.failure import ProviderCode

BAD_REQUEST: ProviderCode = "PROVIDER_BAD_REQUEST"
AUTH: ProviderCode = "PROVIDER_AUTH"
PERMISSION: ProviderCode = "PROVIDER_PERMISSION"
NOT_FOUND: ProviderCode = "PROVIDER_NOT_FOUND"
OVERFLOW: ProviderCode = "PROVIDER_CONTEXT_OVERFLOW"
RATE_LIMITED: ProviderCode = "PROVIDER_RATE_LIMITED"
QUOTA: ProviderCode = "PROVIDER_QUOTA_EXHAUSTED"
OVERLOADED: ProviderCode = "PROVIDER_OVERLOADED"
SERVER_ERROR: ProviderCode = "PROVIDER_SERVER_ERROR"
TIMEOUT: ProviderCode = "PROVIDER_TIMEOUT"
FILTERED: ProviderCode = "PROVIDER_CONTENT_FILTERED"
UNREACHABLE: ProviderCode = "PROVIDER_UNREACHABLE"
STREAM_CUT: ProviderCode = "PROVIDER_STREAM_CUT"
PROTOCOL: ProviderCode = "PROVIDER_PROTOCOL"
FAILED: ProviderCode = "PROVIDER_FAILED"


def _by_name(names: dict[ProviderCode, str]) -> dict[str, ProviderCode]:
    return {name.replace("_", "").lower(): code for code, words in names.items() for name in words.split()}


NAMES = _by_name(
    {
        OVERFLOW: """context_length_exceeded context_window_exceeded model_context_window_exceeded request_too_large
            exceed_context_size_error too_many_prompt_tokens ContextWindowExceededError""",
        QUOTA: """insufficient_quota billing_error billing_hard_limit_reached billing_not_active BILLING_DISABLED
            usage_limit_reached usage_limit_exceeded usage_not_included exceeded_current_quota_error credit_limit
            insufficient_balance insufficient_credits payment_required Arrearage budget_exceeded TerminalQuotaError
            base_resp_1008 base_resp_2056""",
        FILTERED: """content_filter content_policy_violation ResponsibleAIPolicyViolation moderation_blocked
            image_content_policy_violation data_inspection_failed cyber_policy bio_policy PROHIBITED_CONTENT
            SensitiveContentDetected base_resp_1026 base_resp_1027""",
        AUTH: """authentication_error authentication_failed invalid_authentication_error invalid_api_key wrong_api_key
            API_KEY_INVALID UNAUTHENTICATED UnrecognizedClientException ExpiredTokenException token_expired
            InvalidSignatureException FatalAuthenticationError cloud_credential_error base_resp_1004 base_resp_2049""",
        PERMISSION: """permission_error PERMISSION_DENIED AccessDeniedException unsupported_country_region_territory
            oauth_org_not_allowed""",
        NOT_FOUND: """not_found_error model_not_found model_not_available model_decommissioned invalid_model
            unknown_model DeploymentNotFound ResourceNotFoundException previous_response_not_found""",
        OVERLOADED: """overloaded overloaded_error engine_overloaded_error server_is_overloaded server_overloaded
            slow_down service_tier_capacity_exceeded queue_exceeded MODEL_CAPACITY_EXHAUSTED ModelNotReadyException""",
        RATE_LIMITED: """rate_limit rate_limited rate_limit_error rate_limit_exceeded rate_limit_reached_error
            RateLimitReached too_many_requests too_many_requests_error Throttling ThrottlingException
            ServiceQuotaExceededException RESOURCE_EXHAUSTED RetryableQuotaError base_resp_1002 base_resp_1041
            base_resp_2045""",
        TIMEOUT: """timeout timeout_error request_timeout DEADLINE_EXCEEDED ModelTimeoutException vector_store_timeout
            base_resp_1001""",
    }
)
"""Error types and codes that say more than a status does. `base_resp_N` is MiniMax's status code N."""

STATUSES: dict[int, ProviderCode] = {
    **dict.fromkeys(range(300, 400), PROTOCOL),
    **dict.fromkeys(range(400, 500), BAD_REQUEST),
    **dict.fromkeys(range(500, 600), SERVER_ERROR),
    401: AUTH,
    402: QUOTA,
    403: PERMISSION,
    404: NOT_FOUND,
    407: AUTH,
    408: TIMEOUT,
    410: NOT_FOUND,
    413: OVERFLOW,
    424: SERVER_ERROR,  # Bedrock: the model failed.
    429: RATE_LIMITED,
    451: PERMISSION,
    498: OVERLOADED,  # Groq: no flex capacity.
    499: STREAM_CUT,  # Vertex: "The operation was cancelled", in mid-stream.
    501: BAD_REQUEST,
    503: OVERLOADED,
    504: TIMEOUT,
    522: TIMEOUT,  # Cloudflare, as is 524.
    524: TIMEOUT,
    529: OVERLOADED,
}

BROAD_NAMES = _by_name(
    {
        BAD_REQUEST: """invalid_request_error invalid_request bad_request BadRequestError INVALID_ARGUMENT
            FAILED_PRECONDITION OUT_OF_RANGE ValidationException invalid_prompt invalid_value invalid_image
            invalid_image_format invalid_image_url invalid_base64_image image_too_large image_too_small
            image_parse_error invalid_image_mode image_file_too_large unsupported_image_media_type empty_image_file
            failed_to_download_image image_file_not_found unsupported_parameter tool_use_failed FatalInputError
            base_resp_2013""",
        AUTH: "unauthorized",
        PERMISSION: "forbidden",
        NOT_FOUND: "NOT_FOUND",
        OVERLOADED: """UNAVAILABLE unavailable_error service_unavailable service_unavailable_error
            ServiceUnavailableException""",
        SERVER_ERROR: """api_error server_error internal_error internal_server_error INTERNAL InternalServerException
            ModelStreamErrorException ModelErrorException provider_unavailable upstream_error base_resp_1000
            base_resp_1013 base_resp_1024 base_resp_1033""",
        UNREACHABLE: "httpConnectionFailed responseStreamConnectionFailed",
        STREAM_CUT: "responseStreamDisconnected",
    }
)
"""Names that vendors put on anything (Ollama's 404 is an `api_error`), so they count only without a status."""


class Phrase(NamedTuple):
    code: ProviderCode
    pattern: str
    example: str
    """A vendor's words that the pattern is there for."""
    corrects: tuple[ProviderCode, ...] = ()
    """The first readings that it may overrule."""
    vendors: tuple[str, ...] = ()
    """The only vendors that mean it this way, where others do not."""


def _phrases(code: ProviderCode, examples: dict[str, str], *corrects: ProviderCode) -> list[Phrase]:
    return [Phrase(code, pattern, example, corrects) for pattern, example in examples.items()]


_LIMITS = (RATE_LIMITED, QUOTA)
_VAGUE = (BAD_REQUEST, SERVER_ERROR, STREAM_CUT, FAILED)

CORRECTIONS = [
    *_phrases(
        QUOTA,
        {
            r"per[ _-]?(day|month)": "Rate limit reached on tokens per day (TPD): Limit 100000, Used 99812",
            r"(daily|weekly|monthly) (\w+ )?(limit|quota)": "Weekly/Monthly Limit Exhausted.",
            r"limit: 0\b": "Quota exceeded for metric: generate_content_free_tier_requests, limit: 0",
            r"free allocated quota": "Free allocated quota exceeded.",
            r"hit your (\w+ )?limit|limit reached\W{1,5}resets": "You've hit your limit · resets 3pm",
        },
        *_LIMITS,
        FAILED,
    ),
    # Google and Alibaba call a limit for each minute a quota, in the words that OpenAI uses for an empty account.
    *_phrases(
        RATE_LIMITED,
        {
            r"per[ _-]?min": "Quota exceeded for online_prediction_tokens_per_minute_per_base_model",
            r"please retry in \d": "You exceeded your current quota. Please retry in 48.9s.",
            r"allocated quota exceeded": "Allocated quota exceeded, please increase your quota limit.",
        },
        *_LIMITS,
        FAILED,
    ),
    Phrase(RATE_LIMITED, r"current quota", "You exceeded your current quota", _LIMITS, ("dashscope", "alibaba")),
    *_phrases(
        QUOTA,
        {
            r"exceeded your current (token )?quota": "You exceeded your current quota, please check your plan",
            r"credit balance is too low": "Your credit balance is too low to access the Anthropic API.",
            r"insufficient (account )?(balance|credit|fund)|余额不足": "Insufficient balance or no resource package.",
            r"(more|available|included|any|out of|prepayment) credits": "Your team has used all available credits",
            r"(key|spend|spending|credit|budget) (limit|cap)\b": "Key limit exceeded",
            r"(reached|hit|exceeded) your .{0,40}usage limit": "You have reached your specified API usage limits.",
            r"usage limit (has been )?(reached|exceeded)": "Claude AI usage limit reached|1760180000",
            r"out of extra usage": "You're out of extra usage.",
            r"budget has been exceeded": "Budget has been exceeded! Current cost: 10.2, Max budget: 10.0",
            r"quota will reset|exhausted your capacity": "You have exhausted your capacity on this model.",
        },
        *_VAGUE,
        RATE_LIMITED,
        PERMISSION,
        AUTH,
    ),
    *_phrases(
        RATE_LIMITED,
        {
            r"concurren\w+ (\w+ )?limit": "You've reached your concurrent request limit. Please wait and try again.",
            r"(too many|number of) (concurrent|simultaneous|parallel) (requests|connections)": (
                "Too many concurrent requests"
            ),
            r"rate limit (exceeded|reached)": "Rate limit exceeded",
        },
        PERMISSION,
        BAD_REQUEST,
        FAILED,
    ),
    # Never a correction of a rate limit: Bedrock throttles with "Too many tokens, please wait".
    *_phrases(
        OVERFLOW,
        {
            r"(prompt|input|conversation) (is |was )?too (long|large)": "prompt is too long: 208113 tokens > 200000",
            r"maximum (context|prompt) length": "This model's maximum context length is 128000 tokens.",
            r"exceed.{0,60}context[ _](window|length|size|limit)": "input length and `max_tokens` exceed context limit",
            r"context[ _](window|length|size).{0,30}exceed": "Context size has been exceeded.",
            r"(longer|greater|larger) than .{0,30}context": "The input (9 tokens) is longer than the model's context",
            r"(longer than|exceeds) the max(imum)?[ _]model[ _]len": "is longer than the maximum model length of 4096",
            r"(input|prompt) (token count|length|tokens).{0,30}exceed": "The input token count (1102334) exceeds the",
            r"input token count is \d+ but": "the input token count is 40000 but model only supports up to 32768",
            r"exceeded model token limit": "Your request exceeded model token limit: 262144",
            r"reduce the length of the (messages|prompt)": "Please reduce the length of the messages or completion.",
            r"range of input length": "Range of input length should be [1, 129024]",
            r"`inputs` tokens \+ `max_new_tokens`": "`inputs` tokens + `max_new_tokens` must be <= 8193.",
            r"too many (input |total text )?(tokens|bytes)": "too many tokens: total number of tokens in the prompt",
            # Only the conversation's own strings: an id or a tool's name that is too long gets the same error.
            r"'(input|messages)(\[\d+\]\.(output|content|arguments)[^']*)?': (string|array) too long": (
                "Invalid 'input[2].output': string too long. Expected a string with maximum length 10485760"
            ),
            r"prompt exceeds max length": "Prompt exceeds max length",
            r"ran out of room in the model": "Codex ran out of room in the model's context window.",
            r"increasing context size": "failed to decode, try again, increasing context size or reducing parallel",
            r"context (length of only|overflow)": "the model is loaded with context length of only 4096 tokens",
        },
        *_VAGUE,
    ),
    *_phrases(
        FILTERED,
        {
            r"content (management|filtering|moderation) policy": "Output blocked by content filtering policy",
            r"violat.{0,30}(usage|content) (polic|guideline)": "flagged as potentially violating our usage policy",
            r"(input|prompt|content|safeguards) (was |has been )?flagged": 'Your input was flagged for "violence"',
            r"safety (system|reasons)": "Your request was rejected as a result of our safety system.",
            r"(inappropriate|unsafe or sensitive) content": "Input data may contain inappropriate content.",
            r"content exists risk|considered high risk": "Content Exists Risk",
            r"new_sensitive": "input new_sensitive, messages[2]'s content[1] image is sensitive (1026)",
        },
        *_VAGUE,
        PERMISSION,
    ),
    *_phrases(
        AUTH,
        {
            r"(invalid|incorrect|wrong|missing) (x-)?api[ -]key": "Incorrect API key provided: xa***yz.",
            r"api key (is )?(not valid|invalid|expired|not found)": "API key expired. Please renew the API key.",
            r"unregistered callers|reported as leaked": "Method doesn't allow unregistered callers",
            r"security token .{0,30}(invalid|expired)": "The security token included in the request is invalid.",
            r"not logged in|please run /login": "Not logged in · Please run /login",
        },
        *_VAGUE,
        PERMISSION,
    ),
    *_phrases(
        PERMISSION,
        {
            r"location is not supported": "User location is not supported for the API use.",
            r"organization (must be verified|has been disabled)": "Your organization must be verified to stream",
        },
        *_VAGUE,
    ),
    *_phrases(
        NOT_FOUND,
        {
            r"\bmodel (\S+ )?(is |was |does )?not (found|exist)": "Model Not Exist",
            r"(invalid|unknown) model(:| name| id)|not a valid model": "acme/unknown is not a valid model ID",
            r"model identifier is invalid": "The provided model identifier is invalid.",
            r"supported api model names": "The supported API model names are deepseek-chat, but you passed other.",
            r"issue with the selected model": "There's an issue with the selected model (other).",
        },
        *_VAGUE,
    ),
    *_phrases(
        OVERLOADED,
        {
            r"overloaded": "The engine is currently overloaded, please try again later",
            r"high (demand|traffic)": "We're currently experiencing high demand, which may cause temporary errors.",
            r"(at|over|no) capacity|capacity exceeded": "Selected model is at capacity.",
        },
        RATE_LIMITED,
        SERVER_ERROR,
        STREAM_CUT,
        FAILED,
    ),
    # llama.cpp answers 500 to requests that can never succeed.
    *_phrases(
        BAD_REQUEST,
        {
            r"input is not supported|requires --\w+ flag": "tools param requires --jinja flag",
            r"jinja exception|raise_exception\(|templateerror": "Jinja Exception: System message must be first.",
            r"error rendering prompt|roles must alternate": "Conversation roles must alternate user/assistant",
        },
        SERVER_ERROR,
        FAILED,
    ),
]

HINTS = [
    Phrase(RATE_LIMITED, r"rate[ _-]?limit|too many requests|throttl", "Rate limit exceeded"),
    Phrase(RATE_LIMITED, r"wait before trying again", "Too many tokens, please wait before trying again."),
    Phrase(RATE_LIMITED, r"resource (has been )?exhausted", "[API Error: Resource exhausted.]"),
    Phrase(QUOTA, r"quota", "Quota exceeded. Check your plan and billing details."),
    Phrase(AUTH, r"unauthori[sz]ed|authenticat|auth method|(log|sign) in again", "Please set an Auth method"),
    Phrase(PERMISSION, r"forbidden|does not have permission", "The caller does not have permission"),
    Phrase(NOT_FOUND, r"entity was not found", "Requested entity was not found."),
    Phrase(NOT_FOUND, r"no (conversation|rollout|previous sessions) found", "No conversation found"),
    Phrase(FILTERED, r"content[ _](filter|policy)", "Incomplete response returned, reason: content_filter"),
    Phrase(TIMEOUT, r"timed out|timeout|deadline", "Request timed out"),
    Phrase(UNREACHABLE, r"error sending request|fetch failed", "exception TypeError: fetch failed sending request"),
    Phrase(UNREACHABLE, r"unable to connect|connection (error|refused|failed)|econnrefused", "Connection error."),
    Phrase(STREAM_CUT, r"disconnected|terminated|econnreset|socket hang up", "[API Error: terminated]"),
    Phrase(STREAM_CUT, r"(stream|connection) (was )?(closed|ended|reset|lost)", "stream closed before completion"),
    Phrase(OVERLOADED, r"(service|temporarily|currently) unavailable", "The service is currently unavailable."),
    Phrase(SERVER_ERROR, r"(internal|server) error|server had an error|bad gateway", "[API Error: Internal error.]"),
    Phrase(BAD_REQUEST, r"invalid (argument|request|parameter)|bad request", "[API Error: Invalid argument.]"),
]
"""Loose words, for an error that is only prose."""

INVALID_OUTPUT = (
    r"(?m)^(tool_use_failed|output_parse_failed|json_validate_failed)$"  # Groq.
    r"|^error parsing tool call"  # Ollama.
    r"|model produced invalid sequence as part of tooluse"  # Bedrock.
    r"|failed to generate tool_calls"  # Cerebras.
)
"""The server could not read the model's own call or answer, so the model may do better when it is told."""

NEVER_FITS = r"request too large for"
"""OpenAI and Groq: one request is larger than a whole minute's allowance, so no wait will help."""
