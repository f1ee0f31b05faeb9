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
    r"(get|find|search|look(up)?|list|fetch|read|query|retrieve|return|resolve|show|check|count"
    r"|evaluate|calculat(e|or)|compute|convert)(e?s)?|who|what|which|where|how|the|an?|my|current"
    r"|latest"
)
_FILLER = re.compile(
    r"the|an?|of|to|in|on|at|by|for|from|with|and|or|is|are|as|it|its|s|that|this|their|such|up"
    r"|you|your|me|i|do|does|has|have|be|can|all|one|given"
)
_ACTION = re.compile(
    r"set|turn|send|post|add|create|write|save|update|change|move|delete|remove|cancel|book|order"
    r"|buy|pay|refund|transfer|start|stop|open|close|lock|unlock"
)
_INQUIRY = re.compile(r"\W*(what|who|when|where|which|why)\b[^.?!]*\W*", re.IGNORECASE)
_SWITCHING = re.compile(
    r"true|false|defaults?|if|when|whether|not|set|optional|flag|like|includ\w+"
)
_QUOTED = re.compile(r"'([\w /-]{3,30})'")
_STEM_LETTERS = 6
_FOLLOW_UP = re.compile(r"\bthen\b[^.?]{0,40}\b(the|that) (result|answer|total)\b", re.IGNORECASE)


def words(text: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(text)]


def numbers(text: str) -> set[str]:
    return set(re.findall(r"\d+", text))


def topics(text: str) -> set[str]:
    """The stems of the words that carry meaning."""
    meaningful = (w for w in words(text) if not (_FILLER.fullmatch(w) or _LOOKUP.fullmatch(w)))
    return {_ENDING.sub("", word)[:_STEM_LETTERS] for word in meaningful}


def subject(tool: ToolSpec) -> set[str]:
    return topics(f"{tool.name} {tool.description}")


def fit(tool: ToolSpec, question: str) -> float:
    """The share of the tool's subject that the question mentions."""
    about = subject(tool)
    return len(about & topics(question)) / len(about) if about else 0


def only_looks(tool: ToolSpec) -> bool:
    """Whether the tool sounds like one that changes nothing, so that trying it does no harm."""
    openings = words(tool.name)[:1] + words(tool.description)[:1]
    return any(_LOOKUP.fullmatch(word) for word in openings)


def answers_with_an_action(tool: ToolSpec, question: str) -> bool:
    """Whether the question only asks for a fact, and the tool acts on something else."""
    acts = any(map(_ACTION.fullmatch, words(tool.name)[:1]))
    return acts and bool(_INQUIRY.fullmatch(question)) and not fit(tool, question)


def mentioned(schema: dict[str, Any], question: str) -> list[str]:
    """The switches and choices that the question names. The model tends to leave them out."""
    asked, properties = topics(question), schema.get("properties", {})
    return [name for name, inner in properties.items() if _is_named(name, inner, asked)]


def _is_named(name: str, schema: Any, asked: set[str]) -> bool:
    match schema:
        case {"type": "boolean"}:
            if len(topics(_gist(str(schema.get("description", "")))) & asked) > 2:
                return True
            cues = [_gist(name)]
        case {"enum": [*options]} | {"items": {"enum": [*options]}}:
            cues = [str(option) for option in options if option != schema.get("default")]
        case {"type": "string", "description": str(description)}:
            cues = _QUOTED.findall(description)
        case _:
            cues = []
    return any(set() < topics(cue) <= asked for cue in cues)


def _gist(switch: str) -> str:
    return " ".join(word for word in words(switch) if not _SWITCHING.fullmatch(word))


def builds_on_a_result(question: str) -> bool:
    return bool(_FOLLOW_UP.search(question))


def is_asked_for(tool: ToolSpec, question: str) -> bool:
    """A lookup is asked for by any word of its name; an action only by its verb."""
    name = tool.name if only_looks(tool) else " ".join(words(tool.name)[:1])
    return bool(topics(name) & topics(question))
