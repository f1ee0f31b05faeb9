"""Each test is named after something that a vendor does."""

import json

import pytest

from gatecall import Agent, Image, ModelError, tool
from gatecall.state.events import TextDelta
from tests.loopback import Response, sse
from tests.models.replies import ask, chat_stream, delta, error, history, ids, model_at, reply

THINKING = {"type": "thinking", "thinking": "Hmm.", "signature": "c2ln"}
EAST = ("a", "tide", {"port": "east"})


@tool(effect="read")
def tide(port: str) -> str:
    """The tide at a port."""
    return "high\n" * 10_000 if port == "all" else f"high at {port}"


def thoughtful(body):
    return body | {"content": [THINKING, *body["content"]]}


def piece(arguments, name=None, **fields):
    return delta(tool_calls=[{**fields, "function": {"name": name, "arguments": arguments}}])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"index": 0, "id": "a"}, {"index": 0, "id": "b"}),
        ({"id": "a"}, {"id": "b"}),
        ({"index": 0, "id": ""}, {"index": 0, "id": ""}),
    ],
)
def test_chat_servers_give_two_calls_one_index_or_none(first, second, server):
    server.queue(chat_stream(piece('{"n":1}', "f", **first), piece('{"n":2}', "f", **second)))
    calls = ask(model_at(server), stream=True).calls
    assert [(call.name, call.arguments) for call in calls] == [("f", {"n": 1}), ("f", {"n": 2})]


@pytest.mark.parametrize("index", [{"index": 0}, {}])
def test_chat_servers_tell_two_calls_apart_only_by_their_ids(index, server):
    opening = [piece("", "f", id=call_id, **index) for call_id in "ab"]
    server.queue(chat_stream(*opening, piece('{"n":2}', **index)))
    calls = ask(model_at(server), stream=True).calls
    assert [(c.id, c.name, c.arguments) for c in calls] == [("a", "f", {}), ("b", "f", {"n": 2})]


def test_chat_servers_interleave_calls_and_repeat_their_names(server):
    a, b = {"index": 0, "id": "a"}, {"index": 1, "id": "b"}
    pieces = [piece('{"n":', "f", **a), piece('{"n"', "g", **b), piece("{}", "f", **a)]
    server.queue(chat_stream(*pieces, piece(":2}", index=1), piece("}", "f", **a)))
    calls = ask(model_at(server), stream=True).calls
    assert [(call.name, call.arguments) for call in calls] == [("f", {"n": {}}), ("g", {"n": 2})]


def test_chat_servers_omit_arguments_or_send_an_object_or_the_legacy_field(server):
    calls = [{"function": {"name": "f"}}, {"function": {"name": "g", "arguments": {"n": 1}}}]
    legacy = {"function_call": {"name": "h", "arguments": '{"n":2}'}}
    server.queue(
        {"choices": [{"message": {"tool_calls": calls}}]}, {"choices": [{"message": legacy}]}
    )
    got = [call for _ in range(2) for call in ask(model_at(server)).calls]
    assert [(c.name, c.arguments) for c in got] == [("f", {}), ("g", {"n": 1}), ("h", {"n": 2})]


def test_chat_servers_refuse_broken_arguments_in_the_history(server):
    server.queue(
        chat_stream(piece('{"port": north quay}', "tide", id="a")), reply("chat", "Sorry.")
    )
    run = Agent(model_at(server), [tide]).run("Tide?")
    assert run.calls[0].status == "invalid"
    assert history(server.requests[1].body)[1]["tool_calls"][0]["function"]["arguments"] == "{}"


MARKUP = ["1 < 2. <tool", '_call>{"name":"tide","arguments":{"port":"east"}}</tool_', "call>"]


def test_local_servers_leave_calls_in_the_text(server):
    server.queue(
        chat_stream(*(delta(content=text) for text in MARKUP)), chat_stream(delta(content="High <"))
    )
    *events, last = Agent(model_at(server, "vllm", text_calls=True), [tide]).stream("Tide?")
    assert [call.result for call in last.run.calls] == ["high at east"]
    assert "".join(e.text for e in events if isinstance(e, TextDelta)) == "1 < 2. High <"
    assert b"tool_call>" not in server.requests[1].raw


def test_a_call_left_in_the_text_is_reported_unless_parsing_is_on(server):
    server.queue(reply("chat", "".join(MARKUP)))
    with pytest.raises(ModelError, match=r"unparsed tool call.*text_calls=True"):
        Agent(model_at(server, "vllm"), [tide]).run("Tide?")


@pytest.mark.parametrize(
    "attempt",
    [
        '{"name": "tide", "arguments": {"harbour": "east"}}',
        '{"name": "tide", "arguments": {"port": "east"}',
        '<function=tide>{"harbour": "east"}</function>',
        '<function=tide{"harbour": "east"}></function>',
        '<function=tide>{"port": "east"}',
    ],
)
def test_groq_rejects_a_call_itself_and_the_model_corrects_it(attempt, server):
    rejection = error(400, "Validation failed.", code="tool_use_failed", failed_generation=attempt)
    server.queue(rejection, rejection, reply("groq", "", EAST), reply("groq", "High."))
    with pytest.raises(ModelError, match="Validation failed"):
        ask(model_at(server, "groq"), [tide])

    run = Agent(model_at(server, "groq"), [tide]).run("Tide?")
    assert [(call.name, call.status) for call in run.calls] == [("tide", "invalid"), ("tide", "ok")]
    assert history(server.requests[2].body)[-1]["content"] == run.calls[0].result


def test_groq_rejects_output_with_no_call_in_it(server):
    server.queue(
        error(400, "No call.", code="tool_use_failed", failed_generation="maybe"),
        reply("groq", "High."),
    )
    assert Agent(model_at(server, "groq"), [tide]).run("Tide?").output == "High."


def test_groq_streams_usage_under_its_own_key(server):
    usage = {"x_groq": {"usage": {"prompt_tokens": 7, "completion_tokens": 3}}}
    server.queue(chat_stream(delta(content="Hi") | usage))
    assert ask(model_at(server, "groq"), stream=True).usage.input_tokens == 7


def test_openrouter_sends_an_error_after_the_finish_reason(server):
    finished = {"choices": [{"delta": {"content": "Hi"}, "finish_reason": "stop"}]}
    server.queue(Response(sse([finished, {"error": {"code": 400, "message": "Limit."}}, "[DONE]"])))
    with pytest.raises(ModelError, match="Limit"):
        ask(model_at(server, "openrouter"), stream=True)


def test_openrouter_streams_signed_reasoning_in_pieces(unchecked):
    block = {"type": "reasoning.text", "index": 0}
    parts = [{"text": "Hm", "signature": ""}, {"text": "m."}, {"signature": "c2ln"}]
    deltas = [delta(reasoning_details=[block | part]) for part in parts]
    unchecked.queue(
        chat_stream(*deltas, piece('{"port":"east"}', "tide", id="a")), reply("chat", ".")
    )
    Agent(model_at(unchecked, "openrouter"), [tide]).run("Tide?")
    echo = history(unchecked.requests[1].body)[1]
    assert echo["reasoning_details"] == [block | {"text": "Hmm.", "signature": "c2ln"}]


def test_googles_chat_endpoint_signs_calls_and_counts_reasoning_in_the_total(unchecked):
    body = reply("chat", "", ("", "tide", {"port": "east"}))
    extra = {"google": {"thought_signature": "c2ln"}}
    body["choices"][0]["message"]["tool_calls"][0]["extra_content"] = extra
    body["usage"]["total_tokens"] = 150
    unchecked.queue(body, reply("chat", "High."))
    assert Agent(model_at(unchecked), [tide]).run("Tide?").usage.output_tokens == 50 + 20
    assert history(unchecked.requests[1].body)[1]["tool_calls"][0]["extra_content"] == extra


def test_deepseek_wants_reasoning_on_every_message_with_calls(unchecked):
    unchecked.queue(reply("chat", "", EAST), reply("chat", "High."))
    Agent(model_at(unchecked, "deepseek"), [tide]).run("Tide?")
    assert history(unchecked.requests[1].body)[1]["reasoning_content"] == ""


@pytest.mark.parametrize("result", ["high", Image(b"png")])
def test_mistral_wants_an_assistant_between_results_and_a_user(result, unchecked):
    def look() -> object:
        """Look."""
        return result

    unchecked.queue(reply("chat", "", ("a", "look", {})), reply("chat"), reply("chat", "High."))
    agent = Agent(model_at(unchecked, "mistral", tool_choice="required"), [look])
    agent.run("Well?", after=agent.run("Tide?"))
    roles = [message["role"] for message in history(unchecked.requests[2].body)]
    assert roles[:5] == ["user", "assistant", "tool", "assistant", "user"]
    assert unchecked.requests[0].body["tool_choice"] == "any"


def test_anthropic_pauses_a_turn_and_wants_it_sent_again(server):
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
    server.queue(
        {"content": [THINKING, search], "stop_reason": "pause_turn"}, reply("anthropic", "Found.")
    )
    assert Agent(model_at(server, "anthropic")).run("Search.").output == "Found."
    assert history(server.requests[1].body)[-1] == {
        "role": "assistant",
        "content": [THINKING, search],
    }


def test_anthropic_binds_thinking_to_the_tools_before_it(server):
    server.queue(
        thoughtful(reply("anthropic", "", ("a", "tide", {"port": "all"}))), reply("anthropic", ".")
    )
    Agent(model_at(server, "anthropic"), [tide]).run("Tide?")
    before, after = (request.body for request in server.requests)
    assert [tool for tool in after["tools"] if not tool.get("defer_loading")] == before["tools"]
    assert after["messages"][1]["content"][0] == THINKING
    reference = {"type": "tool_reference", "tool_name": "read_result"}
    assert after["messages"][-1]["content"][0]["content"] == [reference]
    calls, results = ids(after)
    assert calls == results


def test_anthropic_binds_thinking_to_the_results_before_it(server):
    server.queue(
        thoughtful(reply("anthropic", "", ("a", "tide", {"port": "all"}))),
        thoughtful(reply("anthropic", "", ("b", "tide", {"port": "east"}))),
        error(400, "prompt is too long"),
        reply("anthropic", "High."),
    )
    assert Agent(model_at(server, "anthropic"), [tide]).run("Tide?").output == "High."
    assert [request.raw.count(b"c2ln") for request in server.requests] == [0, 1, 2, 1]


def test_anthropic_refuses_thinking_signed_under_other_instructions(server):
    refusal = error(400, "messages.1.content.0: Invalid `signature` in `thinking` block")
    server.queue(thoughtful(reply("anthropic", "Hi.")), refusal, reply("anthropic", "Salut."))
    model = model_at(server, "anthropic", retries=0)
    run = Agent(model, instructions="French.").run("Again", after=Agent(model).run("Hi"))
    assert run.output == "Salut."
    assert [request.raw.count(b"c2ln") for request in server.requests] == [0, 1, 0]


@pytest.mark.parametrize("stop", ["max_tokens", "end_turn"])
def test_anthropic_closes_a_block_as_incomplete(stop, server):
    call = {"type": "tool_use", "id": "a", "name": "tide", "input": {}}
    arguments = {"type": "input_json_delta", "partial_json": '{"port": "east"}'}
    events = [
        {"type": "message_start", "message": {"content": []}},
        {"type": "content_block_start", "index": 0, "content_block": call},
        {"type": "content_block_delta", "index": 0, "delta": arguments},
        {"type": "content_block_stop", "index": 0, "incomplete": True},
        {"type": "message_delta", "delta": {"stop_reason": stop}},
        {"type": "message_stop"},
    ]
    server.queue(Response(sse(events)), reply("anthropic", "Sorry."))
    run = Agent(model_at(server, "anthropic"), [tide]).run("Tide?")
    assert ["cut off" in call.result for call in run.calls] == [True] * (stop == "max_tokens")


def test_anthropic_needs_a_long_reply_streamed(server):
    server.queue(reply("anthropic", "Long."))
    assert ask(model_at(server, "anthropic", max_tokens=64_000)).text == "Long."
    assert server.requests[0].body["stream"] is True


def test_responses_ends_a_stream_with_no_output(server):
    (item,) = reply("openai", "", EAST)["output"]
    ending = {"type": "response.completed", "response": {"output": None}}
    server.queue(Response(sse([{"type": "response.output_item.done", "item": item}, ending])))
    assert ask(model_at(server, "openai"), stream=True).calls[0].arguments == {"port": "east"}


def test_responses_refuses_reasoning_without_the_item_after_it(server):
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2ln"}
    server.queue(
        reply("openai", stop="max_output_tokens") | {"output": [reasoning]}, reply("openai", "Hi.")
    )
    agent = Agent(model_at(server, "openai"))
    with pytest.raises(ModelError, match="cut off") as caught:
        agent.run("Hi")
    assert agent.run("Shorter", after=caught.value.run).output == "Hi."
    assert b"rs_1" not in server.requests[1].raw


def test_gemini_wants_its_id_and_signature_back_on_the_same_part(server, tmp_path):
    def agent():
        return Agent(model_at(server, "gemini"), [tide], journal=tmp_path / "runs.db")

    body = reply("gemini", "", ("own:1", "tide", {"port": "east"}), ("", "tide", {"port": "west"}))
    parts = body["candidates"][0]["content"]["parts"]
    parts[0]["thoughtSignature"] = "c2ln"
    parts.append({"text": "", "thoughtSignature": "bGFzdA=="})
    server.queue(body, error(400, "Down."), reply("gemini", "High."))
    with pytest.raises(ModelError) as caught:
        agent().run("Tide?")
    agent().resume(caught.value.run.id)

    resumed = server.requests[2].body
    assert history(resumed)[1] == {"role": "model", "parts": parts}
    assert ids(resumed) == (["own:1", None], ["own:1", None])


def test_gemini_says_nothing_after_a_tool(server):
    server.queue(reply("gemini", "", EAST), {"candidates": [{"finishReason": "STOP"}]})
    assert Agent(model_at(server, "gemini"), [tide]).run("Tide?").output == ""
    assert len(server.requests) == 2


def test_gemini_continues_a_long_reply_by_token(server):
    first = reply("gemini", "One, ", stop="CONTINUATION")
    first["candidates"][0]["continuationToken"] = "dG9rZW4="
    server.queue(first, reply("gemini", "two."))
    got = ask(model_at(server, "gemini"))
    assert (got.text, got.stop, got.usage.output_tokens) == ("One, two.", "complete", 40)
    assert server.requests[1].body == server.requests[0].body | {"continuationToken": "dG9rZW4="}


def test_gemini_takes_a_ref_key_in_a_result_for_a_reference(server):
    def schema() -> dict:
        """A schema."""
        return {"$ref": "#/a"}

    server.queue(reply("gemini", "", ("", "schema", {})), reply("gemini", "."))
    Agent(model_at(server, "gemini"), [schema]).run("Schema?")
    response = history(server.requests[1].body)[2]["parts"][0]["functionResponse"]["response"]
    assert json.loads(response["output"]) == {"$ref": "#/a"}
