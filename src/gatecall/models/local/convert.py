"""Turns a folder of llama safetensors into a Q8_0 GGUF, holding one tensor in memory at a time.

A model that this conversion would get subtly wrong is refused instead.
"""

import json
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf.utility import LocalTensor, SafetensorsLocal
from numpy.typing import NDArray

from gatecall.state.errors import ModelError

_Q8 = gguf.GGMLQuantizationType.Q8_0
_F32 = gguf.GGMLQuantizationType.F32
_READABLE = {
    "BF16": gguf.GGMLQuantizationType.BF16,
    "F16": gguf.GGMLQuantizationType.F16,
    "F32": _F32,
}


def check_config(folder: Path) -> None:
    """Refuse early, from `config.json` alone, so that no weights are downloaded in vain."""
    config = _read(folder / "config.json")
    if config.get("model_type") != "llama":
        raise _refusal(f"its architecture is {config.get('model_type')!r}, not 'llama'")
    for feature in ("rope_scaling", "quantization_config", "attention_bias", "mlp_bias"):
        if config.get(feature):
            raise _refusal(f"it uses {feature}")
    if _rope(config).get("rope_type", "default") != "default":
        raise _refusal("it uses rope_scaling")


def check_tokenizer(folder: Path) -> str:
    """llama.cpp's name for the way this tokenizer splits text."""
    tokenizer = _read(folder / "tokenizer.json")
    splitter = tokenizer.get("pre_tokenizer") or {}
    steps = splitter.get("pretokenizers", [splitter])
    if tokenizer["model"].get("type") == "BPE" and not tokenizer.get("normalizer"):
        match steps:
            case [{"type": "Digits", "individual_digits": True}, {"type": "ByteLevel"}]:
                return "smollm"
            case [{"type": "ByteLevel"}]:
                return "gpt-2"
    raise _refusal("its tokenizer is not a byte-level BPE like SmolLM2's or GPT-2's")


def convert(folder: Path, target: Path, name: str) -> None:
    check_config(folder)
    config = _read(folder / "config.json")
    tensors = _find_tensors(folder, config["num_hidden_layers"])
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_name(name)
    _describe_network(writer, config)
    _describe_tokenizer(writer, folder, config["vocab_size"])
    for key, tensor in tensors.items():
        kind = _stored_as(tensor)
        shape = gguf.quant_shape_to_byte_shape(tensor.shape, kind)
        writer.add_tensor_info(key, shape, np.dtype(np.uint8), int(np.prod(shape)), kind)
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for key, tensor in tensors.items():
            values = gguf.dequantize(tensor.mmap_bytes(), _READABLE[tensor.dtype])
            values = values.reshape(tensor.shape)
            if key.endswith(("attn_q.weight", "attn_k.weight")):
                values = _interleave(values, _head_size(config))
            writer.write_tensor_data(gguf.quantize(values, _stored_as(tensor)))
    finally:
        writer.close()


def _find_tensors(folder: Path, layers: int) -> dict[str, LocalTensor]:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    tensors = {}
    for file in sorted(folder.glob("model*.safetensors")):
        for original, tensor in SafetensorsLocal(file).tensors.items():
            if original.endswith(".inv_freq"):  # The engine derives it from the RoPE base.
                continue
            key = names.get_name(original, try_suffixes=(".weight",))
            if key is None or tensor.dtype not in _READABLE:
                raise _refusal(f"it has the unexpected tensor {original} ({tensor.dtype})")
            tensors[key] = tensor
    if not tensors:
        raise _refusal("it has no model.safetensors")
    return tensors


def _stored_as(tensor: LocalTensor) -> gguf.GGMLQuantizationType:
    block = gguf.GGML_QUANT_SIZES[_Q8][0]
    return _Q8 if len(tensor.shape) == 2 and tensor.shape[1] % block == 0 else _F32


def _interleave(rows: NDArray[Any], head_size: int) -> NDArray[Any]:
    """Transformers rotates row i of a head with row i + size/2; ggml rotates neighbours."""
    halves = rows.reshape(-1, 2, head_size // 2, rows.shape[1])
    return halves.transpose(0, 2, 1, 3).reshape(rows.shape)


def _describe_network(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    heads = config["num_attention_heads"]
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config.get("num_key_value_heads") or heads)
    writer.add_key_length(_head_size(config))
    writer.add_value_length(_head_size(config))
    writer.add_rope_dimension_count(_head_size(config))
    writer.add_rope_freq_base(_rope(config).get("rope_theta", 10_000))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def _describe_tokenizer(writer: gguf.GGUFWriter, folder: Path, size: int) -> None:
    splitter = check_tokenizer(folder)
    tokenizer = _read(folder / "tokenizer.json")
    tokens = [f"[unused {number}]" for number in range(size)]
    kinds = [gguf.TokenType.UNUSED] * size
    for text, number in tokenizer["model"]["vocab"].items():
        tokens[number], kinds[number] = text, gguf.TokenType.NORMAL
    for added in tokenizer.get("added_tokens", ()):
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]], kinds[added["id"]] = added["content"], kind
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitter)
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    special = gguf.SpecialVocab(folder, load_merges=True, n_vocab=size)
    special.add_special_token.setdefault("bos", False)
    special.add_to_gguf(writer, quiet=True)


def _head_size(config: dict[str, Any]) -> int:
    return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])


def _rope(config: dict[str, Any]) -> dict[str, Any]:
    """Newer configs nest these settings; older ones keep them at the top."""
    return config.get("rope_parameters") or config


def _read(file: Path) -> dict[str, Any]:
    if not file.is_file():
        raise _refusal(f"it has no {file.name}")
    return dict(json.loads(file.read_bytes()))


def _refusal(reason: str) -> ModelError:
    return ModelError(
        f"This model cannot be converted: {reason}. "
        "Name a GGUF of it instead, as local:PATH.gguf or local:OWNER/REPO/FILE.gguf."
    )
