"""A valid call as the user's code sees it: the policy, the approver and the tool."""

import asyncio
from functools import partial
from typing import Any

from gatecall.gate.check import Valid
from gatecall.gate.delegation import Delegate
from gatecall.gate.large import READER
from gatecall.gate.verdict import CheckedCall
from gatecall.journal.recorder import Recorder
from gatecall.state.call import Call
from gatecall.state.conversation import SideEffect
from gatecall.state.events import CallProgress
from gatecall.tools.context import Context


def view(call: Call, valid: Valid, recorder: Recorder, context: Any) -> CheckedCall:
    conversation = recorder.state.conversation
    key = call.idempotency_key
    for unknown in conversation.memory.unknown.values():
        if unknown.effect == SideEffect(call.name, valid.validated):
            key = key or unknown.idempotency_key
    value = conversation.full_results if call.name == READER else context
    progress = partial(_report_progress, asyncio.get_running_loop(), recorder, call.id)
    ctx = Context(value, recorder.run.id, call.id, key or call.id, progress)
    effect = valid.tool.effect
    if effect == "write" and isinstance(valid.tool.fn, Delegate):
        effect = "read"  # It takes its turn like a write, but its own calls are what is gated.
    return CheckedCall(
        call.id, call.name, valid.values, valid.validated, valid.exact, effect, ctx, False
    )


def _report_progress(
    loop: asyncio.AbstractEventLoop, recorder: Recorder, call_id: str, message: str
) -> None:
    call = recorder.state.calls.get(call_id)
    if (emit := recorder.caller.emit) and call and call.is_open:
        loop.call_soon_threadsafe(emit, CallProgress(call_id, str(message)))
