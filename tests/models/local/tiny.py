"""Real llama models, small enough to make in a test, whose weights spell out one reply.

Each piece of the reply is a token, and the network is a table from each token to the next.
"""

import asyncio
import json
import subprocess
import sys
from pathlib import Path
from subprocess import DEVNULL, PIPE

import pytest

from gatecall.models.request import Catalog, Request
from gatecall.state.messages import (
    EchoedCall,
    ModelMessage,
    Result,
    ResultsMessage,
    Transcript,
    UserMessage,
)
from gatecall.state.values import Reply, ToolCall, ToolSpec

np = pytest.importorskip("numpy")
pytest.importorskip("gguf")
pytest.importorskip("xllamacpp")

WIDTH = 320
PLAIN = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
SMOLLM = "{# SmolLM #}" + PLAIN
WITH_TOOLS = (
    "{% if tools %}<|im_start|>system\nTools:{% for t in tools %} {{ t | tojson }}{% endfor %}"
    "<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content or '' }}"
    "{% for c in m.tool_calls or [] %}<tool_call>"
    '{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}'
    "</tool_call>{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)

TIDE = ToolSpec(
    "tide",
    "The tide at a port.",
    {
        "type": "object",
        "properties": {"port": {"type": "string", "enum": ["east", "west"]}},
        "required": ["port"],
        "additionalProperties": False,
    },
)


def request(prompt="Hello", tools=(), history=(), **options):
    return Request(Transcript([UserMessage(prompt), *history]), Catalog(tools), **options)


def ask(model, *arguments, emit=None, **options):
    return asyncio.run(model.reply(request(*arguments, **options), emit))


def answered(text):
    """A call to `TIDE`, and `text` as its result."""
    call = EchoedCall("1", "tide", '{"port": "east"}', "1")
    reply = Reply(calls=(ToolCall(call.name, call.arguments),))
    return [ModelMessage(reply, (call,)), ResultsMessage((Result(call, text),))]


def start(source, *options, prompt="Hello"):
    """The real command, in a process of its own."""
    command = [sys.executable, "-m", "gatecall", "run", prompt, "--model", f"local:{source}"]
    return subprocess.Popen(
        [*command, *options], stdin=DEVNULL, stdout=PIPE, stderr=PIPE, encoding="utf-8"
    )


def as_gguf(folder):
    from gatecall.models.local.convert import convert

    convert(Path(folder), Path(f"{folder}.gguf"), "tiny")
    return f"{folder}.gguf"


def make(folder: Path, script, *, template=PLAIN, endless=False, fallback=(), **config) -> str:
    """`fallback` are tokens to take, best first, when a grammar forbids the script's next one."""
    folder.mkdir(parents=True, exist_ok=True)
    letters = _byte_letters()
    pieces = ["".join(letters[byte] for byte in piece.encode()) for piece in [*script, *fallback]]
    vocabulary = list(dict.fromkeys(["<|im_start|>", "<|im_end|>", *letters, "~~", *pieces]))
    number = {token: at for at, token in enumerate(vocabulary)}
    order = [number[piece] for piece in pieces[: len(script)]]
    table = np.zeros((WIDTH, WIDTH), np.float32)
    for rank, piece in enumerate(pieces[len(script) :]):
        table[number[piece]] = 0.5 - rank / 20
    table[order[0]] = 1
    for token, following in zip(order, [*order[1:], order[0] if endless else 1], strict=True):
        table[following, token] = 2

    special = [{"id": at, "content": vocabulary[at], "special": True} for at in (0, 1)]
    files = {
        "config.json": {
            "model_type": "llama",
            "vocab_size": WIDTH,
            "hidden_size": WIDTH,
            "intermediate_size": 32,
            "num_hidden_layers": 1,
            "num_attention_heads": 1,
            "head_dim": 32,
            "max_position_embeddings": 8192,
            "rms_norm_eps": 1e-5,
            "bos_token_id": 0,
            "eos_token_id": 1,
        }
        | config,
        "tokenizer.json": {
            "added_tokens": special,
            "pre_tokenizer": {"type": "ByteLevel"},
            "model": {"type": "BPE", "vocab": number, "merges": ["~ ~"]},
        },
        "tokenizer_config.json": {"chat_template": template},
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    _save(folder / "model.safetensors", _weights(table))
    return str(folder)


def _byte_letters():
    """Byte-level BPE shows each unprintable byte as a letter from U+0100 on."""
    spare = iter(range(256, 512))
    printable = {*range(33, 127), *range(161, 256)} - {173}
    return [chr(byte if byte in printable else next(spare)) for byte in range(256)]


def _weights(table):
    inward = ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"]
    inward += ["mlp.gate_proj", "mlp.up_proj"]
    layer = dict.fromkeys(inward, np.zeros((32, WIDTH)))
    layer |= dict.fromkeys(["self_attn.o_proj", "mlp.down_proj"], np.zeros((WIDTH, 32)))
    layer |= dict.fromkeys(["input_layernorm", "post_attention_layernorm"], np.ones(WIDTH))
    return {
        "model.embed_tokens.weight": np.eye(WIDTH),
        "model.norm.weight": np.ones(WIDTH),
        "lm_head.weight": table,
        **{f"model.layers.0.{name}.weight": values for name, values in layer.items()},
    }


def _save(file, tensors):
    header, data = {}, b""
    for name, values in tensors.items():
        start, data = len(data), data + values.astype("<f4").tobytes()
        header[name] = {"dtype": "F32", "shape": values.shape, "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode()
    file.write_bytes(len(text).to_bytes(8, "little") + text + data)
