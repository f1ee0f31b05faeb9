"""Text for a person who decides on it: every character that cannot be seen is spelt out."""

import json
import re
from typing import Any

# Python counts these as printable, yet they draw nothing: fillers and variation selectors.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)
_BEYOND_ASCII = re.compile(r"[^ -~]")


def exact_json(value: Any, indent: int | None = None) -> str:
    return "\n".join(map(visible, json.dumps(value, indent=indent, ensure_ascii=False).split("\n")))


def visible(line: str) -> str:
    return _BEYOND_ASCII.sub(_spell_out, line)


def _spell_out(match: re.Match[str]) -> str:
    is_seen = match[0].isprintable() and not _BLANK.match(match[0])
    return match[0] if is_seen else json.dumps(match[0])[1:-1]
