"""The events that close calls which did not run to a result of their own."""

from collections.abc import Iterator

from gatecall.state.call import Call
from gatecall.state.events import (
    AnyEvent,
    CallFinished,
    CallInterrupted,
    Delegated,
    RunEnded,
)
from gatecall.state.fold import State
from gatecall.state.values import CallStatus, RunStatus

DRY_RUN = "Dry run: this call was noted, not run."
MAY_HAVE_HAPPENED = (
    "Its outcome is unknown: it may or may not have taken effect. Check before doing it again."
)


def denial(reason: str) -> str:
    return f"Denied, and not run. Reason: {reason}" if reason else "Denied, and not run."


def addressed(state: State, event: AnyEvent) -> AnyEvent:
    """The event as the run records it."""
    return Delegated(state.run_id, event) if state.callers else event


def not_run(
    state: State, call: Call, status: CallStatus, text: str, error: str | None = None
) -> Iterator[AnyEvent]:
    """Record each event before taking the next."""
    if delegate := state.delegates.get(call.id):
        if delegate.status in ("running", "waiting"):
            yield from ending(delegate, "cancelled", "The call that it worked on was closed.")
        text = f"{text} {work_so_far(delegate)}"
    if call.interrupted:  # "Not run" would be true of the second attempt only.
        status = "denied" if call.approved is False else "unknown"
        text = f"A first attempt was interrupted. {MAY_HAVE_HAPPENED} The second: {text}"
    yield addressed(state, CallFinished(call.id, status, text, error or text))


def skipping(state: State, reason: str) -> Iterator[AnyEvent]:
    """The gate has closed what was running, so the rest never started."""
    for call in state.round_calls:
        if call.is_open:
            yield from not_run(state, call, "skipped", f"Not run. {reason}", reason)


def ending(state: State, status: RunStatus, reason: str) -> Iterator[AnyEvent]:
    yield from skipping(state, reason)
    yield addressed(state, RunEnded(status, reason))


def recovery(state: State) -> Iterator[AnyEvent]:
    """For a run that is "running" while nobody holds it."""
    for each in (state, *state.delegates.values()):
        for call in each.round_calls:
            if call.status == "running":
                yield addressed(each, CallInterrupted(call.id))
    if any(call.status == "unknown" for call in undecided(state)):
        yield waiting(state)


def undecided(state: State) -> list[Call]:
    return [
        call
        for each in (state, *state.delegates.values())
        for call in each.round_calls
        if call.awaits_decision
    ]


def waiting(state: State) -> RunEnded:
    names = ", ".join(call.name for call in undecided(state))
    return RunEnded("waiting", f"A person has to decide on: {names}.")


def work_so_far(state: State) -> str:
    """So that nobody has an agent redo what it did before it was stopped."""
    lines = [
        f"\n- {call.name} {call.echo.arguments[:300]}: {call.status}: {(call.result or '')[:1000]}"
        for call in state.calls.values()
    ]
    return f"The agent's calls until then:{''.join(lines) or ' none.'}"
