"""Reading a reply. Whatever a server sends, the outcome is a `Reply` or a `Failure`."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from gatecall.models.wire.encoding import Json
from gatecall.models.wire.failures import Failure
from gatecall.state.values import Reply, ToolCall

ShowText = Callable[[str], None]

# What reading raises when a server's JSON is broken or has the wrong shape.
UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class Reader(ABC):
    """Gathers one reply, from a whole document or from the events of a stream."""

    ended = False
    on_call: Callable[[ToolCall, int], None] | None = None  # Hears of each call once it is whole.

    def __init__(self, show: ShowText | None) -> None:
        self._show = show

    @abstractmethod
    def document(self, data: bytes) -> None: ...

    @abstractmethod
    def event(self, data: bytes) -> None: ...

    @abstractmethod
    def _reply(self) -> Reply: ...

    def continuation(self) -> Json:
        """Fields with which the request must be sent again for the reply to go on, if any."""
        return {}

    def reply(self) -> Reply:
        try:
            return self._reply()
        except UNREADABLE as error:
            raise unreadable(error) from None


def unreadable(error: Exception) -> Failure:
    return Failure(f"The response could not be read: {type(error).__name__}: {error}", retry=True)
