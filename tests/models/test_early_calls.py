"""Each wire format tells the gate of a call before its reply has ended."""

import json
import threading

import pytest

from gatecall import Agent, tool
from tests.loopback import Loopback, Response, sse
from tests.models.replies import PROVIDERS, definitions, delta, model_at, reply
from tests.scripts import statuses


def parts(provider, name):
    """The events of a reply with two calls: up to the second call's start, and from there on."""
    whole = reply(provider, "", ("a", name, {"n": 1}), ("b", name, {"n": 2}))
    if provider == "anthropic":
        events = []
        for at, block in enumerate(whole["content"]):
            piece = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
            events += [
                {
                    "type": "content_block_start",
                    "index": at,
                    "content_block": block | {"input": {}},
                },
                {"type": "content_block_delta", "index": at, "delta": piece},
                {"type": "content_block_stop", "index": at},
            ]
        events += [{"type": "message_delta", "delta": {"stop_reason": "tool_use"}}]
        return events[:4], [*events[4:], {"type": "message_stop"}]
    if provider == "openai":
        first, second = ({"type": "response.output_item.done", "item": i} for i in whole["output"])
        return [first], [second, {"type": "response.completed", "response": whole}]
    if provider == "gemini":
        first = whole["candidates"][0]["content"]["parts"].pop(0)
        return [{"candidates": [{"content": {"parts": [first]}}]}], [whole]
    first, second = whole["choices"][0]["message"]["tool_calls"]
    rest = {"index": 1, "function": {"arguments": second["function"].pop("arguments")}}
    begun = [delta(tool_calls=[first | {"index": 0}]), delta(tool_calls=[second | {"index": 1}])]
    return begun, [delta(tool_calls=[rest]), "[DONE]"]


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_read_starts_while_the_next_call_is_still_streaming(provider):
    log, has_started = [], threading.Event()

    @tool(name="1 look", effect="read")  # No provider takes this name as it is.
    async def look(n: int):
        log.append(n)
        has_started.set()

    def rest_once_it_has_started():
        has_started.wait(10)
        log.append("rest")

    def paced(request):
        early, late = parts(provider, definitions(request.body)[0]["name"])
        return Response([*sse(early), rest_once_it_has_started, *sse(late)])

    with Loopback(paced, reply(provider, "done")) as server:
        *_, last = Agent(model_at(server, provider, api_key="k"), [look]).stream("go")
    assert (statuses(last.run), log) == (["ok", "ok"], [1, "rest", 2])
