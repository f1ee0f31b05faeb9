"""Validated values as JSON, in which equal amounts are equal and compare as numbers."""

import dataclasses
import math
import re
from decimal import Decimal
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

_PLAIN = {str, int, bool, type(None)}


def plain(value: Any) -> Any:
    """The same in every process. An amount that no float can hold stays a Decimal."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, dict):
        return {
            key if type(key) is str else str(plain(key)): (
                item if type(item) in _PLAIN else plain(item)
            )
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(plain, value), key=repr)
    if isinstance(value, Decimal) and value.is_finite():
        if Decimal(repr(float(value))) != value:
            return value
        return int(value) if value == value.to_integral_value() else float(value)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="backslashreplace")
    if isinstance(value, BaseModel):
        fields = dict(value.__iter__())  # A field named keys would make it pass for a mapping.
        return plain(fields["root"] if value.__pydantic_root_model__ else fields)
    if dataclasses.is_dataclass(value):
        return {f.name: plain(getattr(value, f.name, None)) for f in dataclasses.fields(value)}
    return to_jsonable_python(value, fallback=_describe)


def _describe(value: Any) -> str:
    return re.sub(" at 0x[0-9A-Fa-f]+", "", repr(value))
