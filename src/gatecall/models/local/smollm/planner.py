"""Decides which calls a reply makes. The model proposes them; this holds it to four rules.

No call is made twice for one question. No call is made with an invented argument: a lookup that
may supply it goes first, or else the user is asked. A call that may depend on an earlier one is
postponed, and written afresh once that result is in. No action is taken that nothing in the
conversation points to.
"""

import json
import logging
from collections.abc import Sequence

from gatecall.models.local.smollm import wording
from gatecall.models.local.smollm.draft import Draft
from gatecall.models.local.smollm.grounding import Basis, Evidence
from gatecall.models.local.smollm.plan import Plan
from gatecall.models.local.smollm.prompts import CHAT, OPEN, WAYS_OUT, for_fit, for_topic, written
from gatecall.models.local.smollm.turns import Turn
from gatecall.models.local.smollm.writer import NAME, CutOff, Proposal, Writer
from gatecall.state.values import ToolSpec

# The model never trained on going on after a result, so even a slight urge to is telling.
_GO_ON = 0.03
_WAY_OUT = 0.2
# It was trained to call, so a chance of declining as small as these is a real doubt.
_DOUBT = 0.006
_DOUBT_OF_RELATED = 0.03
_MOST_DOUBT = 0.05
_FITS = 0.36
_CLEAR_TOPIC = 0.3
_SIDE_TOPIC = 0.05
_MAX_LOOKUPS = 2
_MAX_FAILURES = 3

_log = logging.getLogger(__name__)


class Planner:
    def __init__(
        self, draft: Draft, tools: Sequence[ToolSpec], turns: list[Turn], instructions: str
    ) -> None:
        said = "\n".join([instructions, *(f"{turn.question}\n{turn.answer}" for turn in turns)])
        returned = "\n".join(result.text for turn in turns for result in turn.results)
        self._draft = draft
        self._evidence = Evidence(said, returned, tools)
        self._writer = Writer(draft, self._evidence, turns[-1].question)
        self._tools = {tool.name: tool for tool in tools}
        self._ways_out = [way for way in WAYS_OUT if way.name not in self._tools]
        self._turn = turns[-1]
        self._is_first_turn = len(turns) == 1
        self._doubt = 0.0  # The model's chance of declining, where that calls for a second opinion.
        self._plan = Plan(self._writer, self._tools, self._turn)
        # The reply opens with the calls that worked, so the model carries on from them.
        self._done = OPEN + written(r for r in self._turn.results if not r.is_error)
        self._start = self._done if self._done == OPEN else self._done + ", "

    async def plan(self, forced: Sequence[ToolSpec]) -> Plan:
        try:
            if forced:
                tool = await self._writer.choose(self._start, forced)
                await self._plan.take(await self._writer.propose(self._start, tool), forced)
            elif self._turn.results:
                await self._go_on()
            else:
                await self._begin()
        except CutOff as cut:
            self._plan.calls.append(cut.call)
            self._plan.cut_off = True
        return self._plan

    async def _begin(self) -> None:
        openings = await self._draft.next_words()
        if next(iter(openings), "") != OPEN[0]:
            return
        tool = await self._writer.choose(OPEN, list(self._tools.values()))
        leans = {
            way: await self._draft.chance(f'{OPEN}{NAME}{way}"', f'{OPEN}{NAME}{tool.name}"')
            for way in (way.name for way in self._ways_out)
        }
        lean = max(leans.values(), default=0)
        related = wording.subject(tool) & wording.topics(self._turn.question)
        _log.debug("lean %s %s", tool.name, leans)
        if lean < (0.5 if related else _WAY_OUT):
            doubt = 1 - openings[OPEN[0]]
            if self._is_first_turn and doubt > (_DOUBT_OF_RELATED if related else _DOUBT):
                self._doubt = doubt
            await self._pursue(tool, list(self._tools.values()))
            if self._plan.missing or not self._doubt:
                return
        elif lean < (0.99 if related else 0.9) and wording.only_looks(tool):
            await self._take_if_quoted(tool, needs_arguments=not related)
        if not self._plan.calls and leans.get(CHAT.name, 0) < 0.5:
            await self._look_up_topic()

    async def _is_misfit(self, proposal: Proposal) -> bool:
        """Asks about the question and the tool alone, which is no good if a number ties them."""
        question = self._turn.question
        quoted = wording.numbers(question) & wording.numbers(proposal.call.raw_arguments)
        if not self._doubt or quoted:
            return False
        likely = await self._draft.aside(for_fit(question, proposal.tool))
        yes, no = likely.get("Yes", 0), likely.get("No", 0)
        _log.debug("fit %s %.2f %.2f", proposal.tool.name, yes, no)
        return yes < (_FITS + min(self._doubt, _MOST_DOUBT)) * (yes + no)

    async def _look_up_topic(self) -> None:
        """The model matches tools by their words, so it misses those that a question implies."""
        likely = await self._draft.aside(for_topic(self._turn.question))
        if max(likely.values(), default=0) < _CLEAR_TOPIC:
            return
        about = wording.topics(" ".join(word for word, p in likely.items() if p >= _SIDE_TOPIC))
        about -= wording.topics(self._turn.question)
        lookups = [tool for tool in self._tools.values() if wording.only_looks(tool)]
        if fitting := [tool for tool in lookups if wording.subject(tool) & about]:
            tool = await self._writer.choose(OPEN, fitting)
            await self._take_if_quoted(tool, needs_arguments=True)

    async def _take_if_quoted(self, tool: ToolSpec, *, needs_arguments: bool) -> None:
        proposal = await self._writer.propose(OPEN, tool)
        if proposal.basis is Basis.QUOTED and (proposal.call.arguments or not needs_arguments):
            await self._plan.take(proposal, list(self._tools.values()))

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
            if proposal.basis > Basis.DOUBTFUL and self._plan.is_new(proposal):
                await self._plan.take(proposal, [tool])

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
        if self._done == OPEN or self._turn.settled:
            return None
        urge = await self._writer.urge(self._done)
        _log.debug("urge %.3f", urge)
        if urge < _GO_ON:
            return None
        tool = await self._writer.choose(self._start, [*self._tools.values(), *self._ways_out])
        return tool if tool.name in self._tools and (urge > 0.5 or self._may_try(tool)) else None

    async def _pursue(self, tool: ToolSpec, rivals: Sequence[ToolSpec] = ()) -> None:
        """Call the tool, or first a lookup that may supply what its call lacks.

        If nothing points to that call, the likeliest of the `rivals` gets one try instead.
        """
        proposal = await self._writer.propose(self._start, tool)
        _log.debug("pursue %s %s", proposal.call, proposal.basis.name)
        if self._is_unprompted(proposal) or await self._is_misfit(proposal):
            if rest := [t for t in rivals if t is not tool]:
                await self._pursue(await self._writer.choose(self._start, rest))
            return
        stuck = not self._plan.is_new(proposal) and any(
            r.is_error and r.call.name == tool.name for r in self._turn.latest
        )
        if stuck or proposal.basis <= Basis.DOUBTFUL:
            if lookup := await self._find_lookup(proposal, related_only=stuck):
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
        elif self._plan.is_new(proposal):
            await self._plan.take(proposal, [*self._tools.values(), *self._ways_out])

    async def _find_lookup(self, lacking: Proposal, *, related_only: bool) -> Proposal | None:
        goal = lacking.tool
        wanted = wording.topics(
            f"{self._turn.question} {json.dumps(list(goal.schema.get('properties', ())))}"
        )
        wanted |= wording.subject(goal)
        others = [t for t in self._tools.values() if t is not goal and self._may_try(t)]
        for _ in range(min(_MAX_LOOKUPS, len(others))):
            likely = [t for t in others if wording.subject(t) & wording.topics(lacking.weakest)]
            tool = await self._writer.choose(self._start, likely or others)
            proposal = await self._writer.propose(self._start, tool)
            _log.debug("lookup %s %s", proposal.call, proposal.basis.name)
            related = bool(wording.subject(tool) & wanted)
            quotes = proposal.basis is Basis.QUOTED and proposal.call.arguments and not related_only
            if (
                self._plan.is_new(proposal)
                and proposal.basis >= Basis.INFERRED
                and (related or quotes)
            ):
                return proposal
            others.remove(tool)
        return None

    def _is_unprompted(self, proposal: Proposal) -> bool:
        """Whether it is an action that nothing in the conversation calls for."""
        tool = proposal.tool
        if self._is_first_turn and wording.answers_with_an_action(tool, self._turn.question):
            return True
        if wording.only_looks(tool) or proposal.basis is Basis.QUOTED:
            return False
        return not self._evidence.touches(tool, proposal.call.arguments)

    def _may_try(self, tool: ToolSpec) -> bool:
        """A call that the model did not itself put first must be harmless or asked for."""
        return wording.only_looks(tool) or wording.is_asked_for(tool, self._turn.question)
