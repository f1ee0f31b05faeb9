"""Has the model write one call: first the name, then arguments under that tool's own grammar.

One grammar for all tools would let a single schema that the engine cannot compile free them all.
"""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from gatecall.models.local.smollm.draft import Draft, Piece, choice_grammar, json_grammar
from gatecall.models.local.smollm.grounding import Basis, Evidence
from gatecall.models.local.smollm.prompts import CLOSE
from gatecall.models.local.smollm.wording import mentioned
from gatecall.state.values import ToolCall, ToolSpec

NAME = '{"name": "'
_NAME_TOKENS = 128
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

    async def choose(self, start: str, tools: Sequence[ToolSpec]) -> ToolSpec:
        if len(tools) == 1:
            return tools[0]
        options = [f'{tool.name}",' for tool in tools]
        grammar = choice_grammar(options)
        piece = await self._draft.write(start + NAME, grammar=grammar, limit=_NAME_TOKENS)
        # Only the end of the context can leave a name unfinished, and its arguments then say so.
        return next(t for t, o in zip(tools, options, strict=True) if o.startswith(piece.text))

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


def _tightened(schema: dict[str, Any], question: str) -> dict[str, Any]:
    if named := mentioned(schema, question):
        schema = schema | {"required": sorted({*schema.get("required", ()), *named})}
    # Left open to other keys than those listed, the model fills a call with its own.
    closing = {"additionalProperties": False} if "properties" in schema else {}
    return {"type": "object"} | closing | schema
