"""A run as its user sees it: a view of its events, and the decisions that a person can add."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Generic, cast

from typing_extensions import TypeVar

from gatecall.state import prices
from gatecall.state.call import Call
from gatecall.state.conversation import Conversation
from gatecall.state.errors import RunBusy
from gatecall.state.events import CallDecided, CallFinished, CallResolved, Event
from gatecall.state.fold import State
from gatecall.state.text import as_text
from gatecall.state.values import RunStatus, Usage

Output = TypeVar("Output", default=str)

_HOW_TO_GO_ON = {
    "running": "Wait for it to end.",
    "waiting": "Approve or deny the calls in run.pending, then call agent.resume(run).",
    "stopped": "Go on with agent.resume(run, budget=Budget(...)).",
}


class Run(Generic[Output]):
    def __init__(self, conversation: Conversation | None = None) -> None:
        self.events: list[Event] = []
        self.state = State(conversation or Conversation())
        self.parsed_output: tuple[Output] | None = None  # Set when the agent has `output=`.
        self._holder = threading.Lock()
        self._costs: list[float | None] = []

    @property
    def id(self) -> str:
        return self.state.run_id

    @property
    def status(self) -> RunStatus:
        return self.state.status

    @property
    def reason(self) -> str | None:
        """Why the run is waiting, stopped, failed or cancelled."""
        return self.state.reason

    @property
    def output(self) -> Output:
        if self.status != "done":
            raise RuntimeError(
                f"The run has no output, because it is {self.status}. {self.reason or ''} "
                + _HOW_TO_GO_ON.get(self.status, "Go on with agent.resume(run).")
            )
        return self.parsed_output[0] if self.parsed_output else cast(Output, self.state.answer)

    @property
    def calls(self) -> list[Call]:
        return list(self.state.calls.values())

    @property
    def pending(self) -> list[Call]:
        """Calls that need a person: first those that hold the run up, then unknown ones."""
        return [call for call in self.state.round_calls if call.awaits_decision] + [
            call for call in self.calls if call.status == "unknown" and not call.is_open
        ]

    @property
    def usage(self) -> Usage:
        each = [reply.usage for reply in self.state.replies]
        return Usage(
            rounds=len(each),
            input_tokens=sum(usage.input_tokens for usage in each),
            cached_input_tokens=sum(usage.cached_input_tokens for usage in each),
            cache_write_tokens=sum(usage.cache_write_tokens for usage in each),
            output_tokens=sum(usage.output_tokens for usage in each),
            usd=self.usd(),
        )

    def usd(self) -> float | None:
        # Priced on demand: loading the price list takes longer than a whole short run.
        priced = len(self._costs)
        self._costs[priced:] = map(prices.cost, self.state.replies[priced:])
        return None if None in self._costs else sum(cast(list[float], self._costs), 0.0)

    def approve(self, call_id: str) -> None:
        """Let a waiting call run once, with the arguments shown, when the run resumes."""
        with self.held():
            if not self._open(call_id).awaits_decision:
                raise ValueError(f"Call {call_id} is not waiting for a decision.")
            self.record(CallDecided(call_id, approved=True))

    def deny(self, call_id: str, reason: str = "") -> None:
        """Refuse a waiting call, or say that an unknown one did not happen. The model is told."""
        with self.held():
            if call_id in self.state.conversation.unknown:
                self.record(CallResolved(call_id, happened=False, result=denial(reason)))
            else:
                self._open(call_id)
                self.record(CallDecided(call_id, approved=False, reason=reason))
                self.record(CallFinished(call_id, "denied", denial(reason), reason or None))

    def resolve(self, call_id: str, result: Any) -> None:
        """Say that an unknown call did happen, and with what result."""
        with self.held():
            if call_id not in self.state.conversation.unknown:
                raise ValueError(f"Call {call_id} is not one whose outcome is unknown.")
            self.record(CallResolved(call_id, happened=True, result=as_text(result)))

    def record(self, event: Event) -> None:
        self.state.apply(event)
        self.events.append(event)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Only the holder records events."""
        if not self._holder.acquire(blocking=False):
            raise RunBusy(f"Run {self.id} is being advanced elsewhere. Try again when it returns.")
        try:
            yield
        finally:
            self._holder.release()

    def __repr__(self) -> str:
        return f"<Run {self.id} {self.status}, {len(self.state.calls)} calls>"

    def _open(self, call_id: str) -> Call:
        call = self.state.calls.get(call_id)
        if call is None:
            raise ValueError(f"Run {self.id} has no call {call_id!r}. Take an id from run.pending.")
        if call.status == "unknown" and not call.is_open:
            raise ValueError(
                f"Call {call_id} has already run, with an unknown outcome. Use resolve() if it "
                "took effect, or deny() if it did not."
            )
        if not call.is_open:
            raise ValueError(f"Call {call_id} is already closed, as {call.status}.")
        return call


def new_run_id() -> str:
    return os.urandom(10).hex()


def denial(reason: str) -> str:
    """What the model is told about a denied call."""
    return f"Denied, and not run. Reason: {reason}" if reason else "Denied, and not run."
