"""A Python type as a closed JSON Schema, and JSON as a value of that type.

The schema decides what is accepted, so `true` is no integer and no key is dropped. pydantic then
builds the value and runs the type's own validators.
"""

import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import msgspec
from pydantic import PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter, ValidationError
from pydantic._internal import _generate_schema
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import SchemaError, core_schema

from gatecall.tools.repair import DECIMAL_MARK, keep_decimals
from gatecall.tools.schema import Invalid, Schema, SchemaCheck, locate, rewrite

UNUSABLE_TYPE = (PydanticUserError, PydanticUndefinedAnnotation, SchemaError)

_building = threading.RLock()


class Typed:
    def __init__(self, annotation: Any, namespace: Mapping[str, Any] | None = None) -> None:
        generator = _Generator()
        with _accepting_typing_typeddict():
            adapter = TypeAdapter[Any](annotation)
            adapter.rebuild(_types_namespace=namespace or {})
        marked = rewrite(generator.generate(adapter.core_schema), _close)
        self.schema: Schema = rewrite(marked, _tidy)
        self._has_decimals = generator.has_decimals
        self._check = SchemaCheck(marked, repair_scalars=True)
        self._build = adapter.validator.validate_json

    def validate(self, value: Any, text: str) -> Any:
        """Build the typed value from `text`, which is `value` as JSON."""
        conforming = self._check.conform(value)
        if self._has_decimals:  # pydantic would read the numbers as floats first.
            conforming = self._check.conform(keep_decimals(text, self._check.schema))
        try:
            return self._build(text if conforming is value else msgspec.json.encode(conforming))
        except ValidationError as error:
            faults = error.errors(include_url=False, include_input=False)
            raise Invalid(f"{locate(fault['loc'])}: {fault['msg']}" for fault in faults) from None


class _Generator(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012
    has_decimals = False

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def sort(self, value: Schema, parent_key: str | None = None) -> Schema:
        return value

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> Schema:
        self.has_decimals = True
        generated = super().decimal_schema(schema)
        for option in generated.get("anyOf", [generated]):
            option[DECIMAL_MARK] = True
        return generated


def _close(node: Schema) -> Schema:
    if "properties" in node:
        node.setdefault("additionalProperties", False)
    return node


def _tidy(node: Schema) -> Schema:
    """Titles cost tokens and tell the model nothing that the names do not."""
    return {key: value for key, value in node.items() if key not in ("title", DECIMAL_MARK)}


@contextmanager
def _accepting_typing_typeddict() -> Iterator[None]:
    """On Python 3.11 pydantic refuses `typing.TypedDict`, at any depth, for want of its bases.

    It needs those only to inherit pydantic settings, which a plain TypedDict does not have.
    """
    with _building:
        _generate_schema._SUPPORTS_TYPEDDICT = True
        try:
            yield
        finally:
            _generate_schema._SUPPORTS_TYPEDDICT = sys.version_info >= (3, 12)
