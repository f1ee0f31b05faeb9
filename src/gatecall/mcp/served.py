"""A client's calls, through the gate. Each is a run, and all of them share the gate's memory.

So a call that waits for a person holds up no other, and leaves its run's lock free for
`gatecall approve`. The same call made again resumes that run: an approval is for those arguments
alone, and is spent under the run's lock.
"""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import suppress
from time import time
from typing import Any, NamedTuple

import msgspec

from gatecall.gate.large import MAX_RESULT_CHARACTERS
from gatecall.gate.pipeline import Pipeline
from gatecall.gate.rules import Rules
from gatecall.journal.journal import Journal
from gatecall.journal.recorder import Caller, Recorder, holding
from gatecall.mcp.turns import Turns
from gatecall.state import closing, events
from gatecall.state.call import Call
from gatecall.state.conversation import Conversation
from gatecall.state.errors import JournalError, RunBusy
from gatecall.state.run import Run, new_run_id, person
from gatecall.state.text import as_text, encodable
from gatecall.state.values import Budget, Reply, ToolCall, Usage

logger = logging.getLogger("gatecall")

HOLD_HOURS = 24

_KEPT_LONG_RESULTS = 100
_UNLIMITED = Budget(rounds=None)
_AFTER_UNKNOWN = "The outcome of a call just before it is unknown. Ask again if it is still right."
_OPEN = ("running", "waiting")


class Request(NamedTuple):
    """`decisions` are what the client's user said, by the id of the call they were asked about."""

    name: str
    arguments: dict[str, Any]
    client: str
    decisions: Mapping[str, bool]


class Served:
    """
    Args:
        identity: The same for each start of this server, which takes up what the last one left.
    """

    def __init__(self, rules: Rules, journal: Journal, identity: str, *, dry_run: bool) -> None:
        self.rules = rules
        self._journal, self._identity, self._dry_run = journal, identity, dry_run
        self._shared = Conversation()
        self._turns = Turns()
        self._held: dict[bytes, Run[Any]] = {}
        self._doubted: set[Run[Any]] = set()
        self._working: set[asyncio.Task[Run[Any]]] = set()

    async def __aenter__(self) -> None:
        """A restart loses no approval, and no doubt about a call that may have happened."""
        tag = f"@{self._identity}"
        left = {
            *self._journal.listings(search=tag, pending=True),
            *self._journal.listings(search=tag, status="waiting"),
        }
        for listing in sorted(left, key=lambda listing: listing.started):
            if listing.model.endswith(tag) and not self._journal.is_held(listing.id):
                await self._recall(self._journal.load(listing.id))

    async def __aexit__(self, *_: object) -> None:
        for task in self._working:
            task.cancel()
        await asyncio.gather(*self._working, return_exceptions=True)

    async def call(self, request: Request, caller: Caller) -> Run[Any]:
        """The call's run, in which it has its result or waits for a person.

        Raises:
            JournalError, RunBusy: The call was not run.
        """
        # The SDK cancels a handler again at every await, which would leave the run unsaved.
        task = asyncio.create_task(self._call(request, caller))
        self._working.add(task)
        task.add_done_callback(self._working.remove)
        try:
            return await asyncio.shield(task)
        finally:
            task.cancel()

    async def _call(self, request: Request, caller: Caller) -> Run[Any]:
        key, tool = _key(request.name, request.arguments), self.rules.tools.get(request.name)
        has_effect = bool(tool and tool.effect != "read")
        alone, doubts = has_effect or key in self._held, set(self._shared.memory.unknown)
        async with self._turns.take(alone=alone):
            if alone:
                await self._hear_decisions(key)
            run = (self._held.get(key) if alone else None) or self._new_run()
            new_id = "" if run.events else new_run_id()
            try:
                async with holding(run, new_id):
                    recorder = Recorder(run, caller)
                    if new_id:
                        self._begin(recorder, new_id, request)
                        # As in one reply: it may rest on that call, which may still be running.
                        if has_effect and self._shared.memory.unknown.keys() - doubts:
                            recorder.record_all(closing.skipping(run.state, _AFTER_UNKNOWN))
                    if new_id or self._resume(recorder, request):
                        await self._settle(recorder)
            except JournalError as error:
                logger.warning("%s", error)
                # Whoever hears that a call failed will make it again.
                if not (run.calls and run.calls[0].status in ("ok", "error", "unknown")):
                    raise
            finally:
                self._file(run)
            return self._held.get(key, run) if run.calls[0].is_open else run

    def _new_run(self) -> Run[Any]:
        conversation = Conversation(self._shared.memory)
        conversation.handles = self._shared.handles
        conversation.full_results = self._shared.full_results
        run: Run[Any] = Run(conversation=conversation)
        run.journal = self._journal
        return run

    def _begin(self, recorder: Recorder, run_id: str, request: Request) -> None:
        asked = ToolCall(encodable(request.name), as_text(request.arguments))
        tool = self.rules.tools.get(asked.name)
        started = events.RunStarted(
            run_id,
            f"{asked.name} {asked.raw_arguments}"[:500],
            _UNLIMITED,
            (tool.spec,) if tool else (),
            model=f"mcp:{request.client}@{self._identity}",
            dry_run=self._dry_run,
            has_policy=bool(self.rules.policies),
            launch={"serve": self._identity},
        )
        reply = Reply(calls=(asked,), usage=Usage(usd=0.0))
        recorder.record_all((started, events.RoundStarted(1), events.Replied(reply)))
        if not all(request.decisions.values()):  # A no stands, although its question has lapsed.
            _decide(recorder, recorder.run.calls[0], False, request.client)

    def _resume(self, recorder: Recorder, request: Request) -> bool:
        """Whether a held run can go on."""
        run = recorder.run
        if run.status not in _OPEN:
            return False
        for call_id, approved in request.decisions.items():
            call = run.find(call_id)
            # A no also takes back an approval that was given elsewhere meanwhile.
            if call and (call in questions(run) if approved else call.is_open):
                _decide(recorder, call, approved, request.client)
        if closing.undecided(run.state):
            return False
        recorder.record(events.RunResumed(_UNLIMITED))
        return True

    async def _settle(self, recorder: Recorder) -> None:
        state = recorder.state
        try:
            await Pipeline(self.rules, recorder, None).settle()
        except BaseException as error:
            if isinstance(error, Exception):
                reason = f"The run failed with {type(error).__name__}."
                recorder.record_all(closing.ending(state, "failed", reason))
            else:
                reason = "The client cancelled the call, or the server was stopped."
                recorder.record_all(closing.ending(state, "cancelled", reason))
            raise
        recorder.record(closing.waiting(state) if state.has_open_calls else events.RunEnded("done"))

    def _file(self, run: Run[Any]) -> None:
        """Keep what a later call may need of the run, and no more."""
        if not run.calls:
            return
        call, results = run.calls[0], self._shared.full_results
        key = _key(call.name, call.parsed.values)
        # A run that the journal has lost track of can no longer be decided on.
        is_saved = run.saved == len(run.events)
        if run.status in _OPEN and is_saved:
            self._held.setdefault(key, run)
        elif self._held.get(key) is run:
            del self._held[key]
        if is_saved and any(map(run.find, self._shared.memory.unknown)):
            self._doubted.add(run)
        else:
            self._doubted.discard(run)
        if len(results.get(call.handle, "")) <= MAX_RESULT_CHARACTERS:
            results.pop(call.handle, None)
        elif len(results) > _KEPT_LONG_RESULTS:
            del results[next(iter(results))]

    async def _recall(self, stored: Run[Any]) -> None:
        memory = self._shared.memory
        was_tainted = memory.read_untrusted
        run = self._new_run()
        run.record_all(stored.events[: stored.saved])
        run.saved = stored.saved
        if not run.state.delegates:  # Only an agent goes on from what was read back then.
            memory.read_untrusted = was_tainted
        await self._catch_up(run)

    async def _hear_decisions(self, key: bytes) -> None:
        """People record them from other processes. No other call may be running meanwhile."""
        for run in {*self._doubted, self._held.get(key)}:
            if run:
                await self._catch_up(run)

    async def _catch_up(self, run: Run[Any]) -> None:
        with suppress(RunBusy):
            async with holding(run):
                is_old = time() - run.start.at > HOLD_HOURS * 3600
                in_doubt = any(call.status == "unknown" for call in run.pending)
                if is_old and run.status in _OPEN and not in_doubt:
                    reason = f"It was held for more than {HOLD_HOURS} hours."
                    run.record_all(closing.ending(run.state, "cancelled", reason))
        self._file(run)


def questions(run: Run[Any]) -> list[Call]:
    """What a yes or no can settle. An unknown call needs someone to find out what happened."""
    return [call for call in closing.undecided(run.state) if call.status != "unknown"]


def _decide(recorder: Recorder, call: Call, approved: bool, client: str) -> None:
    owner = recorder.state.owner(call.id)
    decided = events.CallDecided(call.id, approved, by=f"{person()}, in {client}")
    recorder.record_all([closing.addressed(owner, decided)])
    if not approved:
        text = closing.denial("The person declined.")
        recorder.record_all(closing.not_run(owner, call, "denied", text))


def _key(name: str, arguments: dict[str, Any]) -> bytes:
    return msgspec.json.encode([encodable(name), arguments], order="sorted")
