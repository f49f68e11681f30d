"""Operations in the protocols of AG-UI and the AI SDK. Their bodies may hold more than is read."""

from msgspec.structs import asdict

from turnwire.blocks.events import Json
from turnwire.host.catalog.operation import (
    ABSENT,
    JSON,
    OPEN,
    READY,
    SSE,
    STREAM_ONLY,
    AnyOperation,
    Document,
    Operation,
    Streamed,
)
from turnwire.host.catalog.shapes import Id, InSession, Model, Nothing, schema_of
from turnwire.host.catalog.turns import ANSWER_REFUSALS
from turnwire.host.ui.ag_ui import request as ag_ui
from turnwire.host.ui.ai_sdk import request as ai_sdk


class Run(InSession):
    """A `RunRequest`, within the host's limits."""

    request_id: Id
    input: str | list[Json] | None
    answers: Json | None
    held: list[Json] | None


class AgUiPage(Model):
    messages: list[Json]
    interrupts: list[Json]
    live_turn: str | None


class AiSdkPage(Model):
    messages: list[Json]
    live_turn: str | None


_GONE = ("STALE_TURN", *ABSENT, "TURN_NOT_FOUND")
"""The session may be deleted between finding its turn and reading it."""
_AG_UI_RUN = Streamed(SSE, "One AG-UI run.")
_UI_MESSAGE = Streamed(SSE, "One UI message stream.")

AG_UI_RUN = Operation(
    name="ag_ui_run",
    summary="Run a turn for an AG-UI client. The thread is the session.",
    kind="command",
    method="POST",
    path="/ag-ui",
    states=READY,
    input=Run,
    document=Document(JSON, schema_of(ag_ui.RunAgentInput), lambda body: asdict(ag_ui.read_request(body))),
    outputs=STREAM_ONLY,
    streamed=_AG_UI_RUN,
    refusals=(*ANSWER_REFUSALS, *_GONE),
)
AG_UI_RECONNECT = Operation(
    name="ag_ui_reconnect",
    summary="Bring an AG-UI client up to date, and follow the latest turn to its end.",
    kind="query",
    method="POST",
    path="/ag-ui/reconnect",
    states=OPEN,
    input=Run,
    document=Document(JSON, schema_of(ag_ui.RunAgentInput), lambda body: asdict(ag_ui.read_reconnect(body))),
    outputs=STREAM_ONLY,
    streamed=_AG_UI_RUN,
    refusals=_GONE,
)
AG_UI_MESSAGES = Operation(
    name="ag_ui_messages",
    summary="What an AG-UI client starts with on a reloaded page.",
    kind="query",
    method="GET",
    path="/ag-ui/{session}/messages",
    states=OPEN,
    input=InSession,
    outputs={200: AgUiPage},
    refusals=ABSENT,
)
AI_SDK_RUN = Operation(
    name="ai_sdk_run",
    summary="Run a turn for the AI SDK's chat transport. The chat is the session.",
    kind="command",
    method="POST",
    path="/ai-sdk",
    states=READY,
    input=Run,
    document=Document(JSON, schema_of(ai_sdk.ChatBody), lambda body: asdict(ai_sdk.read_request(body))),
    outputs=STREAM_ONLY,
    streamed=_UI_MESSAGE,
    refusals=(*ANSWER_REFUSALS, *_GONE),
)
AI_SDK_RECONNECT = Operation(
    name="ai_sdk_reconnect",
    summary="The latest reply from its start, followed to its end. A chat that has none gets 204.",
    kind="query",
    method="GET",
    path="/ai-sdk/{session}/stream",
    states=OPEN,
    input=InSession,
    outputs={204: Nothing},
    streamed=_UI_MESSAGE,
    refusals=_GONE,
)
AI_SDK_MESSAGES = Operation(
    name="ai_sdk_messages",
    summary="What the AI SDK's chat starts with on a reloaded page.",
    kind="query",
    method="GET",
    path="/ai-sdk/{session}/messages",
    states=OPEN,
    input=InSession,
    outputs={200: AiSdkPage},
    refusals=ABSENT,
)

OPERATIONS: tuple[AnyOperation, ...] = (
    AG_UI_RUN,
    AG_UI_RECONNECT,
    AG_UI_MESSAGES,
    AI_SDK_RUN,
    AI_SDK_RECONNECT,
    AI_SDK_MESSAGES,
)
