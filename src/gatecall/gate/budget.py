"""Whether a run may spend more. Each answer is the reason to stop, or None."""

from typing import Any

from gatecall.state.fold import State
from gatecall.state.run import Run


def stops_round(run: Run[Any]) -> str | None:
    state, budget = run.state, run.state.budget
    if budget.rounds is not None and len(state.replies) >= budget.rounds:
        return f"The budget of {budget.rounds} rounds is spent."
    if budget.tokens is not None and state.tokens >= budget.tokens:
        return f"The budget of {budget.tokens} tokens is spent: {state.tokens} were used."
    if budget.usd is not None:
        if (usd := run.usd()) is None:
            return "The usd budget cannot be kept, because the cost of a reply is unknown."
        if usd >= budget.usd:
            return f"The budget of {budget.usd:g} usd is spent: the cost is {usd:.4g}."
    return _stops_time(state)


def stops_call(state: State) -> str | None:
    if state.budget.calls is not None and state.started_calls >= state.budget.calls:
        return f"The budget of {state.budget.calls} calls is spent."
    return _stops_time(state)


def seconds_left(state: State) -> float | None:
    return None if state.budget.seconds is None else max(0, state.budget.seconds - state.seconds())


def _stops_time(state: State) -> str | None:
    if seconds_left(state) == 0:
        return f"The budget of {state.budget.seconds:g} seconds is spent."
    return None
