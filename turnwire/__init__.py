"""Exact block streams, true failure causes and durable turns for model APIs and agent CLIs."""

from importlib import import_module
from typing import TYPE_CHECKING

# A name is imported on first use, so that a program pays only for the parts that it needs.
_EXPORTS = {
    "adapters.agent_cli.permission": "Allow Deny Permission Permit",
    "adapters.building.request": "HasSpec Request Settings Supervisor ToolSpec",
    "adapters.models.info": "Effort ModelInfo",
    "adapters.parsing.count": "TokenCount",
    "adapters.parsing.framing": "EventFramer Framer LineFramer",
    "adapters.parsing.parser": "Parser",
    "adapters.provider": "Provider",
    "adapters.registry": "ProviderOptions detect parser provider",
    "adapters.wire": "Wire",
    "adapters.wires.openai_chat.messages": "from_openai to_openai",
    "blocks.arguments": "partial_input",
    "blocks.events": """AttemptEnd AttemptStart AttemptUpdate BaseEvent BlockDelta BlockEnd BlockStart
        BlocksWithdrawn Compacted Event Feedback Steered Json MessageEnd MessageStart Native Notice
        ReasoningDelta ReasoningEnd ReasoningStart RefusalDelta RefusalEnd RefusalStart Retried Stop
        StreamEnd TextDelta TextEnd TextStart ToolCallDelta ToolCallEnd ToolCallStart ToolProgress
        ToolResult TurnEnd TurnStart Usage Waiting from_dict to_dict""",
    "blocks.media": "file image",
    "blocks.messages": """CallPart History Input MediaPart Message NativePart Part ResultPart TextPart calls_of
        parts_of text_of""",
    "blocks.state": "fold",
    "blocks.tracker": "Charge Finding TrackedBlock TrackedCall TrackedMessage Tracker",
    "classification.exceptions": "classify",
    "classification.failure": "Failure ProviderError",
    "classification.http": "classify_http",
    "integrations.responses": "ResponseEvents events_of",
    "loop.agent": "Agent",
    "loop.compaction": "Compact",
    "loop.hooks": "Abort AroundCall BeforeHop Hop",
    "loop.limits": "Budget Retry",
    "loop.outcome": "Outcome TurnFailed",
    "loop.tools": "Approval Ask Call Tool ToolError ToolOptions tool",
    "loop.turn": "Turn",
    "runtime.database": "Database",
    "runtime.log": "Batch Entry",
    "runtime.reader": "Reader",
    "runtime.refused": "Refused",
    "runtime.rows": "Transaction",
    "runtime.runtime": "DurableTurn Runtime",
    "runtime.views": "CallRecord OpenBlock QueuedMessage Release Snapshot StandingTurn Summary TurnRecord Worker",
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names.split()}

if TYPE_CHECKING:
    from turnwire.adapters.agent_cli.permission import Allow as Allow
    from turnwire.adapters.agent_cli.permission import Deny as Deny
    from turnwire.adapters.agent_cli.permission import Permission as Permission
    from turnwire.adapters.agent_cli.permission import Permit as Permit
    from turnwire.adapters.building.request import HasSpec as HasSpec
    from turnwire.adapters.building.request import Request as Request
    from turnwire.adapters.building.request import Settings as Settings
    from turnwire.adapters.building.request import Supervisor as Supervisor
    from turnwire.adapters.building.request import ToolSpec as ToolSpec
    from turnwire.adapters.models.info import Effort as Effort
    from turnwire.adapters.models.info import ModelInfo as ModelInfo
    from turnwire.adapters.parsing.count import TokenCount as TokenCount
    from turnwire.adapters.parsing.framing import EventFramer as EventFramer
    from turnwire.adapters.parsing.framing import Framer as Framer
    from turnwire.adapters.parsing.framing import LineFramer as LineFramer
    from turnwire.adapters.parsing.parser import Parser as Parser
    from turnwire.adapters.provider import Provider as Provider
    from turnwire.adapters.registry import ProviderOptions as ProviderOptions
    from turnwire.adapters.registry import detect as detect
    from turnwire.adapters.registry import parser as parser
    from turnwire.adapters.registry import provider as provider
    from turnwire.adapters.wire import Wire as Wire
    from turnwire.adapters.wires.openai_chat.messages import from_openai as from_openai
    from turnwire.adapters.wires.openai_chat.messages import to_openai as to_openai
    from turnwire.blocks.arguments import partial_input as partial_input
    from turnwire.blocks.events import AttemptEnd as AttemptEnd
    from turnwire.blocks.events import AttemptStart as AttemptStart
    from turnwire.blocks.events import AttemptUpdate as AttemptUpdate
    from turnwire.blocks.events import BaseEvent as BaseEvent
    from turnwire.blocks.events import BlockDelta as BlockDelta
    from turnwire.blocks.events import BlockEnd as BlockEnd
    from turnwire.blocks.events import BlockStart as BlockStart
    from turnwire.blocks.events import BlocksWithdrawn as BlocksWithdrawn
    from turnwire.blocks.events import Compacted as Compacted
    from turnwire.blocks.events import Event as Event
    from turnwire.blocks.events import Feedback as Feedback
    from turnwire.blocks.events import Json as Json
    from turnwire.blocks.events import MessageEnd as MessageEnd
    from turnwire.blocks.events import MessageStart as MessageStart
    from turnwire.blocks.events import Native as Native
    from turnwire.blocks.events import Notice as Notice
    from turnwire.blocks.events import ReasoningDelta as ReasoningDelta
    from turnwire.blocks.events import ReasoningEnd as ReasoningEnd
    from turnwire.blocks.events import ReasoningStart as ReasoningStart
    from turnwire.blocks.events import RefusalDelta as RefusalDelta
    from turnwire.blocks.events import RefusalEnd as RefusalEnd
    from turnwire.blocks.events import RefusalStart as RefusalStart
    from turnwire.blocks.events import Retried as Retried
    from turnwire.blocks.events import Steered as Steered
    from turnwire.blocks.events import Stop as Stop
    from turnwire.blocks.events import StreamEnd as StreamEnd
    from turnwire.blocks.events import TextDelta as TextDelta
    from turnwire.blocks.events import TextEnd as TextEnd
    from turnwire.blocks.events import TextStart as TextStart
    from turnwire.blocks.events import ToolCallDelta as ToolCallDelta
    from turnwire.blocks.events import ToolCallEnd as ToolCallEnd
    from turnwire.blocks.events import ToolCallStart as ToolCallStart
    from turnwire.blocks.events import ToolProgress as ToolProgress
    from turnwire.blocks.events import ToolResult as ToolResult
    from turnwire.blocks.events import TurnEnd as TurnEnd
    from turnwire.blocks.events import TurnStart as TurnStart
    from turnwire.blocks.events import Usage as Usage
    from turnwire.blocks.events import Waiting as Waiting
    from turnwire.blocks.events import from_dict as from_dict
    from turnwire.blocks.events import to_dict as to_dict
    from turnwire.blocks.media import file as file
    from turnwire.blocks.media import image as image
    from turnwire.blocks.messages import CallPart as CallPart
    from turnwire.blocks.messages import History as History
    from turnwire.blocks.messages import Input as Input
    from turnwire.blocks.messages import MediaPart as MediaPart
    from turnwire.blocks.messages import Message as Message
    from turnwire.blocks.messages import NativePart as NativePart
    from turnwire.blocks.messages import Part as Part
    from turnwire.blocks.messages import ResultPart as ResultPart
    from turnwire.blocks.messages import TextPart as TextPart
    from turnwire.blocks.messages import calls_of as calls_of
    from turnwire.blocks.messages import parts_of as parts_of
    from turnwire.blocks.messages import text_of as text_of
    from turnwire.blocks.state import fold as fold
    from turnwire.blocks.tracker import Charge as Charge
    from turnwire.blocks.tracker import Finding as Finding
    from turnwire.blocks.tracker import TrackedBlock as TrackedBlock
    from turnwire.blocks.tracker import TrackedCall as TrackedCall
    from turnwire.blocks.tracker import TrackedMessage as TrackedMessage
    from turnwire.blocks.tracker import Tracker as Tracker
    from turnwire.classification.exceptions import classify as classify
    from turnwire.classification.failure import Failure as Failure
    from turnwire.classification.failure import ProviderError as ProviderError
    from turnwire.classification.http import classify_http as classify_http
    from turnwire.integrations.responses import ResponseEvents as ResponseEvents
    from turnwire.integrations.responses import events_of as events_of
    from turnwire.loop.agent import Agent as Agent
    from turnwire.loop.compaction import Compact as Compact
    from turnwire.loop.hooks import Abort as Abort
    from turnwire.loop.hooks import AroundCall as AroundCall
    from turnwire.loop.hooks import BeforeHop as BeforeHop
    from turnwire.loop.hooks import Hop as Hop
    from turnwire.loop.limits import Budget as Budget
    from turnwire.loop.limits import Retry as Retry
    from turnwire.loop.outcome import Outcome as Outcome
    from turnwire.loop.outcome import TurnFailed as TurnFailed
    from turnwire.loop.tools import Approval as Approval
    from turnwire.loop.tools import Ask as Ask
    from turnwire.loop.tools import Call as Call
    from turnwire.loop.tools import Tool as Tool
    from turnwire.loop.tools import ToolError as ToolError
    from turnwire.loop.tools import ToolOptions as ToolOptions
    from turnwire.loop.tools import tool as tool
    from turnwire.loop.turn import Turn as Turn
    from turnwire.runtime.database import Database as Database
    from turnwire.runtime.log import Batch as Batch
    from turnwire.runtime.log import Entry as Entry
    from turnwire.runtime.reader import Reader as Reader
    from turnwire.runtime.refused import Refused as Refused
    from turnwire.runtime.rows import Transaction as Transaction
    from turnwire.runtime.runtime import DurableTurn as DurableTurn
    from turnwire.runtime.runtime import Runtime as Runtime
    from turnwire.runtime.views import CallRecord as CallRecord
    from turnwire.runtime.views import OpenBlock as OpenBlock
    from turnwire.runtime.views import QueuedMessage as QueuedMessage
    from turnwire.runtime.views import Release as Release
    from turnwire.runtime.views import Snapshot as Snapshot
    from turnwire.runtime.views import StandingTurn as StandingTurn
    from turnwire.runtime.views import Summary as Summary
    from turnwire.runtime.views import TurnRecord as TurnRecord
    from turnwire.runtime.views import Worker as Worker
else:
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'turnwire' has no attribute {name!r}")
        globals()[name] = value = getattr(import_module(f"turnwire.{_MODULES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return __all__
