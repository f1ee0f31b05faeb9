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
_MONTHS = (
    "jan(uary)? feb(ruary)? mar(ch)? apr(il)? may june? july? aug(ust)? sep(t|tember)? "
    "oct(ober)? nov(ember)? dec(ember)?"
)
_SCALES = {"k": 1e3, "thousand": 1e3, "m": 1e6, "million": 1e6, "billion": 1e9}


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
        self._topics = topics(f"{said}\n{returned}")
        self._atoms = set(_atoms(" ".join([self._text, *_respelled(self._text)])))

    def judge(self, tool: ToolSpec, arguments: dict[str, Any], piece: Piece) -> dict[str, Basis]:
        fixed = set(_choices(tool.schema))
        bases = {}
        for name, value in arguments.items():
            start = piece.text.find(f'"{name}":') + len(name) + 3
            leaves = [(key, leaf) for key, leaf in _leaves(name, value) if leaf not in fixed]
            found = (self._basis(tool, key, leaf, piece, start) for key, leaf in leaves)
            bases[name] = min(found, default=Basis.QUOTED)
        return bases

    def touches(self, tool: ToolSpec, arguments: dict[str, Any]) -> bool:
        """Whether any word of the tool, or any word or number in the call, has come up."""
        values = " ".join(leaf for _, leaf in _leaves("", arguments))
        numbers = {atom for atom in _atoms(values) if atom[0].isdigit()}
        return bool((subject(tool) | topics(values)) & self._topics or numbers & self._atoms)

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
        if len(atoms) + value.count("_") > 1 and self._describes_a_result(tool, value):
            return Basis.DOUBTFUL  # "Tom's manager" only describes what get_manager would find.
        if not unknown:
            return Basis.QUOTED
        if "@" in value:
            return Basis.INVENTED
        if len(atoms) == 1 and set() < topics(value) <= self._topics:
            return Basis.INFERRED  # "house_price" for "house prices".
        at = max(start, piece.text.find(value, start))
        if min(piece.confidence[at : at + len(value)], default=0) >= _SURE:
            # A number that the model worked out in its head is no safer for being sure of it.
            return Basis.COMPOSED if any(a[0].isdigit() for a in unknown) else Basis.INFERRED
        return Basis.DOUBTFUL if len(unknown) < len(atoms) else Basis.INVENTED

    def _describes_a_result(self, tool: ToolSpec, value: str) -> bool:
        common = re.sub(r"\b[A-Z][a-z]+\b", "", value)  # "New York" is not about get_news.
        return bool(topics(common) & self._findable - subject(tool))

    def _identifier_basis(self, value: str) -> Basis:
        alone = re.compile(rf"(?<![\w-]){re.escape(value)}(?![\w-])")
        if not alone.search(self._text):
            return Basis.INVENTED
        is_name = value.replace(" ", "").isalpha() and not alone.search(self._returned)
        return Basis.DOUBTFUL if is_name else Basis.QUOTED


def _atoms(text: str) -> list[str]:
    """Words and numbers, with 2.50 and 2.5 made the same, and 03 and 3."""
    trimmed = (a.rstrip("0").rstrip(".") if "." in a else a for a in _ATOM.findall(text))
    return [re.sub(r"^0+(?=\d)", "", atom) for atom in trimmed]


def _respelled(text: str) -> Iterator[str]:
    """The text's numbers as a call would write them: 3 for March, 15 for 3 pm, 0.05 for 5%."""
    yield (text := re.sub(r"(?<=\d),(?=\d{3})", "", text))
    for names, first in ((_NUMBERS, 0), (_MONTHS, 1)):
        for number, name in enumerate(names.split(), first):
            if re.search(rf"\b{name}(?![a-z])", text):
                yield str(number)
    for hour, half in re.findall(r"\b(\d\d?)(?::\d\d)? ?([ap])\.?m\b", text):
        yield f"{int(hour) % 12 + (12 if half == 'p' else 0)}:00"
    for amount, unit in re.findall(rf"(?<!\d)({_NUMBER}) ?(%|[a-z]+)", text):
        if unit in ("%", "percent"):
            yield f"100 1 {float(amount) / 100:f} {1 + float(amount) / 100:f}"
        elif unit in _SCALES:
            yield f"{float(amount) * _SCALES[unit]:f}"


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
