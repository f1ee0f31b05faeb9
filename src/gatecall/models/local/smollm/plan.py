"""The calls of one reply: the first, and those after it that do not depend on its result."""

import logging
from collections.abc import Sequence

from gatecall.models.local.smollm import wording
from gatecall.models.local.smollm.grounding import Basis
from gatecall.models.local.smollm.turns import Turn
from gatecall.models.local.smollm.writer import Proposal, Writer
from gatecall.state.values import ToolCall, ToolSpec

# Below this it is not asked again after the results, which would mean reading them twice.
_SETTLED = 0.003
_MAX_CALLS = 16

_log = logging.getLogger(__name__)


class Plan:
    """With no calls it is time to answer, or to ask for the `missing` argument.

    Attributes:
        postponed: The tools to call once these results are in.
        settled: Whether the model is sure that it needs no further call.
    """

    def __init__(self, writer: Writer, tools: dict[str, ToolSpec], turn: Turn) -> None:
        self.calls: list[ToolCall] = []
        self.postponed: list[str] = []
        self.settled = self.cut_off = False
        self.missing = ""
        self._writer = writer
        self._tools = tools
        self._turn = turn

    async def take(self, first: Proposal, tools: Sequence[ToolSpec]) -> None:
        """Make this call, and those that the model lists after it as far as they stand alone."""
        last = first
        self.calls.append(first.call)
        for _ in range(_MAX_CALLS - 1):
            if not (proposal := await self._following(last, tools)):
                return
            last, tool = proposal, proposal.tool
            if self.postponed or self._may_depend(proposal, first):
                if tool.name in self.postponed:
                    return
                self.postponed.append(tool.name)
            else:
                self.calls.append(proposal.call)

    async def _following(self, last: Proposal, tools: Sequence[ToolSpec]) -> Proposal | None:
        """The model's next call. If it stops or repeats itself, one that it overlooked."""
        start, urge = last.written + ", ", await self._writer.urge(last.written)
        others = self._overlooked(tools)
        if urge >= 0.5:
            tool = await self._writer.choose(start, tools)
            if tool.name not in self._tools:
                return None
            proposal = await self._writer.propose(start, tool)
            _log.debug("then %s %s", proposal.call, proposal.basis.name)
            if self.is_new(proposal):
                return proposal
            others = [other for other in self._lookups(tools) if other is not tool]
        if others:
            proposal = await self._writer.propose(start, await self._writer.choose(start, others))
            _log.debug("else %s %s", proposal.call, proposal.basis.name)
            if self.is_new(proposal) and proposal.basis is Basis.QUOTED:
                return proposal
        self.settled = urge < _SETTLED
        return None

    def _overlooked(self, tools: Sequence[ToolSpec]) -> list[ToolSpec]:
        """Unused lookups whose whole name is in the question, and is not about a used tool."""
        used = {call.name for call in self.calls} | set(self.postponed)
        used |= {result.call.name for result in self._turn.results}
        subjects = (wording.subject(tool) for name, tool in self._tools.items() if name in used)
        asked, covered = wording.topics(self._turn.question), set[str]().union(*subjects)
        return [
            t
            for t in self._lookups(tools)
            if (name := wording.topics(t.name)) - covered and name <= asked
        ]

    def _lookups(self, tools: Sequence[ToolSpec]) -> list[ToolSpec]:
        return [tool for tool in tools if tool.name in self._tools and wording.only_looks(tool)]

    def _may_depend(self, proposal: Proposal, first: Proposal) -> bool:
        """Whether it guesses, or passes an earlier call's input where its output may belong."""
        question = self._turn.question
        follows_up = wording.builds_on_a_result(question)
        # What the model also composed for the first call, such as a date, is no guess at a result.
        as_before = (proposal.weakest, proposal.basis) == (first.weakest, first.basis)
        return (proposal.basis < Basis.INFERRED and not as_before) or any(
            value == earlier
            and question.count(str(value)) == 1
            and (follows_up or (isinstance(value, str) and _differ(name, key)))
            for call in self.calls
            if follows_up or call.name != proposal.call.name
            for key, earlier in call.arguments.items()
            for name, value in proposal.call.arguments.items()
        )

    def is_new(self, proposal: Proposal) -> bool:
        made = [ToolCall(r.call.name, r.call.arguments) for r in self._turn.results]
        return not any(
            call.name == proposal.call.name and call.arguments == proposal.call.arguments
            for call in made + self.calls
        )


def _differ(name: str, other: str) -> bool:
    """Two parameters' names. "company" means what "company_name" does."""
    return set(wording.words(name)) - {"name"} != set(wording.words(other)) - {"name"}
