"""JSON for a person to read. It is written here because JavaScript's numbers would round it."""

import json
import re
from typing import Any

# Python counts these as printable, yet they draw nothing: fillers and variation selectors.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)
_BEYOND_ASCII = re.compile(r"[^\x00-\x7e]")
_INNERMOST = re.compile(r"[\[{]\n(?:.*[^\[{\n]\n)+? *[\]}]")
_ONE_LINE_CHARACTERS = 32


def exact_json(value: Any) -> str:
    """Indented, with every digit, and with an escape for each character that cannot be seen."""
    return _BEYOND_ASCII.sub(_spell_out, json.dumps(value, indent=2, ensure_ascii=False))


def schema_json(schema: dict[str, Any]) -> str:
    """The same, with each short innermost list or object on one line."""
    return _INNERMOST.sub(_joined, exact_json(schema))


def has_hidden(value: Any) -> bool:
    return any(map(_is_hidden, _BEYOND_ASCII.findall(json.dumps(value, ensure_ascii=False))))


def _joined(match: re.Match[str]) -> str:
    opening, *items, closing = (line.strip() for line in match[0].split("\n"))
    line = f"{opening}{' '.join(items)}{closing}"
    return line if len(line) <= _ONE_LINE_CHARACTERS else match[0]


def _spell_out(match: re.Match[str]) -> str:
    return json.dumps(match[0])[1:-1] if _is_hidden(match[0]) else match[0]


def _is_hidden(character: str) -> bool:
    return not character.isprintable() or bool(_BLANK.match(character))
