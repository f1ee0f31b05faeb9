"""What a tool may know about its call. The model neither sees nor sets it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic

from typing_extensions import TypeVar

Value = TypeVar("Value", default=Any)


def _discard(message: str) -> None:
    pass


@dataclass(frozen=True, slots=True)
class Context(Generic[Value]):
    """Given to any parameter of this type.

    Attributes:
        value: The `context=` of the run.
        idempotency_key: The same for every attempt at one effect. Hand it to the payment API.
        progress: Shows a message to whoever streams the run.
    """

    value: Value = field(repr=False)
    run_id: str = ""
    call_id: str = ""
    idempotency_key: str = ""
    progress: Callable[[str], None] = field(default=_discard, repr=False)
