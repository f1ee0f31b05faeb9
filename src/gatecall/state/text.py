"""The one encoding of a value as text, for the model, the journal and traces alike."""

from functools import partial
from typing import Any

from pydantic_core import PydanticSerializationError, to_json


def as_text(value: Any) -> str:
    """A string as it is, anything else as compact JSON. Never empty, which providers refuse."""
    if isinstance(value, str) and value:
        return encodable(str.__str__(value))  # Of a subclass too, such as an enum's member.
    try:
        return _to_json(value).decode()
    except PydanticSerializationError:
        return _to_json(_spelt_out(value), bytes_mode="base64").decode()


def text_or_blank(value: Any) -> str:
    return as_text(value) if value else ""


def encodable(text: str) -> str:
    """Spell out lone surrogates, which undecodable file names have and UTF-8 cannot carry."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _spelt_out(value: Any) -> Any:
    if isinstance(value, dict):
        return {_spelt_out(key): _spelt_out(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set):
        return tuple(map(_spelt_out, value))
    return encodable(value) if isinstance(value, str) else value


def _describe(value: Any) -> Any:
    # An array's str() leaves out most of its items.
    return value.tolist() if hasattr(value, "tolist") else str(value)


_to_json = partial(to_json, inf_nan_mode="strings", fallback=_describe)
