"""A call, from the model's request to its one result."""

from dataclasses import InitVar, dataclass, field
from typing import Any

from gatecall.state.arguments import Arguments
from gatecall.state.messages import EchoedCall, Result
from gatecall.state.values import CallStatus, Effect, Image


@dataclass
class Call:
    """What the events say about a call so far.

    Attributes:
        id: Unique everywhere, whatever id the provider sent.
        arguments: As the model sent them. Once a person is asked, as the tool will get them.
        status: `waiting` until it starts, whether for a person or for an earlier call.
        result: The text that the model got.
        error: What went wrong, for the developer.
        reason: Why a person was asked.
        approved: What the person said.
        validated: What the tool gets, as JSON values.
        interrupted: Its process died while this side effect ran, so it may have happened.
        handle: Names its full result to the `read_result` tool.
    """

    id: str
    name: str
    arguments: dict[str, Any]
    asked: InitVar[tuple[Arguments, EchoedCall, str]]
    status: CallStatus = "waiting"
    result: str | None = None
    error: str | None = None
    reason: str | None = None
    approved: bool | None = field(default=None, repr=False)
    effect: Effect | None = field(default=None, repr=False)
    validated: dict[str, Any] | None = field(default=None, repr=False)
    idempotency_key: str | None = field(default=None, repr=False)
    idempotent: bool = field(default=False, repr=False)
    interrupted: bool = field(default=False, repr=False)

    def __post_init__(self, asked: tuple[Arguments, EchoedCall, str]) -> None:
        # These are not fields, so that `dataclasses.asdict` and web frameworks give plain JSON.
        self.parsed, self.echo, self.handle = asked
        self.images: tuple[Image, ...] = ()

    @property
    def is_open(self) -> bool:
        return self.result is None

    @property
    def awaits_decision(self) -> bool:
        return self.result is None and self.reason is not None and self.approved is None

    def as_result(self) -> Result:
        return Result(self.echo, self.result or "", self.status != "ok", self.images)
