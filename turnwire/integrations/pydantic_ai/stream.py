"""A hop as a streamed response."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from dataclasses import replace
from datetime import UTC, datetime

from pydantic_ai.messages import ModelResponse, ModelResponseStreamEvent
from pydantic_ai.models import ModelRequestParameters, StreamedResponse

from turnwire.adapters.provider import Provider
from turnwire.integrations.bridge.answer import Delta
from turnwire.integrations.bridge.hop import Hop
from turnwire.integrations.pydantic_ai.errors import translated
from turnwire.integrations.pydantic_ai.messages import keyed_parts, response_of


class Stream(StreamedResponse):
    def __init__(self, parameters: ModelRequestParameters, model: Provider, hop: Hop) -> None:
        super().__init__(parameters)
        self._model = model
        self._hop = hop
        self._deltas = hop.deltas()
        self._batch: list[Delta] | None = None
        self._reading: asyncio.Future[list[Delta] | None] | None = None
        self._began = datetime.now(UTC)
        self._final: ModelResponse | None = None

    @property
    def model_name(self) -> str:
        return (self._final and self._final.model_name) or self._model.model

    @property
    def provider_name(self) -> str:
        return self._model.name

    @property
    def provider_url(self) -> None:
        return None

    @property
    def timestamp(self) -> datetime:
        return self._began

    def get(self) -> ModelResponse:
        """The parts manager can neither drop a part nor put one between others, so the answer overrules it."""
        response = super().get()
        return replace(response, parts=self._final.parts) if self._final else response

    async def read(self) -> None:
        """Wait for the next deltas, in a task that `aclose` can cancel from another."""
        self._reading = asyncio.ensure_future(anext(self._deltas, None))
        with translated(self._model.model):
            try:
                self._batch = await self._reading
            except asyncio.CancelledError:
                task = asyncio.current_task()
                if not self.cancelled or (task and task.cancelling()):
                    raise

    async def aclose(self) -> None:
        if self._reading and self._reading.cancel():
            await asyncio.wait([self._reading])
        await self._deltas.aclose()

    async def close_stream(self) -> None:
        await self.aclose()

    async def _get_event_iterator(self) -> AsyncIterator[ModelResponseStreamEvent]:
        parts = self._parts_manager
        streamed: set[str] = set()
        while self._batch and not self.cancelled:
            for delta in self._batch:
                streamed.add(delta.block)
                handle = parts.handle_text_delta if delta.kind == "text" else parts.handle_thinking_delta
                for event in handle(vendor_part_id=delta.block, content=delta.text):
                    yield event
            await self.read()
        if not self.cancelled:
            for event in self._ending(streamed):
                yield event

    def _ending(self, streamed: set[str]) -> Iterator[ModelResponseStreamEvent]:
        answer = self._hop.answer()
        final = response_of(answer, self._model.model, self._model.name)
        self._usage, self.finish_reason = final.usage, final.finish_reason
        self.provider_response_id, self.provider_details = final.provider_response_id, final.provider_details
        for key, part in keyed_parts(answer, self._model.name):
            start = self._parts_manager.handle_part(vendor_part_id=key, part=part)
            if key not in streamed:  # Readers would take a second start for more text.
                yield start
        self._final = final
