"""Gives reads a head start while the rest of their reply is still streaming.

Such a read is checked, judged and counted like any call, and no side effect comes before it. When
the reply is whole, the pipeline takes the read over. If the reply is asked for again, the read is
kept for the same call in the same place; if that never comes, its result is discarded.
"""

import asyncio
from dataclasses import dataclass
from typing import Any

import msgspec

from gatecall.gate import budget
from gatecall.gate.check import MAX_CALLS_PER_REPLY, Valid, check
from gatecall.gate.delegation import Delegate
from gatecall.gate.execution import Execution
from gatecall.gate.rules import Rules
from gatecall.gate.verdict import Allow, CheckedCall, Verdict, judge
from gatecall.gate.view import view
from gatecall.journal.recorder import Recorder
from gatecall.state.arguments import parse_arguments
from gatecall.state.call import Call
from gatecall.state.events import CallStreamed, ReadDiscarded, Signal
from gatecall.state.messages import EchoedCall
from gatecall.state.values import Reply, ToolCall
from gatecall.tools.tool import Tool


@dataclass(slots=True)
class EarlyRead:
    call: Call
    valid: Valid
    execution: Execution
    judging: asyncio.Task[None] | None = None
    verdict: Verdict | None = None


class EarlyReads:
    def __init__(self, rules: Rules, recorder: Recorder, context: Any) -> None:
        self._rules = rules
        self._recorder = recorder
        self._context = context
        self._reads: dict[str, EarlyRead] = {}  # By the id that the call will have.
        self._earlier: list[Tool] = []  # The tools of the reads that this reply began with.

    def hear(self, signal: Signal) -> None:
        """Stands between the model and a caller that streams."""
        if isinstance(signal, CallStreamed):
            self._consider(signal.call, signal.position)
        elif emit := self._recorder.caller.emit:
            emit(signal)

    def find(self, call: Call) -> EarlyRead | None:
        """The read that was begun for this very call. One that is still being judged never is."""
        if read := self._reads.get(call.id):
            if read.verdict and _asking(read.call) == _asking(call):
                return read
            self._discard(call.id)
        return None

    def discard_rest(self) -> None:
        for call_id in list(self._reads):
            self._discard(call_id)

    def _consider(self, asked: ToolCall, position: int) -> None:
        state = self._recorder.state
        del self._earlier[position:]
        tool = self._rules.find(asked.name, state.conversation)
        if not tool or tool.effect != "read" or position != len(self._earlier):
            return
        self._earlier.append(tool)
        must_queue = tool.rate or tool.slots or isinstance(tool.fn, Delegate)
        if must_queue or position >= MAX_CALLS_PER_REPLY:
            return
        parsed, echo = parse_arguments(asked.raw_arguments), EchoedCall("", "", "", "")
        call = Call(state.call_id(ahead=position), asked.name, parsed.values, (parsed, echo, ""))
        if self.find(call) or budget.stops_call(state, ahead=max(position, len(self._reads))):
            return
        if isinstance(valid := check(call, Reply(), tool, []), Valid):
            checked = view(call, valid, self._recorder, self._context)
            checked.after_untrusted = state.memory.read_untrusted or any(
                earlier.untrusted for earlier in self._earlier[:-1]
            )
            execution = Execution(tool, valid.values, checked.ctx, self._recorder)
            read = self._reads[call.id] = EarlyRead(call, valid, execution)
            read.judging = asyncio.create_task(self._admit(read, checked))

    async def _admit(self, read: EarlyRead, checked: CheckedCall) -> None:
        state = self._recorder.state
        read.verdict = await judge(checked, self._rules.policies_for(checked.name), state.memory)
        if isinstance(read.verdict, Allow):
            read.execution.begin(budget.seconds_left(state))

    def _discard(self, call_id: str) -> None:
        read = self._reads.pop(call_id)
        if read.judging:
            read.judging.cancel()
        if read.execution.abandon():
            self._recorder.record(ReadDiscarded(read.call.name, read.valid.validated))


def _asking(call: Call) -> bytes:
    return msgspec.json.encode((call.name, call.parsed.values, call.parsed.fault), order="sorted")
