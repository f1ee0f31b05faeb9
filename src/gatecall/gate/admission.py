"""Whether a valid call may start now: by the policy, a person, the budget and the tool's limits.

A call that may not is closed with its one result, or stays open until a person decides.
"""

import asyncio
import contextvars
import inspect
from collections.abc import Awaitable
from functools import partial
from typing import Any

from gatecall.gate import budget
from gatecall.gate.execution import MAX_QUEUE_SECONDS, shortest
from gatecall.gate.passage import Passage
from gatecall.gate.rules import Rules
from gatecall.gate.verdict import Allow, Ask, CheckedCall, Deny, Guard, Verdict, consult, judge
from gatecall.journal.recorder import Recorder
from gatecall.state.call import Call
from gatecall.state.closing import DRY_RUN, denial, not_run
from gatecall.state.events import CallDecided, CallWaiting
from gatecall.state.run import person
from gatecall.state.values import CallStatus
from gatecall.threads import in_thread


class Admission:
    """`exhausted` is the reason, once a call was refused by the budget."""

    def __init__(self, rules: Rules, recorder: Recorder) -> None:
        self.exhausted: str | None = None
        self._rules = rules
        self._recorder = recorder
        self._state = recorder.state
        self._one_question_at_a_time = asyncio.Lock()

    async def admit(self, passage: Passage, setback: Call | None) -> bool:
        """`setback` is an earlier call of the reply that a side effect might rest on."""
        call, tool = passage.call, passage.tool
        setback = setback if tool.effect != "read" else None
        if not await self._clear(passage, passage.verdict, setback):
            return False
        queues = tool.rate or tool.slots
        if queues and not await self._wait_for_turn(passage):
            return False
        # Time has passed if a person or a limit was waited for, so the policy speaks again.
        return not (call.approved or queues) or await self._clear(passage)

    def may_wait(self, passage: Passage) -> bool:
        """Whether `admit` could make this read wait: for a policy, a person or a limit."""
        tool, was_asked_about = passage.tool, passage.call.reason is not None
        return bool(self._rules.policies or was_asked_about or tool.rate or tool.slots)

    async def surface(self, passage: Passage) -> None:
        """Behind a waiting call nothing runs, but all questions reach the person together."""
        call, checked = passage.call, passage.checked
        if call.reason is None and not (self._state.dry_run and checked.effect != "read"):
            verdict = await self._judge(checked)
            if isinstance(verdict, Ask) and not self._assumes_yes(verdict):
                self._recorder.record(CallWaiting(call.id, verdict.reason, checked.validated))

    def close(self, call: Call, status: CallStatus, text: str, error: str | None = None) -> bool:
        """Finish a call that did not run. Returns False, for a step that says whether to go on."""
        self._recorder.record_all(not_run(self._state, call, status, text, error))
        return False

    async def _clear(
        self, passage: Passage, verdict: Verdict | None = None, setback: Call | None = None
    ) -> bool:
        call, checked = passage.call, passage.checked
        verdict = verdict or await self._judge(checked)
        if isinstance(verdict, Deny):
            return self.close(call, "denied", denial(verdict.reason), verdict.reason)
        if call.status == "unknown" and not call.approved:
            return False  # No approver is asked: it could not know what became of the call.
        if call.reason is not None and isinstance(verdict, Allow):
            verdict = Ask(call.reason)  # Resuming under a laxer policy answers no question.
        if setback and not call.approved:
            why = f"The earlier {setback.name} call did not succeed."
            if isinstance(verdict, Allow) or not self._rules.approver or self._assumes_yes(verdict):
                return self.close(
                    call, "skipped", f"Not run. {why} Ask again if it is still right."
                )
            verdict = Guard(f"{why} {verdict.reason}")
        if self._state.dry_run and checked.effect != "read":
            note = f" It would need approval. {verdict.reason}" if isinstance(verdict, Ask) else ""
            return self.close(call, "skipped", DRY_RUN + note)
        if not self._is_within_budget(call):
            return False
        if isinstance(verdict, Ask) and not call.approved:
            return await self._ask(call, checked, verdict)
        return True

    def _judge(self, checked: CheckedCall) -> Awaitable[Verdict]:
        memory = self._state.memory
        checked.after_untrusted = memory.read_untrusted
        return judge(checked, self._rules.policies_for(checked.name), memory)

    async def _ask(self, call: Call, checked: CheckedCall, verdict: Ask) -> bool:
        async with self._one_question_at_a_time:
            if call.reason != verdict.reason:
                self._recorder.record(CallWaiting(call.id, verdict.reason, checked.validated))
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
        self._recorder.record(CallDecided(call.id, answer is True, reason, by))
        return answer is True or self.close(call, "denied", denial(reason), reason or None)

    def _call_approver(self, checked: CheckedCall) -> Any:
        """A sync approver may block on a person, so it stays off the event loop."""
        approver: Any = self._rules.approver
        if inspect.iscoroutinefunction(approver):
            return approver(checked)
        submit = self._recorder.caller.submit or in_thread
        return asyncio.wrap_future(
            submit(partial(contextvars.copy_context().run, approver, checked))
        )

    async def _wait_for_turn(self, passage: Passage) -> bool:
        call, tool = passage.call, passage.tool
        await self._recorder.commit()
        try:
            async with asyncio.timeout(
                shortest(MAX_QUEUE_SECONDS, budget.seconds_left(self._state))
            ):
                if tool.slots:
                    await tool.slots.acquire()
                    passage.holds_slot = True
                if tool.rate:
                    await tool.rate.wait()
        except TimeoutError:
            busy = "Not run: the tool is at its rate or concurrency limit."
            return self._is_within_budget(call) and self.close(call, "skipped", busy)
        return True

    def _is_within_budget(self, call: Call) -> bool:
        # A call that goes on after a pause was counted when it first started.
        if call.effect is None and (reason := budget.stops_call(self._state)):
            self.exhausted = reason
            return self.close(call, "skipped", f"Not run. {reason}")
        return True

    def _assumes_yes(self, verdict: Ask) -> bool:
        return self._rules.assume_yes and not isinstance(verdict, Guard)
