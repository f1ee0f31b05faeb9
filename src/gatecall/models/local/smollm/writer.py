"""Has the model write one call: first the name, then arguments under that tool's own grammar.

One grammar for all tools would let a single schema that the engine cannot compile free them all.
"""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from gatecall.models.local.smollm import wording
from gatecall.models.local.smollm.draft import Draft, Piece, json_grammar
from gatecall.models.local.smollm.grounding import Basis, Evidence
from gatecall.models.local.smollm.prompts import CLOSE
from gatecall.state.values import ToolCall, ToolSpec

NAME = '{"name": "'
_SURE_OF_NAME = 0.5
# With no value to give, the model may write zeros until the reply is full, which takes minutes.
_ENDLESS = "." + "0" * 24


class Proposal(NamedTuple):
    """A call that the model wants.

    Attributes:
        written: The list of calls up to and including this one.
        weakest: The argument with the worst `basis`.
    """

    tool: ToolSpec
    call: ToolCall
    written: str = ""
    basis: Basis = Basis.QUOTED
    weakest: str = ""


class CutOff(Exception):
    """The reply reached its token limit inside this call."""

    def __init__(self, call: ToolCall) -> None:
        self.call = call


class Writer:
    def __init__(self, draft: Draft, evidence: Evidence, question: str) -> None:
        self._draft = draft
        self._evidence = evidence
        self._question = question
        self._asked = wording.topics(question)

    async def choose(self, start: str, tools: Sequence[ToolSpec]) -> ToolSpec:
        """Follow the likeliest tokens until one name is left.

        An unsure model takes the first tool listed, so then the question's words decide.
        """
        left, spelt, chance = list(tools), "", 1.0
        while len(left) > 1 or (len(tools) > 1 and self._is_unnamed(left[0], spelt)):
            for word, likelihood in (await self._draft.next_words(start + NAME + spelt)).items():
                if word and (fitting := [t for t in left if _starts(t, spelt + word)]):
                    left, spelt, chance = fitting, spelt + word, chance * likelihood
                    break
            else:
                chance = 0
                break
        if chance >= _SURE_OF_NAME:
            return left[0]
        return max([left[0], *tools], key=lambda tool: wording.fit(tool, self._question))

    def _is_unnamed(self, tool: ToolSpec, spelt: str) -> bool:
        """If the question has no word of this name, the model may mean to end it otherwise."""
        name = wording.topics(tool.name)
        return len(spelt) < len(tool.name) and bool(name) and name.isdisjoint(self._asked)

    async def urge(self, written: str) -> float:
        """How likely the model is to add a call to this list."""
        return await self._draft.chance(f"{written}, {NAME}", written + CLOSE)

    async def requote(self, start: str, proposal: Proposal) -> Proposal:
        """The call again, with results in place of a stand-in such as "2 * price_of_tea"."""
        tool, name = proposal.tool, proposal.weakest
        properties = tool.schema.get("properties", {})
        if name not in properties or not isinstance(proposal.call.arguments[name], str):
            return proposal
        quoting = properties | {name: {"type": "string", "pattern": self._evidence.pattern()}}
        narrowed = replace(tool, schema=tool.schema | {"properties": quoting})
        return await self.propose(start, narrowed)

    async def propose(self, start: str, tool: ToolSpec) -> Proposal:
        start += f'{NAME}{tool.name}", "arguments":'
        # The engine ignores a grammar that it cannot compile, which shows only in the output.
        for schema in (_tightened(tool.schema, self._question), {"type": "object"}):
            grammar = json_grammar(schema, '" "', '("}," | "}]")')
            piece = await self._draft.write(start, grammar=grammar, stop=["\n", _ENDLESS])
            try:
                arguments, end = json.JSONDecoder().raw_decode(piece.text, 1)
            except ValueError:
                arguments, end = None, len(piece.text)
            if isinstance(arguments, dict):
                written = start + piece.text[:end] + "}"
                return self._judged(tool, arguments, piece, written)
            if piece.stopped_at == _ENDLESS:
                return Proposal(tool, ToolCall(tool.name, "{}"), start + " {}}", Basis.INVENTED)
            if piece.cut_off:
                break
        raise CutOff(ToolCall(tool.name, piece.text.lstrip()))

    def _judged(
        self, tool: ToolSpec, arguments: dict[str, Any], piece: Piece, written: str
    ) -> Proposal:
        bases = self._evidence.judge(tool, arguments, piece)
        for name in set(bases) - set(tool.schema.get("required", ())):
            if bases[name] is Basis.INVENTED:  # The tool's own default beats a guess.
                del bases[name], arguments[name]
        weakest = min(bases, key=bases.__getitem__, default="")
        call = ToolCall(tool.name, json.dumps(arguments, ensure_ascii=False))
        return Proposal(tool, call, written, bases.get(weakest, Basis.QUOTED), weakest)


def _starts(tool: ToolSpec, text: str) -> bool:
    return f'{tool.name}", '.startswith(text)


def _tightened(schema: dict[str, Any], question: str) -> dict[str, Any]:
    if named := wording.mentioned(schema, question):
        schema = schema | {"required": sorted({*schema.get("required", ()), *named})}
    # Left open to other keys than those listed, the model fills a call with its own.
    closing = {"additionalProperties": False} if "properties" in schema else {}
    return {"type": "object"} | closing | schema
