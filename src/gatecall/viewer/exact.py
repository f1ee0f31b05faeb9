"""JSON for a person to read. It is written here because JavaScript's numbers would round it."""

import json
import re
from typing import Any

from gatecall.state.visible import exact_json

_INNERMOST = re.compile(r"[\[{]\n(?:.*[^\[{\n]\n)+? *[\]}]")
_ONE_LINE_CHARACTERS = 32


def schema_json(schema: dict[str, Any]) -> str:
    """Indented, with each short innermost list or object on one line."""
    return _INNERMOST.sub(_joined, exact_json(schema, indent=2))


def has_hidden(value: Any) -> bool:
    return exact_json(value) != json.dumps(value, ensure_ascii=False)


def _joined(match: re.Match[str]) -> str:
    opening, *items, closing = (line.strip() for line in match[0].split("\n"))
    line = f"{opening}{' '.join(items)}{closing}"
    return line if len(line) <= _ONE_LINE_CHARACTERS else match[0]
