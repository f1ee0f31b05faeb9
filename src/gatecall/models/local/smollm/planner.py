"""Decides which calls a reply makes. The model proposes them; this holds it to three rules.

No call is made twice for one question. No call is made with an invented argument: a lookup that
may supply it goes first, or else the user is asked. A call that may depend on an earlier one is
postponed, and written afresh once that result is in.
"""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field

from gatecall.models.local.smollm import wording
from gatecall.models.local.smollm.draft import Draft
from gatecall.models.local.smollm.grounding import Basis, Evidence
from gatecall.models.local.smollm.prompts import OPEN, WAYS_OUT, written
from gatecall.models.local.smollm.turns import Turn
from gatecall.models.local.smollm.writer import NAME, CutOff, Proposal, Writer
from gatecall.state.values import ToolCall, ToolSpec

# The model never trained on going on after a result, so even a slight urge to is telling.
_GO_ON = 0.03
_WAY_OUT = 0.2
_MAX_LOOKUPS = 2
_MAX_FAILURES = 3
_MAX_CALLS = 16

_log = logging.getLogger(__name__)


@dataclass
class Plan:
    """With no calls it is time to answer, or to ask for the `missing` argument."""

    calls: list[ToolCall] = field(default_factory=list)
    postponed: list[str] = field(default_factory=list)
    missing: str = ""
    cut_off: bool = False


class Planner:
    def __init__(
        self, draft: Draft, tools: Sequence[ToolSpec], turns: list[Turn], instructions: str
    ) -> None:
        said = "\n".join([instructions, *(f"{turn.question}\n{turn.answer}" for turn in turns)])
        returned = "\n".join(result.text for turn in turns for result in turn.results)
        self._draft = draft
        self._writer = Writer(draft, Evidence(said, returned, tools))
        self._tools = {tool.name: tool for tool in tools}
        self._ways_out = [way for way in WAYS_OUT if way.name not in self._tools]
        self._turn = turns[-1]
        self._plan = Plan()
        # The reply opens with the calls that worked, so the model carries on from them.
        self._done = OPEN + written(r for r in self._turn.results if not r.is_error)
        self._start = self._done if self._done == OPEN else self._done + ", "

    async def plan(self, forced: Sequence[ToolSpec]) -> Plan:
        try:
            if forced:
                tool = await self._writer.choose(self._start, forced)
                await self._take(await self._writer.propose(self._start, tool), forced)
            elif self._turn.results:
                await self._go_on()
            else:
                await self._begin()
        except CutOff as cut:
            self._plan.calls.append(cut.call)
            self._plan.cut_off = True
        return self._plan

    async def _begin(self) -> None:
        if (await self._draft.write(limit=1)).text != OPEN[0]:
            return
        tool = await self._writer.choose(OPEN, list(self._tools.values()))
        call = OPEN + NAME
        leans = [
            await self._draft.chance(f'{call}{w.name}"', f'{call}{tool.name}"')
            for w in self._ways_out
        ]
        lean = max(leans, default=0)
        related = wording.subject(tool) & wording.topics(self._turn.question)
        _log.debug("lean %s %s %s", tool.name, leans, related)
        if lean < (0.5 if related else _WAY_OUT):
            await self._pursue(tool)
        elif lean < (0.99 if related else 0.9) and wording.only_looks(tool):
            proposal = await self._writer.propose(OPEN, tool)
            if proposal.basis is Basis.QUOTED and (related or proposal.call.arguments):
                await self._take(proposal, list(self._tools.values()))

    async def _go_on(self) -> None:
        turn = self._turn
        failed = [result.call.name for result in turn.latest if result.is_error]
        if failed and sum(result.is_error for result in turn.results) >= _MAX_FAILURES:
            return
        if waiting := [name for name in failed[:1] + turn.postponed if name in self._tools]:
            for at, name in enumerate(waiting):
                await self._pursue(self._tools[name])
                if self._plan.calls:
                    self._plan.postponed += waiting[at + 1 :]
                if self._plan.calls or failed:
                    return
        if tool := await self._next_tool():
            proposal = await self._writer.propose(self._start, tool)
            _log.debug("next %s %s", proposal.call, proposal.basis.name)
            if proposal.basis > Basis.DOUBTFUL and self._is_new(proposal):
                await self._take(proposal, [tool])

    async def _next_tool(self) -> ToolSpec | None:
        """A tool that the question names and that has not been used, or one the model leans to."""
        used = {result.call.name for result in self._turn.results}
        keys = [key for result in self._turn.results for key in json.loads(result.call.arguments)]
        covered = wording.topics(" ".join([*used, *keys]))
        rest = " ".join(
            w for w in wording.words(self._turn.question) if wording.topics(w) - covered
        )
        named = [
            t for t in self._tools.values() if t.name not in used and wording.is_asked_for(t, rest)
        ]
        if named:
            return await self._writer.choose(self._start, named)
        if self._done == OPEN:
            return None
        urge = await self._writer.urge(self._done)
        _log.debug("urge %.3f", urge)
        if urge < _GO_ON:
            return None
        tool = await self._writer.choose(self._start, [*self._tools.values(), *self._ways_out])
        return tool if tool.name in self._tools and (urge > 0.5 or self._may_try(tool)) else None

    async def _pursue(self, tool: ToolSpec) -> None:
        """Call the tool, or first a lookup that may supply what its call lacks."""
        proposal = await self._writer.propose(self._start, tool)
        _log.debug("pursue %s %s", proposal.call, proposal.basis.name)
        is_new = self._is_new(proposal)
        stuck = not is_new and any(
            r.is_error and r.call.name == tool.name for r in self._turn.latest
        )
        if stuck or proposal.basis <= Basis.DOUBTFUL:
            if lookup := await self._find_lookup(tool, related_only=stuck):
                self._plan.calls.append(lookup.call)
                self._plan.postponed.append(tool.name)
                return
            if proposal.basis is Basis.DOUBTFUL and self._done != OPEN:
                proposal = await self._writer.requote(self._start, proposal)
                _log.debug("requote %s", proposal.call)
        if proposal.basis is Basis.INVENTED:
            if (
                wording.subject(tool) & wording.topics(self._turn.question)
                and not self._turn.results
            ):
                self._plan.missing = " ".join(wording.words(proposal.weakest))
        elif self._is_new(proposal):
            await self._take(proposal, [*self._tools.values(), *self._ways_out])

    async def _find_lookup(self, goal: ToolSpec, *, related_only: bool) -> Proposal | None:
        wanted = wording.topics(
            f"{self._turn.question} {json.dumps(list(goal.schema.get('properties', ())))}"
        )
        wanted |= wording.subject(goal)
        others = [t for t in self._tools.values() if t is not goal and self._may_try(t)]
        for _ in range(min(_MAX_LOOKUPS, len(others))):
            tool = await self._writer.choose(self._start, others)
            proposal = await self._writer.propose(self._start, tool)
            _log.debug("lookup %s %s", proposal.call, proposal.basis.name)
            related = bool(wording.subject(tool) & wanted)
            quotes = proposal.basis is Basis.QUOTED and proposal.call.arguments and not related_only
            if self._is_new(proposal) and proposal.basis >= Basis.INFERRED and (related or quotes):
                return proposal
            others.remove(tool)
        return None

    async def _take(self, proposal: Proposal, tools: Sequence[ToolSpec]) -> None:
        """Make this call, and those that the model lists after it as far as they stand alone."""
        plan = self._plan
        plan.calls.append(proposal.call)
        for _ in range(_MAX_CALLS - 1):
            if await self._writer.urge(proposal.written) < 0.5:
                return
            start = proposal.written + ", "
            tool = await self._writer.choose(start, tools)
            if tool.name not in self._tools:
                return
            proposal = await self._writer.propose(start, tool)
            _log.debug("then %s %s", proposal.call, proposal.basis.name)
            if not self._is_new(proposal):
                return
            if plan.postponed or self._may_depend(proposal):
                if tool.name in plan.postponed:
                    return
                plan.postponed.append(tool.name)
            else:
                plan.calls.append(proposal.call)

    def _may_depend(self, proposal: Proposal) -> bool:
        """Whether it guesses, or passes an earlier call's input where its output may belong."""
        return proposal.basis < Basis.INFERRED or any(
            value == earlier and name not in call.arguments
            for call in self._plan.calls
            if call.name != proposal.call.name
            for earlier in call.arguments.values()
            for name, value in proposal.call.arguments.items()
        )

    def _may_try(self, tool: ToolSpec) -> bool:
        """A call that the model did not itself put first must be harmless or asked for."""
        return wording.only_looks(tool) or wording.is_asked_for(tool, self._turn.question)

    def _is_new(self, proposal: Proposal) -> bool:
        made = [ToolCall(r.call.name, r.call.arguments) for r in self._turn.results]
        return not any(
            call.name == proposal.call.name and call.arguments == proposal.call.arguments
            for call in made + self._plan.calls
        )
