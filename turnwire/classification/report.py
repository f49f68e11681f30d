"""Finds the facts in an error, whatever its shape."""

import json
import re
from contextlib import suppress
from typing import Any

_MESSAGE_KEYS = ("message", "Message", "msg", "status_msg", "errorMessage", "error_description")
_NAME_KEYS = ("code", "reason", "error_type", "codexErrorInfo", "type", "__type", "status", "quotaId")
_STATUS_KEYS = ("code", "status", "status_code", "statusCode", "httpStatusCode", "api_error_status", "error_status")
# Only these are followed, because other keys quote the request or the model's output.
_INNER_KEYS = (
    *("error", "errors", "Error", "detail", "details", "additionalDetails", "innererror", "inner_error"),
    *("metadata", "raw", "violations", "response", "base_resp", "data"),
)
_STATUS_IN_PROSE = r"(?i)(?:^|\b(?:error|status|http|code)\b[ :=]{0,3}|rejected \(|repeated )([45]\d\d)\b(?![.,]\d)"
_MAX_VALUES = 200
_MAX_SEARCHED = 10_000


class Report:
    """What an error says, outermost first."""

    def __init__(self, error: Any) -> None:
        self.messages: list[str] = []
        self.names: list[str] = []
        self.statuses: list[int] = []
        self.delays: list[Any] = []
        self._quoted: list[str] = []  # Messages inside JSON that is itself inside a message.
        self._allowance = _MAX_VALUES
        self._read(error, self.messages)

    @property
    def message(self) -> str:
        """The provider's message, then those inside it: OpenRouter's own is only "Provider returned error"."""
        return " | ".join(dict.fromkeys(self.messages))

    @property
    def text(self) -> str:
        """The messages and names in lower case, for patterns to search."""
        pieces = (*self.messages, *self._quoted, *self.names)
        return "\n".join(piece[:_MAX_SEARCHED] for piece in pieces).lower()

    def _read(self, value: Any, messages: list[str]) -> None:
        self._allowance -= 1
        if self._allowance < 0:
            return
        if isinstance(value, str):
            self._read_prose(value, messages)
        elif isinstance(value, list):
            for item in value[:_MAX_VALUES]:
                self._read(item, messages)
        elif isinstance(value, dict):
            self._read_object(value, messages)

    def _read_object(self, error: dict[str, Any], messages: list[str]) -> None:
        for name in map(error.get, _NAME_KEYS):
            if isinstance(name, str):
                self.names.append(name)
        if isinstance(info := error.get("codexErrorInfo"), dict):  # {"httpConnectionFailed": {"httpStatusCode": 401}}
            self.names += info
            self._read(list(info.values()), messages)
        if isinstance(base := error.get("base_resp"), dict) and base.get("status_code"):
            self.names.append(f"base_resp_{base['status_code']}")
        for status in map(error.get, _STATUS_KEYS):
            if isinstance(status, (int, str)) and re.fullmatch(r"[45]\d\d", str(status)):
                self.statuses.append(int(status))
        self.delays += [error[key] for key in ("retryDelay", "retry_after", "resets_in_seconds") if key in error]
        if isinstance(place := error.get("loc"), list) and isinstance(error.get("msg"), str):  # FastAPI's validation.
            messages.append(f"{'.'.join(str(step) for step in place if isinstance(step, (int, str)))}: {error['msg']}")
            return
        for key in (*_MESSAGE_KEYS, *_INNER_KEYS):
            if key in error:
                self._read(error[key], messages)

    def _read_prose(self, prose: str, messages: list[str]) -> None:
        if not prose.strip():
            return
        messages.append(prose)
        if re.fullmatch(r"\w{1,60}", prose):  # The Claude CLI's `error` is a bare name.
            self.names.append(prose)
        if status := re.search(_STATUS_IN_PROSE, prose[:_MAX_SEARCHED]):
            self.statuses.append(int(status[1]))
        if (start := prose.find("{")) >= 0:
            with suppress(ValueError, RecursionError):
                self._read(json.JSONDecoder().raw_decode(prose, start)[0], self._quoted)
