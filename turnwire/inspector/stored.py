"""A turn in a runtime's store, read without changing anything."""

from turnwire.recording.capture import BadInput, Capture
from turnwire.recording.events import EVENTS
from turnwire.runtime.reader import Reader
from turnwire.runtime.refused import Refused


async def read_turn(database: str, session: str, turn: str | None = None) -> Capture:
    """The turn's events, one a line. By default, those of the session's latest turn."""
    try:
        async with Reader(database) as reader:
            record = await reader.turn(session, turn)
            batches = [batch async for batch in reader.batches(session, turn=record.id)]
    except Refused as error:
        raise BadInput(error.message) from error
    return Capture(
        source=f"session {session}, turn {record.id}",
        body=b"".join(batch.lines for batch in batches),
        wire=EVENTS,
        first_line=record.first_seq,
        relative_to="the session's log, where a line is an entry's seq",
        reads=[(max(batch.time - record.started, 0), len(batch.lines)) for batch in batches],
        running=record.end is None,
    )
