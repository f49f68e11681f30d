"""A durable turn as its caller holds it."""

import asyncio
import threading
from collections.abc import AsyncIterator
from contextlib import aclosing

from turnwire.blocks.events import Event
from turnwire.classification.failure import aborted
from turnwire.loop.outcome import Outcome
from turnwire.loop.turn import Turn
from turnwire.runtime.reader import Reader
from turnwire.runtime.refused import Refused
from turnwire.runtime.run import Run


class DurableTurn(Turn):
    """Its events and its outcome are given only once they are committed."""

    def __init__(self, run: Run, reader: Reader) -> None:
        self.id = run.claim.turn
        self.session = run.claim.session
        self.first_seq = run.first_seq
        self._run = run
        self._reader = reader
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()

    async def __aiter__(self) -> AsyncIterator[Event]:
        async with aclosing(self._reader.batches(self.session, turn=self.id, follow=True)) as batches:
            async for batch in batches:
                for event in batch.events():
                    yield event

    def abort(self) -> None:
        if threading.get_ident() == self._thread:
            self._run.stop(aborted())
        elif self._run.live:
            self._loop.call_soon_threadsafe(self._run.stop, aborted())

    async def outcome(self) -> Outcome:
        """Wait for the ending's commit. After `FINALIZATION_PENDING`, ask again later."""
        return await self._run.outcome()

    async def __aexit__(self, *exc_info: object) -> None:
        try:
            await super().__aexit__(*exc_info)
        except Refused:
            if not exc_info[1]:  # It must not hide the block's own error, or its cancellation.
                raise
