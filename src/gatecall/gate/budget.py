"""Whether a run may spend more: the reason to stop, or None. Its callers' budgets bind it too."""

from gatecall.state.fold import State


def stops_round(state: State) -> str | None:
    for each in (state, *state.callers):
        budget = each.budget
        in_flight = (
            sum(other.is_asking for other in each.delegates.values()) if state.callers else 0
        )
        if budget.rounds is not None and len(each.spent) + in_flight >= budget.rounds:
            return f"The budget of {budget.rounds} rounds is spent."
        if budget.tokens is not None and each.tokens >= budget.tokens:
            return f"The budget of {budget.tokens} tokens is spent: {each.tokens} were used."
        if budget.usd is not None:
            if (usd := each.usd()) is None:
                return "The usd budget cannot be kept, because the cost of a reply is unknown."
            if usd >= budget.usd:
                return f"The budget of {budget.usd:g} usd is spent: the cost is {usd:.4g}."
    return _stops_time(state)


def stops_call(state: State, *, ahead: int = 0) -> str | None:
    """`ahead` is how many calls come before this one, and have not been counted yet."""
    for each in (state, *state.callers):
        if each.budget.calls is not None and each.started_calls + ahead >= each.budget.calls:
            return f"The budget of {each.budget.calls} calls is spent."
    return _stops_time(state)


def is_metered(state: State) -> bool:
    """Whether a budget counts what is known only once a request has ended."""
    budgets = (each.budget for each in (state, *state.callers))
    return any(budget.tokens is not None or budget.usd is not None for budget in budgets)


def seconds_left(state: State) -> float | None:
    left = seconds_left(state.callers[0]) if state.callers else None
    if state.budget.seconds is None:
        return left
    own = max(0, state.budget.seconds - state.seconds())
    return own if left is None else min(own, left)


def _stops_time(state: State) -> str | None:
    return "The budget of seconds is spent." if seconds_left(state) == 0 else None
