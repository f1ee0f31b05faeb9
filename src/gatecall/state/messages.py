"""The conversation as a model sees it, in no provider's format.

A `ModelMessage` with calls is always followed by one `ResultsMessage` that answers each of them,
in the same order.
"""

from collections.abc import Callable, Hashable, Iterable

from msgspec import Struct

from gatecall.state.values import Image, Reply, ToolSpec


class UserMessage(Struct, frozen=True):
    """A prompt, or a notice from the loop."""

    text: str


class EchoedCall(Struct, frozen=True, gc=False):
    """A call as it is sent back in the history.

    Attributes:
        id: Never blank and unique in the conversation. It is the provider's id where that is both.
        arguments: The text of a valid JSON object: `{}` if the model's did not parse.
        provider_id: The id exactly as it came.
    """

    id: str
    name: str
    arguments: str
    provider_id: str


class ModelMessage(Struct, frozen=True):
    """A reply, with one echoed call for each of `reply.calls`.

    `stale` means that an earlier message has changed since, so thinking that was signed over it
    must be left out.
    """

    reply: Reply
    calls: tuple[EchoedCall, ...] = ()
    stale: bool = False


class Result(Struct, frozen=True, gc=False):
    call: EchoedCall
    text: str
    is_error: bool = False
    images: tuple[Image, ...] = ()


class ResultsMessage(Struct, frozen=True):
    """The results of one reply's calls. `added_tools` can be called from here on."""

    results: tuple[Result, ...]
    added_tools: tuple[ToolSpec, ...] = ()


Message = UserMessage | ModelMessage | ResultsMessage


class Transcript:
    """Messages that only grow, so each is encoded once however many rounds send it."""

    __slots__ = ("_encoded", "messages")

    def __init__(self, messages: Iterable[Message] = ()) -> None:
        self.messages = list(messages)
        self._encoded: dict[Hashable, tuple[int, list[bytes]]] = {}

    def encoded(self, key: Hashable, encode: Callable[[int], bytes]) -> list[bytes]:
        """The non-empty results of `encode(index)` for every message, remembered under `key`."""
        count, parts = self._encoded.get(key) or (0, [])
        parts += [part for index in range(count, len(self.messages)) if (part := encode(index))]
        self._encoded[key] = len(self.messages), parts
        return parts

    def copy(self) -> "Transcript":
        twin = Transcript(self.messages)
        twin._encoded = {key: (n, parts.copy()) for key, (n, parts) in self._encoded.items()}
        return twin
