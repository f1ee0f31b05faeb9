"""The loop's and the gate's only way to change a run.

Recording never waits, so a cancellation cannot come between a fact and its event. `commit` is
where a run waits until what it recorded has been seen.
"""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from gatecall.state.events import Event, Signal
from gatecall.state.run import Run


class Caller:
    """Whoever is waiting for the run. This plain one is a coroutine that only wants the end.

    Attributes:
        emit: Takes events and signals, if the caller streams.
        submit: Runs a function on the caller's thread, if that is not the event loop's.
    """

    run: Run[Any] | None = None
    emit: Callable[[Event | Signal], None] | None = None
    submit: Callable[[Callable[[], Any]], Future[Any]] | None = None

    async def catch_up(self) -> None:
        """Return when a streaming caller has dealt with everything emitted so far."""


class Recorder:
    def __init__(self, run: Run[Any], caller: Caller) -> None:
        self.run = caller.run = run
        self.caller = caller

    def record(self, event: Event) -> None:
        self.run.record(event)
        if self.caller.emit:
            self.caller.emit(event)

    async def commit(self) -> None:
        # A consumer that stops at an event can rely on nothing more being started.
        if self.caller.emit:
            await self.caller.catch_up()
