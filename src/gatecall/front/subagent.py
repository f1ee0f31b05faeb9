"""An agent as a tool: the same loop, on a state of its own inside its caller's run."""

from contextlib import suppress
from copy import copy
from typing import Annotated, Any

from pydantic import Field

from gatecall.gate.delegation import Delegate
from gatecall.gate.outcome import Failed, Outcome, Returned
from gatecall.gate.rules import Rules
from gatecall.journal.recorder import Recorder
from gatecall.loop.advance import advance
from gatecall.loop.setup import Setup
from gatecall.state.closing import work_so_far
from gatecall.state.errors import BudgetExceeded, ModelError
from gatecall.state.text import as_text
from gatecall.tools.tool import Tool, tool


def subagent_tool(setup: Setup, name: str, description: str | None) -> Tool:
    if description is None:
        role = setup.instructions.strip().partition("\n")[0]
        description = f"Hand a task to another agent, and get its answer. {role}".strip()
    only_reads = all(each.effect == "read" for each in setup.rules.reachable.values())
    return tool(
        _Subagent(setup),
        name=name,
        description=description,
        effect="read" if only_reads else "write",
    )


class _Subagent(Delegate):
    def __init__(self, setup: Setup) -> None:
        self.rules = setup.rules
        self._setup = setup

    def __call__(self, task: Annotated[str, Field(pattern=r"\S")]) -> str:
        """
        Args:
            task: What to do, with all that the agent needs to know. It sees nothing else.
        """
        # Wrapped in another function, it would run beyond its caller's budget and policy.
        raise TypeError("Put agent.as_tool() itself among the tools, or call agent.run().")

    def require_price(self) -> None:
        self._setup.require_price()

    async def work(
        self, call_id: str, task: str, rules: Rules, recorder: Recorder, context: Any
    ) -> Outcome | None:
        setup = copy(self._setup)
        setup.rules, setup.dry_run = rules, setup.dry_run or recorder.state.dry_run
        is_new = call_id not in recorder.state.delegates
        started = setup.beginning(call_id, task, has_context=context is not None)
        own = recorder.delegate(started)
        if own.state.status != "done":
            if not is_new:
                own.record(setup.resumption(own.state, context, None))
            with suppress(BudgetExceeded, ModelError):
                await advance(setup, own, context)
        if own.state.status == "waiting":
            return None
        if own.state.status == "done":
            return Returned(as_text(own.state.answer))
        why = f"The agent {own.state.status}: {own.state.reason}"
        return Failed(f"{why} {work_so_far(own.state)}", why)
