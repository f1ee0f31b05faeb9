"""What the words of a tool and a question say about each other.

These are hints for a model too small to judge for itself. They know only English, and in another
language leave the model's own choice standing.
"""

import re
from typing import Any

from gatecall.state.values import ToolSpec

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_ENDING = re.compile(r"(?<=...)(ing|ed|es|s|e)$")
_LOOKUP = re.compile(
    r"get|find|search|look(up)?|list|fetch|read|query|retrieve|returns?|resolve|show|check|count"
    r"|evaluate|calculat(e|or)|compute|convert|who|what|which|where|how|the|an?|my|current|latest"
)
_FILLER = re.compile(
    r"the|an?|of|to|in|on|at|by|for|from|with|and|or|is|are|as|it|its|s|that|this|their|such|up"
    r"|you|your|me|i|do|does|has|have|be|can|all|one|given"
)
_FOLLOW_UP = re.compile(r"\bthen\b[^.?]{0,40}\b(the|that) (result|answer|total)\b", re.IGNORECASE)


def words(text: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(text)]


def topics(text: str) -> set[str]:
    """The stems of the words that carry meaning."""
    meaningful = (w for w in words(text) if not (_FILLER.fullmatch(w) or _LOOKUP.fullmatch(w)))
    return {_ENDING.sub("", word) for word in meaningful}


def subject(tool: ToolSpec) -> set[str]:
    return topics(f"{tool.name} {tool.description}")


def only_looks(tool: ToolSpec) -> bool:
    """Whether the tool sounds like one that changes nothing, so that trying it does no harm."""
    openings = words(tool.name)[:1] + words(tool.description)[:1]
    return any(_LOOKUP.fullmatch(word) for word in openings)


def mentioned(schema: dict[str, Any], question: str) -> list[str]:
    """The switches and choices that the question names. The model tends to leave them out."""
    asked = topics(question)
    found = []
    for name, inner in schema.get("properties", {}).items():
        match inner:
            case {"type": "boolean"}:
                cues = [name]
            case {"enum": [*options]} | {"items": {"enum": [*options]}}:
                cues = [str(option) for option in options if option != inner.get("default")]
            case _:
                cues = []
        if any(set() < topics(cue) <= asked for cue in cues):
            found.append(name)
    return found


def builds_on_a_result(question: str) -> bool:
    return bool(_FOLLOW_UP.search(question))


def is_asked_for(tool: ToolSpec, question: str) -> bool:
    """A lookup is asked for by any word of its name; an action only by its verb."""
    name = tool.name if only_looks(tool) else " ".join(words(tool.name)[:1])
    return bool(topics(name) & topics(question))
