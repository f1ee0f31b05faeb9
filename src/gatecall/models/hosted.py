"""A model behind HTTP: a wire format, the transport, and the retries between them.

A retry repeats only the request. Every failure leaves as a fresh `ModelError`, with secrets
masked and no cause attached, since a cause could hold the request's headers.
"""

import asyncio
import logging
import random
from typing import Any

from msgspec.structs import replace

from gatecall.models.endpoint import MASK, Endpoint
from gatecall.models.request import Emit, Request
from gatecall.models.transport import Transport
from gatecall.models.wire.failures import Failure
from gatecall.models.wire.format import WireFormat
from gatecall.models.wire.framing import Framing
from gatecall.state.errors import ContextFull, ModelError, TooManyTools
from gatecall.state.events import CallStreamed, ReplyDropped, TextDelta
from gatecall.state.messages import ModelMessage, Transcript
from gatecall.state.prices import is_listed
from gatecall.state.values import Reply

log = logging.getLogger("gatecall")

_LONGEST_WAIT = 120.0
_LONGEST_MESSAGE = 2000
_MOST_CONTINUATIONS = 16
_FEWEST_TOOLS = 2  # The search tool, and one that it has found.
# A shorter key could be an ordinary word of a reply.
_SHORTEST_KEY_IN_REPLY = 16


class HostedModel:
    def __init__(
        self, name: str, wire: WireFormat, endpoint: Endpoint, transport: Transport, *, retries: int
    ) -> None:
        self.name = name
        self._wire = wire
        self._endpoint = endpoint
        self._transport = transport
        self._retries = retries
        self._urls = {stream: endpoint.url(wire.path(stream=stream)) for stream in (False, True)}
        self._headers = {
            "content-type": "application/json",
            "user-agent": "gatecall",
            **wire.headers,
        }

    def has_price(self) -> bool:
        return is_listed(self._wire.settings.vendor, self._wire.settings.model)

    async def reply(self, request: Request, emit: Emit | None, *, in_run: bool = True) -> Reply:
        """With `in_run`, a call that the provider rejected is returned for the gate to judge."""
        retried = 0
        while True:
            outcome = await self._attempt(request, emit)
            if isinstance(outcome, Reply):
                return outcome
            failure, message = outcome, str(outcome)
            if failure.rejected_calls is not None:
                failure.retry = in_run
            if failure.bad_thinking and (plain := _without_thinking(request)):
                request = plain
                continue
            wait = _backoff(retried) if failure.wait is None else failure.wait
            salvaged = failure.rejected_calls if in_run else None
            if not salvaged and (
                not failure.retry or retried >= self._retries or wait > _LONGEST_WAIT
            ):
                raise self._error(failure, request)
            if emit and failure.status == 200:
                emit(ReplyDropped(message))
            if salvaged:
                return self._wire.finish(Reply(calls=salvaged, stop_detail=message), request)
            log.info("Retrying in %.1f s: %s", wait, message)
            await asyncio.sleep(wait)
            retried += 1

    async def _attempt(self, request: Request, emit: Emit | None) -> Reply | Failure:
        """A failure is returned, so that no traceback has this frame, which holds the key."""
        wire, key = self._wire, await self._endpoint.key()
        stream = emit is not None or wire.must_stream
        reader = wire.reader((lambda text: emit(TextDelta(text))) if emit else None)
        if emit:
            reader.on_call = lambda call, at: emit(CallStreamed(wire.named([call], request)[0], at))
        headers = self._headers | self._endpoint.headers(key)
        hidden = (key.encode(), MASK.encode()) if len(key) >= _SHORTEST_KEY_IN_REPLY else None
        more: dict[str, Any] = {}
        framing = None
        try:
            for _ in range(_MOST_CONTINUATIONS):
                framing = Framing(reader, replacing=hidden)
                body = wire.encode(request, stream=stream, more=more)
                await self._transport.post(self._urls[stream], headers, body, framing.feed)
                framing.close()
                if not (more := reader.continuation()):
                    break
            return wire.finish(reader.reply(), request)
        except Failure as failure:
            if failure.status is None and framing and framing.began:
                failure.status = 200
            failure.args = (self._describe(failure, key),)
            return failure

    def _error(self, failure: Failure, request: Request) -> ModelError:
        if failure.too_many_tools:
            sent = self._wire.tool_count(request)
            limit = self._wire.room(failure.max_tools) if failure.max_tools else sent // 2
            if _FEWEST_TOOLS <= limit < sent:  # Otherwise fewer would not help.
                error = TooManyTools(str(failure), status=failure.status)
                error.limit = limit
                return error
        kind = ContextFull if failure.context_full else ModelError
        return kind(str(failure), status=failure.status)

    def _describe(self, failure: Failure, key: str) -> str:
        status = f"HTTP {failure.status}: " if failure.status not in (None, 200) else ""
        # Masked before it is cut, or half a key could remain.
        message = self._endpoint.mask(str(failure), key)[:_LONGEST_MESSAGE]
        if failure.wait and failure.wait > _LONGEST_WAIT:
            message += f" (The server asks for a wait of {failure.wait:.0f} s.)"
        if failure.status == 401 and not key:
            message += f" (No key was sent: {self._endpoint.key_advice}.)"
        return f"{self.name}: {status}{message}"


def _backoff(retried: int) -> float:
    return min(0.5 * 2.0 ** min(retried, 4), 8.0) * random.uniform(0.5, 1.0)


def _without_thinking(request: Request) -> Request | None:
    """The request with every reply marked stale, or None if that would change nothing.

    Thinking is signed over the instructions, tools and account too, and any of them can change
    when a conversation is continued.
    """
    before = request.transcript.messages
    after = [
        replace(message, stale=True)
        if isinstance(message, ModelMessage) and message.reply.native
        else message
        for message in before
    ]
    return None if after == before else replace(request, transcript=Transcript(after))
