"""Putting a cost on an attempt's events, with the price lists imported where that holds nothing up."""

import asyncio
import logging
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from msgspec.structs import replace

from turnwire.adapters.models import prices
from turnwire.adapters.models.billing import remainder
from turnwire.adapters.models.info import ModelInfo
from turnwire.adapters.parsing.parser import Parser
from turnwire.blocks.attempt import total_usage
from turnwire.blocks.events import AttemptUpdate, Event, StreamEnd, Usage

Totals = TypeVar("Totals", AttemptUpdate, StreamEnd)

QUIET = 0.2
"""Seconds without a batch, after which the request is taken to be on its way, so that an import cannot delay it."""


class Meter:
    """Prices what one parser has read. Unless it `may_import`, it knows only a price that the user stated."""

    def __init__(self, info: ModelInfo, parser: Parser, *, may_import: bool) -> None:
        self._info = info
        self._parser = parser
        self._may_import = may_import
        self._timer: asyncio.TimerHandle | None = None

    def expect_reply(self) -> None:
        """Have the lists imported while the provider thinks. Each call puts that off, as a client is being built."""
        self.stop()
        if self._may_import and not self._info.stated_price and not _loading.cache_info().currsize:
            self._timer = asyncio.get_running_loop().call_later(QUIET, _loading)

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()

    async def update(self) -> AttemptUpdate | None:
        """The parser's update with the cost so far, so that a turn which ends here has that in its log."""
        self._parser.tracker.priced = await self._cost()
        update = self._parser.take_update()
        return update and self._unreported(update)

    async def ending(self, batch: list[Event]) -> list[Event]:
        """The batch, with a cost in the `stream.end` that it may close on."""
        if batch and isinstance(end := batch[-1], StreamEnd):
            if (cost := await self._cost()) is not None:
                end = replace(end, cost_usd=cost)
            batch[-1], parser = self._unreported(end), self._parser
            if end.waits:
                usage = end.usage or total_usage(message.usage for message in parser.tracker.messages)
                parser.reported = usage or Usage(), end.cost_usd or parser.reported[1]
        return batch

    def _unreported(self, totals: Totals) -> Totals:
        """A CLI's totals are of its whole turn, and the attempts that ended at its waits have had their share."""
        usage, cost = self._parser.reported
        if totals.usage and usage.total_tokens:
            totals = replace(totals, usage=remainder(totals.usage, usage))
        return replace(totals, cost_usd=max(totals.cost_usd - cost, 0.0)) if totals.cost_usd and cost else totals

    async def _cost(self) -> float | None:
        info = self._info
        if self._parser.tracker.has_cost or not (self._may_import or info.stated_price):
            return None
        try:
            charges = self._parser.charges()
            if any(charge.is_other_model or not info.stated_price for charge in charges):
                if not self._may_import:
                    return None
                if not (loading := _loading()).done():
                    await asyncio.shield(asyncio.wrap_future(loading))
            return info.cost(*charges)
        except Exception:  # A reply is worth more than its price.
            logging.getLogger("turnwire").warning("A reply of %s could not be priced.", info.model, exc_info=True)
            return None


@cache
def _loading() -> Future[object]:
    """The import, in a thread of its own: the default executor may be full of tools, and belongs to one event loop."""
    pool = ThreadPoolExecutor(1, "turnwire-prices")
    try:
        return pool.submit(prices.load)
    finally:
        pool.shutdown(wait=False)
