"""A model that says what it is told to, for testing tools and policies with no network."""

import threading
from collections.abc import Iterable, Sequence
from typing import Any

from gatecall.models.request import Emit, Request
from gatecall.state.errors import ModelError
from gatecall.state.events import TextDelta
from gatecall.state.messages import Message
from gatecall.state.text import as_text
from gatecall.state.values import Reply, ToolCall, Usage

Scripted = str | ToolCall | Sequence[ToolCall] | Reply | Exception


def call(name: str, /, **arguments: Any) -> ToolCall:
    """A call for a scripted model to make."""
    return ToolCall(name, as_text(arguments))


class ScriptedModel:
    """Gives its replies in order, one for each request, at no cost.

    A reply is a string, a `call(...)`, a list of calls, a whole `Reply`, or an exception to
    raise. `replies` may be endless, such as `itertools.repeat(call("poll"))`.

    Attributes:
        request: The latest request.
    """

    name = "scripted"

    def __init__(self, replies: Iterable[Scripted]) -> None:
        if isinstance(replies, str | ToolCall):
            raise TypeError("Replies go in a list, also when there is one.")
        self.request: Request | None = None
        self._replies = iter(replies)
        self._lock = threading.Lock()

    @property
    def messages(self) -> list[Message]:
        """The conversation of the latest request."""
        return self.request.transcript.messages if self.request else []

    def has_price(self) -> bool:
        return True

    async def reply(self, request: Request, emit: Emit | None) -> Reply:
        with self._lock:
            self.request = request
            scripted = next(self._replies, None)
        reply = _as_reply(scripted)
        if emit and reply.text:
            emit(TextDelta(reply.text))
        return reply


def _as_reply(scripted: Scripted | None) -> Reply:
    free = Usage(rounds=1, usd=0.0)
    match scripted:
        case None:
            raise ModelError("The scripted model has no reply left. Add one to its list.")
        case Exception():
            raise scripted
        case Reply():
            return scripted
        case str():
            return Reply(scripted, usage=free)
        case ToolCall():
            return Reply(calls=(scripted,), usage=free)
        case list() | tuple() if all(isinstance(item, ToolCall) for item in scripted):
            return Reply(calls=tuple(scripted), usage=free)
    raise TypeError(f"A scripted reply is a string, a call(...) or a list of calls: {scripted!r}")
