"""The gate's first steps: find the tool by its exact name, and validate the arguments."""

import dataclasses
import math
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from gatecall.gate.outcome import failed, mask
from gatecall.state.arguments import parse_arguments
from gatecall.state.call import Call
from gatecall.state.values import Reply
from gatecall.tools.schema import Invalid, suggest
from gatecall.tools.tool import Tool

MAX_CALLS_PER_REPLY = 512

_NAMES_LISTED = 30
_PLAIN = (str, int, bool, type(None))


class Valid(NamedTuple):
    tool: Tool
    values: dict[str, Any]
    validated: dict[str, Any]


class Refused(NamedTuple):
    """`text` tells the model how to do better; `error` is for the developer, if it differs."""

    text: str
    error: str | None = None


def check(call: Call, reply: Reply, tool: Tool | None, offered: list[str]) -> Valid | Refused:
    if reply.stop == "cut_off":
        return Refused(
            "Not run: your reply was cut off at the token limit, so none of its calls ran. "
            "Ask again, with fewer calls or shorter arguments."
        )
    if len(reply.calls) > MAX_CALLS_PER_REPLY:
        return Refused(f"Not run: a reply may make at most {MAX_CALLS_PER_REPLY} calls.")
    if tool is None:
        return Refused(_no_such_tool(call.name, offered))
    if call.parsed.fault:
        return Refused(f"Not run. {call.parsed.fault} Fix them and call {call.name} again.")
    try:
        return _validate(call, tool)
    except Invalid as faults:
        return Refused(
            f"Not run: the arguments are invalid.\n{mask(str(faults))}\n"
            f"Fix them and call {call.name} again."
        )
    except Exception as error:  # From one of the user's own validators.
        failure = failed(error)
        return Refused(
            f"Not run: the arguments could not be checked. {failure.text}", failure.error
        )


def _validate(call: Call, tool: Tool) -> Valid:
    values = tool.parameters.validate(call.parsed)
    validated = plain(values)
    if call.validated is not None and validated != call.validated:
        # A default has changed since a person saw the call. What they saw is what runs.
        seen = {k: v for k, v in call.validated.items() if k not in validated or validated[k] != v}
        pinned = msgspec.json.encode(seen | call.parsed.values).decode()
        values = tool.parameters.validate(parse_arguments(pinned))
        validated = plain(values)
    return Valid(tool, values, validated)


def _no_such_tool(name: str, offered: list[str]) -> str:
    listed = f" The tools are: {', '.join(offered) or 'none'}." * (len(offered) <= _NAMES_LISTED)
    return f"There is no tool named {name[:200]!r}.{suggest(name, offered)}{listed}"


def plain(value: Any) -> Any:
    """Validated values as JSON, in which equal amounts are equal and can be compared as numbers."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, dict):
        return {k if type(k) is str else str(plain(k)): plain(item) for k, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(plain, value), key=repr)
    if isinstance(value, Decimal) and value.is_finite() and Decimal(repr(float(value))) == value:
        return int(value) if value == value.to_integral_value() else float(value)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    if isinstance(value, BaseModel):
        return plain(value.__dict__["root"] if value.__pydantic_root_model__ else dict(value))
    if dataclasses.is_dataclass(value):
        return {f.name: plain(getattr(value, f.name, None)) for f in dataclasses.fields(value)}
    return to_jsonable_python(value, fallback=repr)
