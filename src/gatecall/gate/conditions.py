"""A policy rule's conditions: JSON Schema that leans the safe way, checked for slips."""

import re
from datetime import date, time
from functools import partial
from typing import Any

import jsonschema_rs

from gatecall.tools.repair import alternatives
from gatecall.tools.schema import Schema, rewrite, suggest

# JSON Schema passes a keyword that is meant for another type: null is "at most 50".
_KEYWORDS_BY_TYPE = {
    "number": {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"},
    "string": {"pattern", "minLength", "maxLength", "format"},
    "array": {"items", "prefixItems", "contains", "minItems", "maxItems", "uniqueItems"},
    "object": {"properties", "required", "additionalProperties", "propertyNames", "maxProperties"},
}
_KEYWORDS = {"type", "const", "enum", "not", "allOf", "anyOf", "oneOf", "if", "then", "else"}.union(
    *_KEYWORDS_BY_TYPE.values()
)


def check_against(conditions: Schema, schemas: list[Schema]) -> None:
    """A condition on a misspelt argument, or on a value it cannot have, would never hold."""

    def check(wanted: Schema, declared: list[tuple[Any, Schema]]) -> None:
        options = [(o, root) for schema, root in declared for o in alternatives(schema, root)]
        for value in [wanted["const"]] if "const" in wanted else _listed(wanted.get("enum")):
            _check_value(value, [option for option, _ in options])
        for keyword in ("not", "allOf", "anyOf", "oneOf", "if", "then", "else"):
            for part in _listed(wanted.get(keyword)):
                if isinstance(part, dict):
                    check(part, declared)
        known = [name for option, _ in options for name in option.get("properties", ())]
        for name, condition in wanted.get("properties", {}).items():
            if known and name not in known:
                raise ValueError(f"when: {name!r} is not among the arguments ({', '.join(known)})")
            if isinstance(condition, dict):
                check(condition, [(o.get("properties", {}).get(name), r) for o, r in options])
        for items in (wanted.get("items"), wanted.get("contains")):
            if isinstance(items, dict):
                check(items, [(option.get("items"), root) for option, root in options])

    check({"properties": conditions}, [(schema, schema) for schema in schemas])


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _check_value(value: Any, options: list[Schema]) -> None:
    """A condition sees the validated value, which may not be spelt as the model sent it."""
    if isinstance(value, date | time):
        raise ValueError(f"when: put {value.isoformat()} in quotes")
    types = {kind for option in options for kind in _listed(option.get("type"))}
    formats = {option.get("format") for option in options}
    is_typed = options and all("type" in option for option in options)
    if is_typed and not jsonschema_rs.is_valid({"type": sorted(types)}, value):
        raise ValueError(f"when: {value!r} can never match, as the type is {' or '.join(types)}")
    if "password" in formats:
        raise ValueError("when: a secret is hidden from conditions. Use a policy function")
    if isinstance(value, str) and "number" in types and re.fullmatch(r"-?\d+(\.\d+)?", value):
        raise ValueError(f"when: amounts are compared as numbers, so write {value} with no quotes")
    if isinstance(value, str) and "uri" in formats and re.fullmatch(r"https?://[^/]+", value):
        raise ValueError(f'when: a validated URL has a path, so write "{value}/"')


def compile_condition(name: str, schema: Schema, *, must_be_sure: bool) -> jsonschema_rs.Validator:
    """In doubt, a condition of an ask or a deny holds, and a condition of an allow does not."""

    def tighten(sure: bool, node: Schema) -> Schema:
        if not node:
            raise ValueError(f"when.{name}: an empty condition holds for everything")
        for keyword in sorted(node.keys() - _KEYWORDS):
            hint = suggest(keyword, _KEYWORDS).removesuffix("?")
            raise ValueError(f"when.{name}: {keyword!r} is not a keyword of conditions.{hint}")
        types = [kind for kind, keywords in _KEYWORDS_BY_TYPE.items() if keywords & node.keys()]
        if "not" in node:
            node["not"] = rewrite(node["not"], partial(tighten, not sure), but="not")
        if sure and types:
            node.setdefault("type", types)
            if "properties" in node:
                node.setdefault("required", list(node["properties"]))
        return node

    try:
        return jsonschema_rs.validator_for(
            rewrite(schema, partial(tighten, must_be_sure), but="not"),
            validate_formats=True,
            ignore_unknown_formats=False,
            offline=True,
        )
    except jsonschema_rs.ValidationError as error:
        raise ValueError(f"when.{name}: {error.message}") from None
