"""Tools: functions that the model may call."""

import inspect
import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    Literal,
    ParamSpec,
    Self,
    TypedDict,
    TypeVar,
    Unpack,
    cast,
    overload,
)

from turnwire.adapters.agent_cli.secrets import secrets_of
from turnwire.adapters.building.request import ToolSpec, sort_tools
from turnwire.adapters.provider import Provider
from turnwire.blocks.events import Json, ToolCallEnd, Waiting
from turnwire.blocks.jsontext import dumps, encodable
from turnwire.blocks.messages import is_part
from turnwire.loop.leniency import Invalid, coerced

if TYPE_CHECKING:  # `typing` has no defaults before Python 3.13.
    import typing_extensions

    Function = typing_extensions.TypeVar("Function", covariant=True, default=Any)
else:
    Function = TypeVar("Function", covariant=True)
P = ParamSpec("P")
R = TypeVar("R")


@dataclass(frozen=True, slots=True, kw_only=True)
class Call:
    """Tells a tool about the call that it is running for. Annotate a parameter with it, and the loop fills that.

    Attributes:
        block: The call's block.
        id: The provider's own id, which may repeat or be missing.
        name: The tool's name.
        input: A copy of the arguments, as the model gave them.
        context: What the turn was given as its context.
        session: The session's id, on a runtime.
        channel: The loop's own way from this call into its turn.
    """

    block: str
    id: str | None = None
    name: str = ""
    input: Json = field(default_factory=dict, hash=False)
    context: Any = None
    session: str | None = None
    channel: Any = field(default=None, repr=False, compare=False)

    def progress(self, data: Any) -> None:
        """Report `data`, which is anything that a tool could return, as a `tool.progress` event, from any thread.

        The model never sees it. Once the call has its result, this does nothing.
        """
        if self.channel:
            self.channel.progress(data)

    @property
    def key(self) -> str:
        """An idempotency key: no other invocation has it, and it is the same after a wait or a retry."""
        return self.block


class ToolError(Exception):
    """Gives the model an error result that holds just `content`, which is anything that the tool could return."""

    def __init__(self, content: Any) -> None:
        super().__init__(content)
        self.content = content


class CallersError(ToolError):
    """The error with which the caller answered a call of an external tool."""


class AnswerNeeded(BaseException):
    """Unwinds a tool that has to wait. It is no Exception, so that the tool's own handlers let it pass."""


class Ask:
    """Lets a tool ask the user a question. Annotate a parameter with it, and the loop fills that.

    The turn ends as waiting, and each answer runs the tool again from its start, so ask before any side effect.

    Attributes:
        waiting: The first question that had no answer.
    """

    def __init__(self, block: str, answers: Sequence[Any] = ()) -> None:
        self._block = block
        self._answers = tuple(answers)
        self._asked = 0
        self.waiting: Waiting | None = None

    def input(self, prompt: str) -> Any:
        """Give the user's answer to `prompt`. While there is none, the turn ends as waiting with `INPUT_REQUIRED`."""
        return self._answer("input", prompt, "INPUT_REQUIRED")

    def authorisation(self, prompt: str) -> Any:
        """Like `input`, for a `prompt` to sign in or grant access. The turn waits with `AUTH_REQUIRED`."""
        return self._answer("authorisation", prompt, "AUTH_REQUIRED")

    def rewind(self) -> None:
        """Start again from the first answer, as each run of the tool does."""
        self._asked = 0

    def _answer(
        self,
        kind: Literal["input", "authorisation", "result"],
        prompt: str,
        code: Literal["INPUT_REQUIRED", "AUTH_REQUIRED"],
    ) -> Any:
        if self._asked == len(self._answers):
            self.waiting = self.waiting or Waiting(self._block, kind, encodable(str(prompt)), code, self._answers)
            raise AnswerNeeded(prompt)
        self._asked += 1
        return self._answers[self._asked - 1]


Approval = bool | str | Callable[..., bool | str | None]
"""Whether to wait for approval, or the prompt to wait with, or a function from the arguments to either."""

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_ASK = "turnwire.ask"
_SHORTEST_SECRET = 8
"""A shorter value under a name such as `SORT_KEY` is an ordinary word."""


class Tool(Generic[Function]):
    """Offers a function to the model. It can still be called as the function itself.

    Args:
        function: Sync or async. Its annotations give the parameters' schema, and validate each call's arguments.
        name: What the model calls it. By default, the function's name.
        description: What the model is told about it. By default, the function's docstring, whose `Args` describe
            the parameters.
        schema: A JSON schema in place of annotations. The function then gets the arguments unchecked, as keywords.
        timeout: Seconds for one call.
        approval: Whether a call waits for approval: a bool, a prompt, or a function from the arguments to either.
        read_only: It changes nothing, so a CLI may run it in its plan mode. It is then idempotent too.
        idempotent: A call whose outcome is unknown may be run again, with the same `Call.key`, when a turn goes on.

    Attributes:
        fixed: A partial's keywords, such as a user's id or a key. The model neither sees nor sets them.
        models: The models that it asks, if it is a subagent.
    """

    def __init__(
        self,
        function: Function,
        *,
        name: str | None = None,
        description: str | None = None,
        schema: Json | None = None,
        timeout: float | None = None,
        approval: Approval = False,
        read_only: bool = False,
        idempotent: bool = False,
    ) -> None:
        if not callable(function):
            raise TypeError(f"A tool must be a function; got {function!r:.80}.")
        origin = function.func if isinstance(function, partial) else function
        fixed: Json = function.keywords if isinstance(function, partial) else {}
        if isinstance(origin, Tool):
            raise TypeError(f"{origin.name} is a tool already. Make the new one from {origin.name}.function.")
        name = name or str(getattr(origin, "__name__", type(origin).__name__))
        if not _NAME.fullmatch(name):
            raise ValueError(f"Providers refuse the tool name {name!r}. Pass name= with 1 to 64 of A-Z a-z 0-9 _ -.")
        if timeout is not None and not timeout > 0:
            raise ValueError(f"The timeout of the tool {name} must be above zero; got {timeout!r}.")
        if inspect.iscoroutinefunction(approval):
            raise TypeError(f"The approval of the tool {name} must be a plain function, not an async one.")
        self._validate: Callable[[Json], Json] | None = None
        self._supplied: dict[str, type] = {}
        self.fixed = fixed
        docstring = inspect.getdoc(origin) or ""
        if schema is None:
            from turnwire.loop.validation import Signature, described

            signature = Signature(function, name, origin, fixed, (Call, Ask))
            schema, docstring = described(signature.schema(), docstring)
            self._validate, self._supplied = signature.validate, signature.supplied
        self.function: Function = function
        self.__wrapped__ = function  # For `inspect.signature`.
        self.is_async = inspect.iscoroutinefunction(function)
        self.spec = ToolSpec(name, docstring if description is None else description, schema, read_only=read_only)
        self.models: Sequence[Provider] = ()
        self.timeout = timeout
        self.approval = approval
        self.idempotent = idempotent or read_only

    @staticmethod
    def external(name: str, schema: Json, *, description: str = "") -> "Tool":
        """Make a tool that the caller runs, such as a browser. A call waits with the kind `result`.

        Args:
            name: What the model calls it.
            schema: The JSON schema of its arguments.
            description: What the model is told about it.
        """

        async def wait(**arguments: Any) -> Any:
            answer = arguments[_ASK]._answer("result", f"Run {name}, and answer with its result.", "INPUT_REQUIRED")
            match answer:
                case {"type": "tool_error", "content": content, **rest} if not rest:
                    raise CallersError(_inert(content))
            return _inert(answer)

        tool: Tool = Tool(wait, name=name, description=description, schema=schema, idempotent=True)
        tool._supplied = {_ASK: Ask}
        return tool

    @property
    def name(self) -> str:
        """What the model calls it."""
        return self.spec.name

    @property
    def may_wait(self) -> bool:
        """Whether a call of it can end a turn as waiting."""
        return bool(self.approval) or Ask in self._supplied.values()

    def arguments(self, call: ToolCallEnd) -> Json:
        """A call's input as keyword arguments. Raises ValueError."""
        # A copy: the tool may change its arguments, but not the stored call. Some servers write no arguments as null.
        input = {} if call.text.strip() in ("null", "") else encodable(call.input)
        if self._validate and isinstance(input, dict):
            with suppress(ValueError):  # As it came first, since a validator may take more than its schema says.
                return self._validate(input)
        if not isinstance(input := coerced(input, {"type": "object"} | self.spec.parameters), dict):
            raise Invalid("they must be one JSON object")
        return self._validate(input) if self._validate else input

    def approval_prompt(self, arguments: Json, input: Json) -> str | None:
        """Give what to ask before a call, from its validated `arguments` and raw `input`, or None to go ahead."""
        needed = self.approval(**arguments) if callable(self.approval) else self.approval
        if not needed:
            return None
        return str(encodable(needed)) if isinstance(needed, str) else f"Run {self.name} with {dumps(input)}?"

    def bind(self, arguments: Json, call: Call, ask: Ask) -> Callable[[], Any]:
        """Give the function with these `arguments`, and with `call` and `ask` where it takes them."""
        supplied = {name: call if kind is Call else ask for name, kind in self._supplied.items()}
        return partial(cast(Callable[..., Any], self.function), **arguments | self.fixed | supplied)

    @property
    def __call__(self) -> Function:
        """To call a tool is to call its function, as if it had not been decorated."""
        return self.function

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: "Tool[Callable[Concatenate[Any, P], R]]", instance: object, owner: type | None = None
    ) -> "Tool[Callable[P, R]]": ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> Self: ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """A decorated method is a tool of each instance."""
        if instance is None or next(iter(self.spec.parameters.get("properties", ())), None) != "self":
            return self
        return Tool(
            partial(cast(Callable[..., Any], self.function), instance),
            name=self.name,
            description=self.spec.description,
            timeout=self.timeout,
            approval=self.approval,
            read_only=self.spec.read_only,
            idempotent=self.idempotent,
        )

    def __repr__(self) -> str:
        return f"<tool {self.name}>"


def _inert(answer: Any) -> Any:
    """A caller's answer may hold media, but must not make the provider fetch an address or read an upload."""
    items = answer if isinstance(answer, list) else [answer]
    return dumps(answer) if any(is_part(item) and item.keys() & {"url", "file_id"} for item in items) else answer


def sorted_tools(given: Iterable[Tool | Callable[..., Any] | Json]) -> tuple[dict[str, Tool], list[Json]]:
    """Split an agent's tools into those that it runs, by name, and a wire's own."""
    tools: dict[str, Tool] = {}
    dicts = []
    for each in given:
        if isinstance(each, dict):
            dicts.append(each)
            continue
        tool = each if isinstance(each, Tool) else Tool(each)
        if tools.setdefault(tool.name, tool) is not tool:
            raise ValueError(f"Two tools are named {tool.name}. Rename one with tw.tool(name=...).")
    specs, native_tools = sort_tools(dicts)
    if specs:
        raise ValueError(
            f"The tool {specs[0].name} has a schema but nothing to run. Use tw.Tool(function, schema=...)."
        )
    return tools, native_tools


def secrets_within_reach(tool: Tool | None) -> list[str]:
    """The keys that the user's code may quote: those in the environment, and those that a tool's partial fixes."""
    fixed = {name: value for name, value in tool.fixed.items() if isinstance(value, str)} if tool else {}
    return [secret for secret in secrets_of((), {**os.environ, **fixed}) if len(secret) >= _SHORTEST_SECRET]


class ToolOptions(TypedDict, total=False):
    """The keywords of `tool`, which mean what they do for `Tool`."""

    name: str
    description: str
    timeout: float | None
    approval: Approval
    read_only: bool
    idempotent: bool


@overload
def tool(function: Callable[P, R], /, **options: Unpack[ToolOptions]) -> Tool[Callable[P, R]]: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[P, R]], Tool[Callable[P, R]]]: ...
def tool(
    function: Callable[..., Any] | None = None, /, **options: Unpack[ToolOptions]
) -> Tool | Callable[[Callable[..., Any]], Tool]:
    """Make a `function` a tool, as `@tool` or `@tool(...)`. Its name, docstring and types describe it.

    Args:
        function: Sync or async.
        **options: Those of `Tool`: `name`, `description`, `timeout`, `approval`, `read_only` and `idempotent`.
    """
    return partial(Tool, **options) if function is None else Tool(function, **options)
