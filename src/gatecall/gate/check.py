"""The gate's first steps: find the tool by its exact name, and validate the arguments."""

from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from gatecall.gate.masking import mask
from gatecall.gate.outcome import failed
from gatecall.state.arguments import Arguments, parse_arguments
from gatecall.state.call import Call
from gatecall.state.values import Reply
from gatecall.tools.repair import decode_exactly
from gatecall.tools.schema import Invalid, suggest
from gatecall.tools.tool import Tool

MAX_CALLS_PER_REPLY = 512

_NAMES_LISTED = 30
_ABSENT = object()

_encode_exactly = msgspec.json.Encoder(decimal_format="number").encode


class Valid(msgspec.Struct, frozen=True):
    tool: Tool
    values: dict[str, Any]
    validated: dict[str, Any]
    exact: dict[str, Any]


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


def _validate(call: Call, tool: Tool) -> Valid | Refused:
    valid = _build(call.parsed, tool)
    if call.validated is None or valid.validated == call.validated:
        return valid
    # A default or a validator gives something else now. What a person saw is what runs.
    pinned = _pin(decode_exactly(call.parsed.text), call.validated, valid.validated)
    with suppress(Invalid):
        valid = _build(parse_arguments(_encode_exactly(pinned).decode()), tool)
    if valid.validated == call.validated or (tool.effect == "read" and call.reason is None):
        return valid
    return Refused(
        f"Not run: its arguments no longer mean what they did. Call {call.name} again if it is "
        "still right."
    )


def _build(arguments: Arguments, tool: Tool) -> Valid:
    values = tool.parameters.validate(arguments)
    exact = tool.parameters.as_json(values)
    return Valid(tool, values, msgspec.to_builtins(exact), exact)


def _pin(sent: Any, seen: Any, now: Any) -> Any:
    """What the model sent, with what was seen wherever that differs from what it gives now."""
    if seen == now:
        return sent
    if all(isinstance(each, dict) for each in (sent, seen, now)):
        changed = [key for key in seen if seen[key] != now.get(key, _ABSENT)]
        return sent | {k: _pin(sent.get(k), seen[k], now.get(k, _ABSENT)) for k in changed}
    if all(isinstance(each, list) and len(each) == len(seen) for each in (seen, sent, now)):
        return list(map(_pin, sent, seen, now))
    return seen


def _no_such_tool(name: str, offered: list[str]) -> str:
    listed = f" The tools are: {', '.join(offered) or 'none'}." * (len(offered) <= _NAMES_LISTED)
    return f"There is no tool named {name[:200]!r}.{suggest(name, offered)}{listed}"
