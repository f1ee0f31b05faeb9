"""The formats as a loop with its own client uses them."""

import json
import time

import pytest

from gatecall import Image
from gatecall.models.request import Catalog
from gatecall.models.wire import detect, for_protocol
from gatecall.models.wire.framing import Framing
from gatecall.state.messages import EchoedCall, Result, ResultsMessage
from gatecall.state.values import ToolSpec
from tests.loopback import Received
from tests.models import oracle
from tests.models.recordings import PROVIDERS, exchanges, is_streamed
from tests.models.replies import definitions, ids, reply


@pytest.mark.parametrize("protocol", PROVIDERS)
def test_a_response_dumped_by_its_sdk_is_recognised_and_read(protocol):
    from anthropic.types import Message
    from google.genai.types import GenerateContentResponse
    from openai.types.chat import ChatCompletion
    from openai.types.responses import Response

    parse = {
        "anthropic": lambda body: Message.construct(**body),
        "openai_responses": lambda body: Response.construct(**body),
        "openai_chat": lambda body: ChatCompletion.construct(**body),
        "gemini": lambda body: GenerateContentResponse._from_response(response=body, kwargs={}),
    }[protocol]
    for name, exchange in exchanges(protocol):
        expect = exchange["expect"]
        if "error" not in expect and not is_streamed(exchange):
            response = parse(json.loads(exchange["response"]["body"]))
            body = response.model_dump(mode="json", by_alias=True, warnings=False)
            got = detect(body).read(body, Catalog())
            assert got.text == expect["text"], name
            assert [c.name for c in got.calls] == [c["name"] for c in expect["tool_calls"]], name


@pytest.mark.parametrize(
    ("protocol", "path", "field", "rest"),
    [
        ("anthropic", "/messages", "messages", {"model": "m", "max_tokens": 1}),
        ("openai", "/responses", "input", {}),
        ("openai-chat", "/chat/completions", "messages", {"model": "m"}),
        ("gemini", "/generate", "contents", {}),
    ],
)
def test_specs_and_results_fit_the_sdks_types(protocol, path, field, rest):
    wire, catalog = for_protocol(protocol), Catalog([ToolSpec("yard/lift", "Lift.", {})])
    tools = wire.specs(catalog)
    name = definitions({"tools": tools})[0]["name"]
    (call,) = wire.read(reply(protocol, "", ("own:1", name, {})), catalog).calls
    assert call.name == "yard/lift"

    result = Result(EchoedCall(call.id, call.name, "{}", call.id), "Up.", images=(Image(b"png"),))
    body = rest | {"tools": tools, field: wire.results(ResultsMessage((result,)))}
    oracle.check(Received(path, {}, json.dumps(body).encode(), 0, 0))
    assert ids(body)[1] == ["own:1"]


def test_what_is_not_a_protocol_or_a_response_is_refused_with_the_fix():
    with pytest.raises(ValueError, match="openai-chat"):
        for_protocol("chat")
    with pytest.raises(ValueError, match="whole response"):
        detect({"role": "assistant", "content": "Hi."})


def test_one_huge_event_in_small_pieces_takes_linear_time():
    text = "x" * 8_000_000
    body = b"data: %b\n\n" % json.dumps(reply("chat", text)).encode()
    reader = for_protocol("openai-chat").reader(None)
    framing, started = Framing(reader), time.process_time()
    for at in range(0, len(body), 200):
        framing.feed(body[at : at + 200])
    assert reader.reply().text == text
    assert time.process_time() - started < 2  # Joining the pieces each time would copy 160 GB.
