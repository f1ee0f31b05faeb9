"""Calls that a model wrote as text. A broken one stays broken, so that the gate refuses it."""

import re
from collections.abc import Callable
from typing import Any

import msgspec

from gatecall.models.wire.encoding import exact_decoder
from gatecall.state.values import ToolCall

OPEN, CLOSE = "<tool_call>", "</tool_call>"

_NAME = re.compile(r'"name"\s*:\s*"([^"\\]+)"')
_FUNCTION_TAG = re.compile(r"<function=([\w.:-]+)[>=\s]*")
_decode = exact_decoder(object)


def split_calls(text: str) -> tuple[str, tuple[ToolCall, ...]]:
    """The text without its `<tool_call>` markup, and the calls that were in it."""
    prose, *marked = text.split(OPEN)
    pieces = [prose]
    calls: list[ToolCall] = []
    for piece in marked:
        inside, _, after = piece.partition(CLOSE)
        calls += _json_calls(inside.strip()) or [ToolCall("unnamed", inside)]
        pieces.append(after if after.strip() else "")
    return "".join(pieces), tuple(calls)


def attempted_calls(generation: str) -> tuple[ToolCall, ...]:
    """The calls in output that the server could not use, if their names can be made out."""
    if OPEN in generation:
        return split_calls(generation)[1]
    _, *tagged = _FUNCTION_TAG.split(generation)
    if not tagged:
        return tuple(_json_calls(generation))
    calls = []
    for name, rest in zip(tagged[::2], tagged[1::2], strict=True):
        arguments, closed, _ = rest.partition("</function>")
        calls.append(ToolCall(name, arguments.removesuffix(">") if closed else generation))
    return tuple(calls)


def argument_text(arguments: Any) -> str:
    """Arguments as JSON text, whether they came as text or as a value."""
    if arguments is None or isinstance(arguments, str):
        return arguments or ""
    return msgspec.json.encode(arguments).decode()


def _json_calls(text: str) -> list[ToolCall]:
    try:
        value = _decode(text)
    except (ValueError, RecursionError):
        name = _NAME.search(text)
        return [ToolCall(name[1], text)] if name else []
    return [
        ToolCall(
            call.pop("name"), argument_text(call.get("arguments", call.get("parameters", call)))
        )
        for call in (value if isinstance(value, list) else [value])
        if isinstance(call, dict) and isinstance(call.get("name"), str)
    ]


class ProseFilter:
    """Passes streamed text on up to the first call, holding back what may be half a tag."""

    def __init__(self, show: Callable[[str], None]) -> None:
        self._show = show
        self._held = ""
        self._shown = 0
        self._in_calls = False

    def feed(self, text: str) -> None:
        if self._in_calls:
            return
        text, tag, _ = (self._held + text).partition(OPEN)
        self._in_calls = bool(tag)
        start = text.rfind("<")
        if tag or start < 0 or not OPEN.startswith(text[start:]):
            start = len(text)
        self._held = text[start:]
        if start:
            self._shown += start
            self._show(text[:start])

    def close(self, prose: str) -> None:
        if rest := prose[self._shown :]:
            self._show(rest)
