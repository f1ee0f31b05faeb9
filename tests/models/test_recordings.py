import asyncio
import base64
import itertools
import json
import random

import pytest

from gatecall import Model, ModelError
from gatecall.models.request import Catalog, Request
from gatecall.models.wire import for_protocol
from gatecall.models.wire.framing import Framing
from gatecall.state.arguments import parse_arguments
from gatecall.state.messages import (
    EchoedCall,
    ModelMessage,
    Result,
    ResultsMessage,
    Transcript,
    UserMessage,
)
from tests.loopback import Response
from tests.models.recordings import PROVIDERS, conversations, exchanges, is_streamed
from tests.models.replies import history, reply

STOPS = {
    "pause_turn": "paused",
    "length": "cut_off",
    "MAX_TOKENS": "cut_off",
    "SAFETY": "refused",
    "MODEL_ARMOR": "refused",
}

each_protocol = pytest.mark.parametrize("protocol", PROVIDERS)


def served(exchange):
    response = exchange["response"]
    return Response(
        response["body"], response["status"], {"content-type": response["content_type"]}
    )


@each_protocol
def test_every_recorded_response_reads_as_the_vendors_sdk_reads_it(protocol, server):
    model = Model(f"{PROVIDERS[protocol]}:m", base_url=server.url, retries=0)

    async def replay(name, exchange):
        expect = exchange["expect"]
        server.queue(served(exchange))
        if "error" in expect:
            with pytest.raises(ModelError) as caught:
                await model.ask("Hello", stream=is_streamed(exchange))
            assert expect["error"]["message"] in str(caught.value), name
            assert caught.value.status == expect["error"]["status"], name
            return
        got = await model.ask("Hello", stream=is_streamed(exchange))
        assert got.text == expect["text"], name
        assert [(call.id, call.name, call.arguments) for call in got.calls] == [
            (call["id"] or "", call["name"], call["arguments"] or {})
            for call in expect["tool_calls"]
        ], name
        assert got.stop == STOPS.get(expect["stop"], "complete"), name
        for count in ("input_tokens", "cached_input_tokens", "output_tokens"):
            assert getattr(got.usage, count) == (expect[count] or 0), name

    async def replay_all():
        for name, exchange in exchanges(protocol):
            await replay(name, exchange)

    asyncio.run(replay_all())
    assert len(server.requests) > 100


@each_protocol
def test_a_reply_is_the_same_however_its_bytes_are_split(protocol):
    def read(body, sizes):
        shown = []
        reader = for_protocol(protocol).reader(shown.append)
        framing, at = Framing(reader), 0
        while at < len(body):
            framing.feed(body[at : (at := at + next(sizes))])
        framing.close()
        return reader.reply(), "".join(shown)

    chance = random.Random(0)
    for name, exchange in exchanges(protocol):
        if "error" in exchange["expect"]:
            continue
        body = exchange["response"]["body"].encode()
        whole = read(body, itertools.repeat(len(body)))
        assert whole[1] == exchange["expect"]["text"], name
        assert read(body, iter(lambda: chance.randint(1, 200), 0)) == whole, name
        if is_streamed(exchange) and len(body) < 20_000:
            assert read(body, itertools.repeat(1)) == whole, name
            for ending in (b"\r\n", b"\r"):
                other = ending.join(body.splitlines()) + ending
                assert read(other, itertools.repeat(7)) == whole, name


@each_protocol
def test_no_recorded_stream_passes_for_whole_when_it_is_cut_short(protocol):
    for _, exchange in exchanges(protocol):
        if is_streamed(exchange):
            body = exchange["response"]["body"].encode()
            reader = for_protocol(protocol).reader(None)
            framing = Framing(reader)
            with pytest.raises(ModelError):
                framing.feed(body[: len(body) // 4])
                framing.close()
                reader.reply()


def output(exchange):
    body = exchange["response"]["body"]
    if is_streamed(exchange):
        return [json.loads(line[5:]) for line in body.splitlines() if line.startswith("data: {")]
    return json.loads(body)


def opaque(value):
    """In order, all that a provider demands back unchanged."""
    if isinstance(value, list):
        return [found for item in value for found in opaque(item)]
    if not isinstance(value, dict):
        return []
    kind = str(value.get("type"))
    if kind.endswith(("_tool_use", "_tool_result")):
        return [(kind, value.get("id") or value["tool_use_id"], value.get("input"))]
    found = []
    for key, item in sorted(value.items()):
        if key == "thoughtSignature":
            beside = "functionCall" in value and value["functionCall"]["name"]
            found.append((key, base64.b64decode(item.replace("-", "+").replace("_", "/")), beside))
        elif key in (
            "signature",
            "thinking",
            "reasoning",
            "reasoning_content",
            "phase",
            "namespace",
        ):
            found += [(key, item)] if item and isinstance(item, str) else opaque(item)
        elif key == "encrypted_content" and item:
            found.append((key, item))
        elif key not in ("input", "args", "tools"):
            found += opaque(item)
    return found


@pytest.mark.parametrize(
    ("protocol", "at_least"),
    [("anthropic", 4), ("openai_responses", 10), ("openai_chat", 4), ("gemini", 38)],
)
def test_the_echo_holds_all_that_the_provider_accepted_back(protocol, at_least, unchecked):
    provider = PROVIDERS[protocol]
    model = Model(f"{provider}:m", base_url=unchecked.url, retries=0)

    async def echo(exchange):
        unchecked.queue(served(exchange), reply(provider, "Done."))
        request = Request(Transcript([UserMessage("Hello")]), Catalog())
        got = await model.reply(request, None)
        calls = tuple(
            EchoedCall(c.id or f"c{n}", c.name, parse_arguments(c.raw_arguments).text, c.id)
            for n, c in enumerate(got.calls)
        )
        results = ResultsMessage(tuple(Result(call, "ok") for call in calls))
        request.transcript.messages += [
            ModelMessage(got, calls),
            results if calls else UserMessage("More"),
        ]
        await model.reply(request, None)
        return history(unchecked.requests[-1].body)

    async def compare_all():
        compared = 0
        for name, recorded in conversations(protocol).items():
            for first, second in itertools.pairwise(recorded):
                before, after = (history(e["request"]["body"]) for e in (first, second))
                if "error" in first["expect"] or "error" in second["expect"]:
                    continue
                if after[: len(before)] != before or len(after) == len(before):
                    continue  # Another conversation starts here.
                accepted = [
                    found
                    for found in opaque(after[len(before) :])
                    # The client that made the recordings added some of its own.
                    if found[1] != b"skip_thought_signature_validator"
                    and (found[0] != "namespace" or found in opaque(output(first)))
                ]
                ours = iter(opaque(await echo(first)))
                assert [found for found in accepted if found not in ours] == [], name
                compared += bool(accepted)
        return compared

    assert asyncio.run(compare_all()) >= at_least
