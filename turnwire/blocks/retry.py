"""Going on from a failed turn: what its successor takes over, and the history with which that begins.

The failed turn keeps its ending. Its successor takes back the two things that stood in for work not done: a reply that
never finished, and the results that the ending gave to calls. Those calls are then open, as a waiting turn's are.
"""

from collections.abc import Container, Iterator
from typing import Any

from msgspec.structs import replace

from turnwire.blocks.attempt import AttemptState, MessageState
from turnwire.blocks.events import BlockEnd, BlocksWithdrawn, Event, Retried, ToolCallEnd, TurnEnd, TurnStart, Usage
from turnwire.blocks.messages import History, Message, ResultPart, parts_of
from turnwire.blocks.state import TurnState
from turnwire.classification.failure import Failure, interrupted

HANDED_OVER = interrupted("The runtime is shutting down, and has handed the turn over.")


def can_retry(failure: Failure | None) -> bool:
    """Whether a turn that ended so can be retried. One that spent its budget is resumed instead."""
    return bool(failure and not failure.resumable)


def successor_start(state: TurnState, history: History, idempotent: Container[str], seconds: float) -> TurnStart:
    """The start of the turn that retries this one.

    Args:
        state: The failed turn.
        history: The conversation as it left it.
        idempotent: The names of the tools that may run again when their outcome is unknown.
        seconds: For how long it ran.
    """
    start = state.start or TurnStart()
    before, attempt = state.retried, state.attempt
    unfinished = _unfinished_replies(state)
    kept = len(history) - sum(len(state.messages_of(message)) for message in unfinished)
    reopened = {
        result["block"]: result["unfinished"]
        for result, tool in _last_results(history[:kept])
        if result.get("unfinished") == "not_run" or (result.get("unfinished") and tool in idempotent)
    }
    answer = state.answer() if _has_answered(state) else None
    retried = Retried(
        kept,
        withdrawn=[block.block for message in unfinished for block in message.standing],
        reopened=reopened,
        answer=answer.text if answer else None,
        stop=state.stop if answer else None,
        # A hop that failed is made again, and retries do not count.
        hops=before.hops + max(state.hops - bool(attempt.failure and not attempt.rejection), 0),
        usage=before.usage + (state.usage or Usage()),
        cost_usd=before.cost_usd + (state.known_cost_usd or 0),
        seconds=before.seconds + seconds,
        tries=_tries(state) + bool(state.end and state.end.continues and state.end.failure != HANDED_OVER),
    )
    answers = {block: given for block, given in (start.answers or {}).items() if block in reopened}
    return TurnStart(answers=answers or None, retried=retried)


def opening_events(start: TurnStart) -> list[Event]:
    """The events with which a turn opens. They are recorded together, so that no reader keeps what was taken back."""
    return [start, BlocksWithdrawn(start.retried.withdrawn)] if start.retried and start.retried.withdrawn else [start]


def rewound(history: History, retried: Retried | None) -> list[Message]:
    """The history without what a retry takes back. To do it again changes nothing."""
    if not retried:
        return list(history)
    messages = list(history[: retried.kept])
    for place in reversed(range(_end_of_last_reply(messages), len(messages))):
        parts = parts_of(messages[place])
        if len(left := [part for part in parts if part.get("block") not in retried.reopened]) < len(parts):
            messages[place : place + 1] = [{"role": "tool", "content": left}] if left else []
    return messages


def continued(state: TurnState, limit: int) -> TurnEnd:
    """The turn's ending, which promises a successor if it was interrupted and is safe to go on from.

    `limit` is how many times in a row that may be tried without progress.
    """
    end = state.end
    assert end
    if not (limit and end.failure and end.failure.cause == "interrupted") or state.may_have_tools_running:
        return end
    return replace(end, continues=True) if end.failure == HANDED_OVER or _tries(state) < limit else end


def _tries(state: TurnState) -> int:
    """How often the work has been continued since it last made progress, which is a hop with all of its results."""
    retried = state.retried
    hops = [[call.block for call in _our_calls(each)] for each in state.attempts if each.end and not each.failure]
    hops += [list(retried.reopened)] if retried.reopened else []
    done = {block for block, result in state.results.items() if not result.unfinished}
    return 0 if any(done.issuperset(calls) for calls in hops) else retried.tries


def _our_calls(attempt: AttemptState) -> list[ToolCallEnd]:
    return [call for call in attempt.standing if isinstance(call, ToolCallEnd) and call.executor == "client"]


def _unfinished_replies(state: TurnState) -> list[MessageState]:
    """The messages to ask for again: those of a request that failed, but for what a CLI has acted on."""
    attempt = state.attempt
    if attempt.followed_by == "feedback" or state.has_compacted:
        return []
    messages = [message for message in attempt.messages[attempt.steered_at :] if not message.start.parent]
    if not attempt.start:  # Format 1 logs no attempts.
        return [last for last in messages[-1:] if not last.final.stop and not any(map(_is_whole_call, last.standing))]
    if attempt.is_cli:
        acted = [place for place, message in enumerate(messages) if any(map(_is_whole_call, message.standing))]
        return messages[acted[-1] + 1 if acted else 0 :] if attempt.failure else []
    calls = _our_calls(attempt)
    results = [state.results[call.block] for call in calls if call.block in state.results]
    if any(result.unfinished == "unknown" for result in results):  # A failover may have lost the reply's ending.
        return []
    has_only_cut_calls = calls and not results and not attempt.refused  # Nothing would follow it in a request.
    return messages if attempt.failure or has_only_cut_calls else []


def _is_whole_call(block: BlockEnd) -> bool:
    return block.kind == "tool_call" and block.status == "complete"


def _has_answered(state: TurnState) -> bool:
    """Whether the model's answer was whole, so that only the turn's ending was missing."""
    attempt = state.attempt
    if not attempt.end:
        return state.next_step() == "answer"
    if attempt.failure or attempt.waits or attempt.followed_by == "feedback":
        return False
    return attempt.is_cli or attempt.refused or not (_our_calls(attempt) or attempt.stop == "pause")


def _end_of_last_reply(history: History) -> int:
    """Where the results and markers begin on which the history ends."""
    place = len(history)
    while place and (history[place - 1]["role"] == "tool" or "compacted" in history[place - 1]):
        place -= 1
    return place


def _last_results(history: History) -> Iterator[tuple[ResultPart, str | None]]:
    """The results on which the history ends, each with the name of the tool of ours that it is from."""
    place = _end_of_last_reply(history)
    calls: list[Any] = parts_of(history[place - 1]) if place else []
    names = {call.get("block"): call.get("name") for call in calls if call.get("executor") == "client"}
    for part in (part for message in history[place:] for part in parts_of(message)):
        if part["type"] == "tool_result" and "block" in part and part["block"] in names:
            yield part, names[part["block"]]
