"""Every state transition of a run. `State.apply` is the only writer, and takes constant time.

Invariants: only the last reply has open calls; a call is finished once; results join the
transcript together, in call order, before anything else does.
"""

from time import time

from gatecall.state import events
from gatecall.state.arguments import parse_arguments
from gatecall.state.call import Call
from gatecall.state.conversation import Conversation, SideEffect, Unknown
from gatecall.state.messages import ModelMessage, UserMessage
from gatecall.state.values import Budget, Reply, RunStatus

_ENDS_IDLE_TIME = (events.RunStarted, events.RunResumed, events.CallDecided)


class State:
    def __init__(self, conversation: Conversation) -> None:
        self.conversation = conversation
        self.run_id = ""
        self.status: RunStatus = "running"
        self.reason: str | None = None
        self.instructions = ""
        self.budget = Budget()
        self.dry_run = False
        self.has_context = False
        self.replies: list[Reply] = []
        self.calls: dict[str, Call] = {}
        self.round_calls: list[Call] = []  # The last reply's, until they join the transcript.
        self.answer: str | None = None  # The last reply's text, if it was a final one.
        self.corrections = 0  # Final answers sent back to be fixed.
        self.tokens = 0
        self.started_calls = 0
        self.stale_rounds = 0  # Rounds in a row in which nothing new happened.
        self._open_calls = 0
        self._seen: set[int] = set()
        self._round_is_new = False
        self._seconds = 0.0
        self._last_at = 0.0

    @property
    def has_open_calls(self) -> bool:
        return self._open_calls > 0

    def seconds(self) -> float:
        """Time spent running, which leaves out waiting for a person."""
        return self._seconds + (time() - self._last_at if self.status == "running" else 0)

    def continuation(self) -> Conversation:
        """A copy of the conversation for a later run. No call may be open."""
        conversation = self.conversation.copy()
        conversation.add_results(tuple(call.as_result() for call in self.round_calls))
        return conversation

    def apply(self, event: events.Event) -> None:
        if self.status == "running" and not isinstance(event, _ENDS_IDLE_TIME):
            self._seconds += max(0.0, event.at - self._last_at)
        self._last_at = event.at
        conversation = self.conversation
        match event:
            case events.RoundStarted():
                conversation.add_results(tuple([call.as_result() for call in self.round_calls]))
                self.round_calls = []
            case events.Replied():
                self._add_reply(event.reply)
            case events.CallStarted():
                self._start(self.calls[event.call_id], event)
            case events.CallFinished():
                self._finish(self.calls[event.call_id], event)
            case events.RunStarted():
                self.run_id, self.instructions = event.run_id, event.instructions
                self._take_settings(event)
                conversation.transcript.messages.append(UserMessage(event.prompt))
            case events.RunEnded():
                self.status, self.reason = event.status, event.reason
            case events.RunResumed():
                if self.status in ("stopped", "failed"):
                    self.stale_rounds = self.corrections = 0
                self.status, self.reason = "running", None
                self._take_settings(event)
            case events.CallWaiting():
                call = self.calls[event.call_id]
                call.reason, call.validated = event.reason, event.validated
                call.arguments = event.validated | call.parsed.values
            case events.CallDecided():
                self.calls[event.call_id].approved = event.approved
            case events.CallResolved():
                self._resolve(event)
            case events.ToolsAdded():
                conversation.added_tools += event.tools
            case events.ResultsShrunk():
                conversation.shrink(event.results)
            case events.ModelTold():
                conversation.notices += (event.text,)
                self.corrections += self.answer is not None
                self.answer = None

    def _take_settings(self, event: events.RunStarted | events.RunResumed) -> None:
        self.budget = event.budget
        self.dry_run |= event.dry_run
        self.has_context |= event.has_context

    def _add_reply(self, reply: Reply) -> None:
        self.replies.append(reply)
        self.tokens += reply.usage.input_tokens + reply.usage.output_tokens
        if reply.stop == "refused" or (reply.stop == "cut_off" and not reply.calls):
            return  # It stays out of the transcript, so a resumed run asks again.
        for asked in reply.calls:
            parsed = parse_arguments(asked.raw_arguments)
            echo = self.conversation.echo(asked, parsed.text)
            call_id = f"{self.run_id}-{len(self.calls) + 1}"
            handle = self.conversation.handles[echo.id]
            call = Call(call_id, asked.name, parsed.values, parsed, echo, handle)
            self.calls[call_id] = call
            self.round_calls.append(call)
        echoes = tuple([call.echo for call in self.round_calls])
        self.conversation.transcript.messages.append(ModelMessage(reply, echoes))
        self._open_calls, self._round_is_new = len(echoes), False
        if reply.stop == "complete" and not reply.calls:
            self.answer = reply.text

    def _start(self, call: Call, event: events.CallStarted) -> None:
        call.status, call.effect = "running", event.effect
        call.validated, call.idempotency_key = event.validated, event.idempotency_key
        self.started_calls += 1
        conversation = self.conversation
        # From the start, because an error message can carry an attacker's text as well.
        conversation.read_untrusted |= event.untrusted
        if event.effect != "read":
            effect = SideEffect(call.name, event.validated)
            conversation.repeats = conversation.repeats * (effect == conversation.last_effect) + 1
            conversation.last_effect = effect

    def _finish(self, call: Call, event: events.CallFinished) -> None:
        call.status, call.result, call.error = event.status, event.result, event.error
        call.images = event.images
        full_result = event.full_result or event.result
        self.conversation.full_results[call.handle] = full_result
        if event.status == "unknown":
            effect = SideEffect(call.name, call.validated or {})
            self.conversation.unknown[call.id] = Unknown(effect, call.idempotency_key or call.id)

        seen = hash((call.name, _identity(call.parsed.values), full_result, event.images))
        self._round_is_new |= seen not in self._seen
        self._seen.add(seen)
        self._open_calls -= 1
        if not self._open_calls:
            self.stale_rounds = 0 if self._round_is_new else self.stale_rounds + 1

    def _resolve(self, event: events.CallResolved) -> None:
        name = self.conversation.unknown.pop(event.call_id).effect.name
        call = self.calls.get(event.call_id)  # None if it belongs to an earlier run.
        if call:
            call.status, call.result = "ok" if event.happened else "denied", event.result
        if call not in self.round_calls:  # The model was told that the outcome was unknown.
            outcome = "it took effect" if event.happened else "it did not take effect"
            self.conversation.notices += (
                f"A person checked the earlier {name} call whose outcome was unknown: "
                f"{outcome}. {event.result}",
            )


def _identity(value: object) -> object:
    """Equal for arguments that differ only in the order of their keys."""
    if isinstance(value, dict):
        return frozenset([(key, _identity(item)) for key, item in value.items()])
    # As text, because -1 and -2 hash alike.
    return tuple(map(_identity, value)) if isinstance(value, list) else repr(value)
