"""What must hold of any reply, whoever sent it."""

import json
import random
from decimal import Decimal

import pytest

from gatecall import Agent, ModelError, tool
from gatecall.models.wire import for_protocol
from gatecall.models.wire.framing import Framing
from tests.loopback import Response, sse
from tests.models import recordings
from tests.models.replies import PROVIDERS, ask, model_at, reply

AMOUNT = "1.123456789012345678"


@tool(effect="write")
def pay(amount: Decimal = Decimal(100)) -> str:
    """Pay."""
    return str(amount)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_an_amount_reaches_the_tool_and_the_history_with_every_digit(provider, server):
    asking = json.dumps(reply(provider, "", ("a", "pay", {"amount": 7.5})))
    server.queue(Response(asking.replace("7.5", AMOUNT)), reply(provider, "Paid."))
    assert Agent(model_at(server, provider), [pay]).run("Pay.").calls[0].result == AMOUNT
    assert server.requests[1].raw.count(AMOUNT.encode()) == 2


def test_an_amount_in_a_call_written_as_text_keeps_every_digit(server):
    text = f'<tool_call>{{"name": "pay", "arguments": {{"amount": {AMOUNT}}}}}</tool_call>'
    server.queue(reply("chat", text))
    assert AMOUNT in ask(model_at(server, text_calls=True)).calls[0].raw_arguments


def test_a_call_that_is_marked_incomplete_never_runs_on_its_defaults(server):
    body = reply("openai", "", ("a", "pay", {}))
    body["output"][0] |= {"status": "incomplete", "arguments": ""}
    server.queue(body, reply("openai", "Sorry."))
    assert Agent(model_at(server, "openai"), [pay]).run("Pay.").calls[0].status == "invalid"


def test_a_message_beside_a_delta_is_read_once(server):
    def both(piece, total, finish=None):
        choice = {"delta": piece, "message": {"content": total}, "finish_reason": finish}
        return {"choices": [choice]}

    server.queue(both({}, "Hello.", "stop"))
    server.queue(Response(sse([both({"content": "A"}, "A"), both({"content": "B"}, "AB", "stop")])))
    assert ask(model_at(server)).text == "Hello."
    assert ask(model_at(server), stream=True).text == "AB"


def spoilt(value, chance):
    """The value, with one part of it missing or of another type."""
    if not (isinstance(value, dict | list) and value) or chance.random() < 0.1:
        return chance.choice([None, 1.5, 7, True, "x", "", [], {}, [None], {"type": 1}])
    copy = value.copy()
    place = chance.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    if chance.random() < 0.15:
        del copy[place]
    else:
        copy[place] = spoilt(copy[place], chance)
    return copy


@pytest.mark.parametrize("protocol", recordings.PROVIDERS)
def test_a_spoilt_response_gives_a_sound_reply_or_a_model_error(protocol):
    chance = random.Random(0)
    for name, exchange in recordings.exchanges(protocol):
        if len(body := exchange["response"]["body"]) > 20_000:
            continue
        lines = body.splitlines() if recordings.is_streamed(exchange) else [body]
        places = [at for at, line in enumerate(lines) if line.startswith(("{", "data: {"))]
        for at in chance.choices(places, k=20):
            start, brace, rest = lines[at].partition("{")
            line = start + json.dumps(spoilt(json.loads(brace + rest), chance))
            shown = []
            reader = for_protocol(protocol).reader(shown.append)
            framing = Framing(reader)
            try:
                framing.feed("\n".join([*lines[:at], line, *lines[at + 1 :]]).encode())
                framing.close()
                got = reader.reply()
            except ModelError:
                continue
            texts = [got.text, got.stop_detail, got.model, *shown]
            assert all(type(text) is str for text in texts), (name, line)
