"""Tells an argument that the model took from the conversation from one that it made up.

A value that is not in the text may still be right, as "EUR" is for "euros". The model gives
itself away: it is sure of every token of those, and unsure when it invents.
"""

import json
import re
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import Any

from gatecall.models.local.smollm.draft import Piece
from gatecall.models.local.smollm.wording import only_looks, subject, topics, words
from gatecall.state.values import ToolSpec

_SURE = 0.7
_NUMBER = r"\d+(?:\.\d+)?"
_ATOM = re.compile(rf"{_NUMBER}|[^\W\d_]+(?:_[^\W\d_]+)*")
_IDENTIFIER = re.compile(r"u?u?ids?|isbn|sku|iban|email|phone|token")
_PROSE = re.compile(
    r"subject|body|text|message|content|title|notes?|query|question|description|summary|comment"
    r"|reason|prompt|sql|script|command|pattern|task|keywords?"
)
_NUMBERS = "zero one two three four five six seven eight nine ten eleven twelve"


class Basis(IntEnum):
    """Where a value came from, from worst to best."""

    INVENTED = 0
    DOUBTFUL = 1
    COMPOSED = 2
    INFERRED = 3
    QUOTED = 4


class Evidence:
    """What the user and the tools have said."""

    def __init__(self, said: str, returned: str, tools: Sequence[ToolSpec]) -> None:
        self._findable = topics(" ".join(tool.name for tool in tools if only_looks(tool)))
        self._findable -= topics(returned)
        self._quotable = {*_ATOM.findall(returned), *re.findall(_NUMBER, said)}
        self._returned = returned.lower()
        self._text = f"{said}\n{returned}".lower()
        self._atoms = {*_atoms(self._text), *_atoms(re.sub(r"(?<=\d),(?=\d{3})", "", self._text))}
        self._atoms |= {str(n) for n, word in enumerate(_NUMBERS.split()) if word in self._atoms}
        if "%" in self._text or "percent" in self._atoms:
            rates = (float(atom) / 100 for atom in self._atoms if atom.isdecimal())
            self._atoms |= {"100", "1", *(f"{base + r:g}" for r in rates for base in (0, 1))}

    def judge(self, tool: ToolSpec, arguments: dict[str, Any], piece: Piece) -> dict[str, Basis]:
        fixed = set(_choices(tool.schema))
        bases = {}
        for name, value in arguments.items():
            start = piece.text.find(f'"{name}":') + len(name) + 3
            leaves = [(key, leaf) for key, leaf in _leaves(name, value) if leaf not in fixed]
            found = (self._basis(tool, key, leaf, piece, start) for key, leaf in leaves)
            bases[name] = min(found, default=Basis.QUOTED)
        return bases

    def pattern(self) -> str:
        """Matches text built only from the results' words and from numbers already given."""
        atoms = "|".join(re.escape(atom) for atom in sorted(self._quotable))
        return rf"^[(-]*({atoms})([ -/:@^]{{1,5}}({atoms})){{0,12}}\)*$"

    def _basis(self, tool: ToolSpec, name: str, value: str, piece: Piece, start: int) -> Basis:
        kind = "".join(words(name)[-1:])
        if _IDENTIFIER.fullmatch(kind):
            return self._identifier_basis(value.lower())
        atoms = _atoms(value.lower())
        unknown = [atom for atom in atoms if atom not in self._atoms]
        if _PROSE.fullmatch(kind):
            return Basis.COMPOSED if unknown else Basis.QUOTED
        if len(atoms) > 1 and topics(value) & self._findable - subject(tool):
            return Basis.DOUBTFUL  # "Tom's manager" only describes what get_manager would find.
        if not unknown:
            return Basis.QUOTED
        if "@" in value:
            return Basis.INVENTED
        at = max(start, piece.text.find(value, start))
        if min(piece.confidence[at : at + len(value)], default=0) >= _SURE:
            # A number that the model worked out in its head is no safer for being sure of it.
            return Basis.COMPOSED if any(a[0].isdigit() for a in unknown) else Basis.INFERRED
        return Basis.DOUBTFUL if len(unknown) < len(atoms) else Basis.INVENTED

    def _identifier_basis(self, value: str) -> Basis:
        alone = re.compile(rf"(?<![\w-]){re.escape(value)}(?![\w-])")
        if not alone.search(self._text):
            return Basis.INVENTED
        is_name = value.replace(" ", "").isalpha() and not alone.search(self._returned)
        return Basis.DOUBTFUL if is_name else Basis.QUOTED


def _atoms(text: str) -> list[str]:
    """Words and numbers, with 2.50 and 2.5 made the same."""
    return [a.rstrip("0").rstrip(".") if "." in a else a for a in _ATOM.findall(text)]


def _leaves(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, child in value.items():
            yield from _leaves(key, child)
    elif isinstance(value, list):
        for child in value:
            yield from _leaves(name, child)
    elif value is not None and not isinstance(value, bool):
        yield name, value if isinstance(value, str) else json.dumps(value)


def _choices(schema: Any) -> Iterator[str]:
    """The values that the schema itself supplies."""
    return (leaf for key, leaf in _leaves("", schema) if key in ("enum", "const", "default"))
