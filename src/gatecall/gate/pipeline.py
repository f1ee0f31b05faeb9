"""The gate: check, judge, ask, admit, record the start, execute, shape the result.

Invariants: a tool runs only with valid arguments, under a verdict given just before it starts,
and after its start is committed. A side effect runs alone, after every call before it. A call
leaves with exactly one result, or stays open because a person has yet to decide.
"""

import asyncio
import contextvars
import inspect
from collections.abc import Coroutine, Iterable, Iterator
from functools import partial
from itertools import groupby
from time import time
from typing import Any

from gatecall.gate import budget, large
from gatecall.gate.check import Refused, Valid, check
from gatecall.gate.delegation import Delegate
from gatecall.gate.early import EarlyReads
from gatecall.gate.execution import Execution, shortest
from gatecall.gate.outcome import Failed, Outcome, Returned
from gatecall.gate.rules import Rules
from gatecall.gate.shape import finished, interrupted
from gatecall.gate.verdict import Allow, Ask, CheckedCall, Deny, Guard, Verdict, consult, judge
from gatecall.gate.view import view
from gatecall.journal.recorder import Recorder
from gatecall.state.call import Call
from gatecall.state.closing import DRY_RUN, denial, not_run
from gatecall.state.events import (
    CallDecided,
    CallStarted,
    CallWaiting,
    ToolsAdded,
)
from gatecall.state.run import person
from gatecall.state.values import CallStatus, ToolSpec
from gatecall.threads import in_thread
from gatecall.tools.tool import Tool

_MAX_QUEUE_SECONDS = 600


class Pipeline:
    """The gate of one run. `exhausted` is the reason, once a call was refused by the budget."""

    def __init__(self, rules: Rules, recorder: Recorder, context: Any) -> None:
        self.exhausted: str | None = None
        self._rules = rules.for_run(recorder.state)
        self.early = EarlyReads(self._rules, recorder, context)
        self._recorder = recorder
        self._record = recorder.record
        self._state = recorder.state
        self._context = context
        self._one_question_at_a_time = asyncio.Lock()

    async def settle(self) -> None:
        """Take the last reply's calls as far as they can go without a person."""
        calls = self._state.round_calls
        valid = {
            call.id: passed for call in calls if call.is_open and (passed := self._check(call))
        }
        blocked = False
        setback: Call | None = None
        for batch in self._batches(calls):
            ready = [(call, valid[call.id]) for call in batch if call.is_open]
            if blocked:
                for call, passed in ready:
                    await self._surface(call, passed)
            elif len(ready) == 1:
                await self._pass(*ready[0], setback)
            elif ready:
                await _together(self._pass(call, passed, setback) for call, passed in ready)
            blocked = blocked or any(call.is_open for call in batch)
            setback = setback or next(filter(self._is_setback, batch), None)
            self.early.discard_rest()  # Only the first batch can have had a head start.

    def offer(self, *specs: ToolSpec) -> None:
        """Let the model call these from the next round on."""
        if fresh := tuple(spec for spec in specs if not self._was_added(spec.name)):
            self._record(ToolsAdded(fresh))

    def _check(self, call: Call) -> Valid | None:
        tool = self._rules.find(call.name, self._state.conversation)
        checked = check(call, self._state.replies[-1], tool, self._rules.permitted)
        if isinstance(checked, Refused):
            self._close(call, "invalid", checked.text, checked.error)
            return None
        return early.valid if (early := self.early.find(call)) else checked

    def _batches(self, calls: list[Call]) -> Iterator[list[Call]]:
        """Neighbouring reads go together, and each side effect alone."""
        for together, group in groupby(calls, self._may_overlap):
            batch = list(group)
            yield from [batch] if together else ([call] for call in batch)

    async def _pass(self, call: Call, valid: Valid, setback: Call | None) -> None:
        tool = valid.tool
        checked = view(call, valid, self._recorder, self._context)
        early = self.early.find(call)
        verdict = (early and early.verdict) or await self._judge(checked)
        if not await self._admit(
            call, checked, verdict, setback if tool.effect != "read" else None
        ):
            return
        queues = tool.rate or tool.slots
        if queues and not await self._wait_for_turn(call, tool):
            return
        execution = (
            early.execution if early else Execution(tool, valid.values, checked.ctx, self._recorder)
        )
        try:
            # Time has passed if a person or a limit was waited for, so the policy speaks again.
            waited = call.approved or queues
            if not waited or await self._admit(call, checked, await self._judge(checked), None):
                await self._execute(call, checked, tool, execution)
        finally:
            if tool.slots:
                execution.when_over(tool.slots.release)
        if self._state.has_open_calls:  # Or else the next round saves this result.
            await self._recorder.commit()

    async def _admit(
        self, call: Call, checked: CheckedCall, verdict: Verdict, setback: Call | None
    ) -> bool:
        """Whether the call may start. If not, it is closed, or left waiting for a person."""
        if isinstance(verdict, Deny):
            return self._close(call, "denied", denial(verdict.reason), verdict.reason)
        if call.status == "unknown" and not call.approved:
            return False  # No approver is asked: it could not know what became of the call.
        if isinstance(verdict, Allow) and call.reason is not None:
            verdict = Ask(call.reason)  # Resuming under a laxer policy answers no question.
        if setback and not call.approved:
            why = f"The earlier {setback.name} call did not succeed."
            if isinstance(verdict, Allow) or not self._rules.approver or self._assumes_yes(verdict):
                return self._close(
                    call, "skipped", f"Not run. {why} Ask again if it is still right."
                )
            verdict = Guard(f"{why} {verdict.reason}")
        if self._state.dry_run and checked.effect != "read":
            note = f" It would need approval. {verdict.reason}" if isinstance(verdict, Ask) else ""
            return self._close(call, "skipped", DRY_RUN + note)
        if not self._is_within_budget(call):
            return False
        if isinstance(verdict, Ask) and not call.approved:
            return await self._ask(call, checked, verdict)
        return True

    async def _judge(self, checked: CheckedCall) -> Verdict:
        checked.after_untrusted = self._state.memory.read_untrusted
        return await judge(checked, self._rules.policies_for(checked.name), self._state.memory)

    async def _surface(self, call: Call, valid: Valid) -> None:
        """Behind a waiting call nothing runs, but all questions reach the person together."""
        checked = view(call, valid, self._recorder, self._context)
        if call.reason is None and not (self._state.dry_run and checked.effect != "read"):
            verdict = await self._judge(checked)
            if isinstance(verdict, Ask) and not self._assumes_yes(verdict):
                self._record(CallWaiting(call.id, verdict.reason, valid.validated))

    async def _ask(self, call: Call, checked: CheckedCall, verdict: Ask) -> bool:
        async with self._one_question_at_a_time:
            if call.reason != verdict.reason:
                self._record(CallWaiting(call.id, verdict.reason, checked.validated))
            if self._assumes_yes(verdict):
                answer, by = True, f"{person()}, with --yes"
            elif self._rules.approver:
                await self._recorder.commit()
                checked.reason = verdict.reason
                answer = await consult("approver", self._call_approver, checked, bool | Deny)
                by = self._rules.approver_name
            else:
                return False
        reason = answer.reason if isinstance(answer, Deny) else ""
        self._record(CallDecided(call.id, answer is True, reason, by))
        return answer is True or self._close(call, "denied", denial(reason), reason or None)

    def _call_approver(self, checked: CheckedCall) -> Any:
        """A sync approver may block on a person, so it stays off the event loop."""
        approver: Any = self._rules.approver
        if inspect.iscoroutinefunction(approver):
            return approver(checked)
        submit = self._recorder.caller.submit or in_thread
        return asyncio.wrap_future(
            submit(partial(contextvars.copy_context().run, approver, checked))
        )

    async def _wait_for_turn(self, call: Call, tool: Tool) -> bool:
        await self._recorder.commit()
        holding = False
        try:
            async with asyncio.timeout(
                shortest(_MAX_QUEUE_SECONDS, budget.seconds_left(self._state))
            ):
                if tool.slots:
                    await tool.slots.acquire()
                    holding = True
                if tool.rate:
                    await tool.rate.wait()
        except BaseException as error:
            if holding and tool.slots:
                tool.slots.release()
            if not isinstance(error, TimeoutError):
                raise
            busy = "Not run: the tool is at its rate or concurrency limit."
            return self._is_within_budget(call) and self._close(call, "skipped", busy)
        return True

    async def _execute(
        self, call: Call, checked: CheckedCall, tool: Tool, execution: Execution
    ) -> None:
        key = checked.ctx.idempotency_key
        is_read = checked.effect == "read"
        declared, at = (tool.untrusted, tool.idempotent), execution.began or time()
        self._record(CallStarted(call.id, checked.effect, checked.validated, key, *declared, at=at))
        try:
            # Commit first: after a crash, a start without a result means "may have run".
            await self._recorder.commit()
        except BaseException:
            self._close(call, "skipped", "Not run: the run ended just before this call.")
            raise
        stand_in = self._rules.stand_in
        if stand_in and (recorded := stand_in(checked, isinstance(tool.fn, Delegate))):
            return self._record(recorded)
        if isinstance(tool.fn, Delegate):
            return await self._delegate(call, checked, tool.fn)
        try:
            # Cutting a side effect short would trade a late answer for an unknown outcome.
            await execution.run(lambda: budget.seconds_left(self._state) if is_read else None)
        finally:
            self._finish(call, checked, execution.outcome or interrupted())

    async def _delegate(self, call: Call, checked: CheckedCall, agent: Delegate) -> None:
        rules, task = agent.rules.under(self._rules), checked.arguments["task"]
        try:
            outcome = await agent.work(call.id, task, rules, self._recorder, self._context)
        except BaseException:
            self._close(call, "error", interrupted().text)
            raise
        if outcome:
            self._finish(call, checked, outcome)

    def _finish(self, call: Call, checked: CheckedCall, outcome: Outcome) -> None:
        if call.interrupted and isinstance(outcome, Failed):
            outcome = outcome._replace(uncertain=True)  # The first attempt may have landed.
        event = finished(checked, outcome, self._rules.hooks, call.handle)
        self._record(event)
        if event.full_result is not None:
            self.offer(large.reader().spec)
        if isinstance(outcome, Returned) and outcome.reveals:
            self.offer(*outcome.reveals)

    def _close(self, call: Call, status: CallStatus, text: str, error: str | None = None) -> bool:
        """Finish a call that did not run. Returns False, for a step that says whether to go on."""
        self._recorder.record_all(not_run(self._state, call, status, text, error))
        return False

    def _is_within_budget(self, call: Call) -> bool:
        # A call that goes on after a pause was counted when it first started.
        if call.effect is None and (reason := budget.stops_call(self._state)):
            self.exhausted = reason
            return self._close(call, "skipped", f"Not run. {reason}")
        return True

    def _is_setback(self, call: Call) -> bool:
        """Whether later side effects in the reply may rest on something that did not happen."""
        delegate = self._state.delegates.get(call.id)
        if delegate and any(map(self._is_setback, delegate.calls.values())):
            return True
        if call.is_open or call.status == "ok":
            return False
        if self._state.dry_run and call.status == "skipped":
            return False
        if call.reason is not None or call.status == "unknown":
            return True
        return self._rules.may_be_irreversible(call.name)

    def _assumes_yes(self, verdict: Ask) -> bool:
        return self._rules.assume_yes and not isinstance(verdict, Guard)

    def _may_overlap(self, call: Call) -> bool:
        tool = self._rules.tools.get(call.name)
        if tool and isinstance(tool.fn, Delegate) and budget.is_metered(self._state):
            return False  # Each agent's request in flight could pass the budget.
        return not tool or tool.effect == "read"

    def _was_added(self, name: str) -> bool:
        return any(spec.name == name for spec in self._state.conversation.added_tools)


async def _together(work: Iterable[Coroutine[Any, Any, None]]) -> None:
    try:
        async with asyncio.TaskGroup() as group:
            for each in work:
                group.create_task(each)
    except ExceptionGroup as failures:  # Only the journal can fail here, and it fails for all.
        raise failures.exceptions[0] from None
