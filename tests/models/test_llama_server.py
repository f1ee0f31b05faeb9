"""The client against a real server: llama.cpp's, with a very small model."""

import asyncio
import shutil
import socket
import subprocess
import time
from contextlib import closing, suppress
from http.client import HTTPConnection
from typing import Literal

import pytest

from gatecall import Agent, Model, ModelError, tool
from gatecall.state.errors import ContextFull
from gatecall.state.events import TextDelta

pytestmark = [pytest.mark.real_model, pytest.mark.usefixtures("bare_environment")]

KEY = "a-key-for-this-test"
# The model's own template has no place for tools, and it calls one only after seeing examples.
TEMPLATE = """\
{%- if tools %}<|im_start|>system
Tools: {{ tools | tojson }}<|im_end|>
{% for port in ['west', 'east', 'west'] %}<|im_start|>user
How is the tide at the {{ port }} port?<|im_end|>
<|im_start|>assistant
<tool_call>
{"name": "tide", "arguments": {"port": "{{ port }}"}}
</tool_call><|im_end|>
<|im_start|>tool
The tide is low in the {{ port }}.<|im_end|>
<|im_start|>assistant
It is low.<|im_end|>
{% endfor %}{% endif %}
{%- for message in messages %}<|im_start|>{{ message.role }}
{{ message.content or '' }}
{%- for call in message.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    if not (program := shutil.which("llama-server")):
        pytest.skip("llama-server is not on PATH; conda-forge's llama.cpp package has it")
    from gatecall.models.local.weights import find_gguf

    folder = tmp_path_factory.mktemp("llama")
    (template := folder / "template.jinja").write_text(TEMPLATE)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [program, "--model", find_gguf("HuggingFaceTB/SmolLM2-135M-Instruct")]
    command += ["--jinja", "--chat-template-file", template, "--api-key", KEY]
    command += f"--host 127.0.0.1 --port {port} --ctx-size 1024 --parallel 1 --threads 1".split()
    log = folder / "server.log"
    with log.open("w") as out, subprocess.Popen(command, stdout=out, stderr=out) as server:
        try:
            deadline = time.monotonic() + 120
            while not is_ready(port):
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def is_ready(port):
    with closing(HTTPConnection("127.0.0.1", port, timeout=5)) as connection, suppress(OSError):
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False


def model_at(url, provider="llamacpp", *, extra_body=(), **settings):
    settings = {"api_key": KEY, "max_tokens": 100} | settings
    base_url = f"{url}/v1" if provider == "openai" else url
    extra_body = dict(extra_body, temperature=0)
    return Model(f"{provider}:smol", base_url=base_url, extra_body=extra_body, **settings)


def test_a_streamed_reply_equals_a_whole_one(url):
    model = model_at(url, max_tokens=12, extra_body={"cache_prompt": False})
    question = "What is the capital of France?"
    whole, streamed = (asyncio.run(model.ask(question, stream=s)) for s in (False, True))
    assert "Paris" in whole.text
    assert (streamed.text, streamed.stop, streamed.usage) == (whole.text, whole.stop, whole.usage)
    assert whole.usage.input_tokens > 5


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("provider", ["llamacpp", "openai", "anthropic"])
def test_a_call_is_run_and_its_result_accepted(url, provider, stream):
    @tool(effect="read")
    def tide(port: Literal["east", "west"]) -> str:
        """The tide at a port."""
        return f"The tide is high in the {port}."

    agent = Agent(model_at(url, provider, tool_choice="required"), [tide])
    if stream:
        *events, last = agent.stream("How is the tide at the east port?")
        run = last.run
        assert "".join(e.text for e in events if isinstance(e, TextDelta)).endswith(run.output)
    else:
        run = agent.run("How is the tide at the east port?")
    assert (run.calls[0].name, run.calls[0].status) == ("tide", "ok")
    assert run.status == "done"
    assert run.usage.cached_input_tokens > 0


def test_a_reply_at_the_token_limit_is_cut_off(url):
    assert asyncio.run(model_at(url, max_tokens=2).ask("Tell a long story.")).stop == "cut_off"


@pytest.mark.parametrize("stream", [False, True])
def test_a_prompt_beyond_the_context_is_recognised(url, stream):
    with pytest.raises(ContextFull):
        asyncio.run(model_at(url).ask("word " * 2000, stream=stream))


def test_a_wrong_key_gets_the_servers_message(url):
    with pytest.raises(ModelError, match="Invalid API Key"):
        asyncio.run(model_at(url, api_key="wrong").ask("Hi"))
