import re
from pathlib import Path

import pytest
from msgspec.structs import replace

import turnwire as tw
from turnwire.blocks.state import TurnState
from turnwire.classification.failure import aborted
from turnwire.runtime.log import from_lines
from turnwire.testing import Call, HttpError, Reply, ScriptedProvider

FIXTURES = Path(__file__).parents[2] / "fixtures"
RECORDINGS = [path for path in sorted(FIXTURES.glob("*/*")) if path.suffix in (".sse", ".jsonl")]
RECORDINGS = [path for path in RECORDINGS if path.parent.name not in ("stores", "demo")]


def ends_in(events):
    """What a reader is shown of how things ended. A signature or a citation counts only once its block is whole."""
    ends = {event.message: replace(event, native=None) for event in events if event.type == "message.end"}
    for end in (event for event in events if isinstance(event, tw.BlockEnd)):
        ends[end.block] = end.status, end.text, getattr(end, "id", None), getattr(end, "name", None)
    return ends


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_the_state_cuts_a_stream_as_its_parser_would(path):
    frames = re.findall(rb"[^\n]*\n+", path.read_bytes())
    for count in range(0, len(frames), 1 + len(frames) // 40):
        parser, state = tw.parser(path.parent.name), TurnState([tw.AttemptStart(1)])
        for frame in frames[:count]:
            state.extend([*parser.feed(frame), *filter(None, [parser.take_update()])])
        ours, theirs = state.attempt_ending(aborted()), parser.close(aborted())
        if theirs and not any(isinstance(event, tw.BlockStart | tw.BlockDelta) for event in theirs):
            # A call that the wire passed over and came back to is whole to its parser, but cut to the log.
            assert ends_in(ours) == ends_in(theirs) or "interleaved" in path.name, count
            facts = [(end.usage, end.cost_usd, end.conversation) for end in (ours[-1], theirs[-1])]
            assert facts[0] == facts[1], count


async def test_the_events_alone_give_every_step_that_the_loop_took():
    scripts = [HttpError(503), Reply("Searching.", stop="pause"), Reply(Call("clock", {})), Reply("Noon.")]
    agent = tw.Agent(
        ScriptedProvider(*scripts), tools=[tw.Tool(str, name="clock", schema={})], retries=tw.Retry(delay=0)
    )
    state, steps = TurnState(), []
    async with agent.turn("When?") as turn:
        async for event in turn:
            state.extend([tw.from_dict(tw.to_dict(event))])
            if event.type in ("turn.start", "attempt.end", "tool.result"):
                steps.append((state.hops, state.next_step()))
    assert steps == [(0, "ask"), (1, "retry"), (1, "continue"), (2, "call"), (2, "ask"), (3, "answer")]
    assert {(each.start.provider, each.start.model) for each in state.attempts} == {("scripted", agent.model.model)}


def test_an_event_of_a_later_release_is_native_and_a_malformed_one_is_refused():
    later = {"type": "later.release", "detail": [1]}
    assert tw.from_dict(later) == tw.Native(later)
    lines = b'{"type":"notice","text":"a"}\n{"type":"later.release","detail":[1]}\n'
    assert from_lines(lines) == [tw.Notice("a"), tw.Native(later)]
    for malformed in ({"type": "notice"}, {"type": 7}, {}, []):
        with pytest.raises(ValueError, match=r"text|type|object"):
            tw.from_dict(malformed)
