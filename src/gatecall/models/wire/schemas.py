"""Adapts a tool's JSON Schema to what a provider accepts.

An adapted schema only guides the model: the gate enforces the original. A rule that a provider
cannot take is moved into a description.
"""

from collections.abc import Callable, Collection, Iterator
from typing import Any, TypeVar, cast

from gatecall.models.wire.encoding import Json, encode

T = TypeVar("T")

_SCHEMA_MAPS = ("properties", "$defs", "definitions", "patternProperties")
_SCHEMA_LISTS = ("anyOf", "oneOf", "allOf", "prefixItems")
_SCHEMA_VALUES = ("items", "additionalProperties")
_COMBINATORS = ("anyOf", "oneOf", "allOf")
NOT_AT_ROOT = (*_COMBINATORS, "not", "enum", "const")

_STRICT_FORMATS = {
    "date-time",
    "time",
    "date",
    "duration",
    "email",
    "hostname",
    "ipv4",
    "ipv6",
    "uuid",
}
_STRICT_DEPTH = 5
_STRICT_SIZE = 100

# Unions and references count against limits that Anthropic sets on a whole request.
ANTHROPIC_STRICT = frozenset(
    {"type", "title", "description", "properties", "required", "additionalProperties"}
    | {"items", "enum", "const", "format"}
)
OPENAI_STRICT = ANTHROPIC_STRICT | (
    {"anyOf", "$ref", "$defs", "minItems", "maxItems", "multipleOf"}
    | {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
)
_GEMINI = frozenset(
    {"$defs", "$ref", "type", "format", "title", "description", "enum", "anyOf", "required"}
    | {"items", "prefixItems", "minItems", "maxItems", "minimum", "maximum"}
    | {"properties", "additionalProperties"}
)


def fits_strict(schema: Json, keywords: Collection[str]) -> bool:
    """Whether the schema is in a provider's strict subset just as it stands.

    It is never rewritten to fit: a required stand-in for an optional parameter would take its
    default away, and closing an object would take its keys away.
    """
    return schema.get("type") == "object" and "anyOf" not in schema and _fits(schema, keywords, 0)


def with_object_root(schema: Json) -> Json:
    """The schema with a plain object at its root, which every provider demands."""
    root = _inlined(schema, schema)
    rules = {keyword: root.pop(keyword) for keyword in NOT_AT_ROOT if keyword in root}
    offered: dict[str, list[Any]] = {}
    for keyword in _COMBINATORS:
        for branch in rules.get(keyword, ()):
            branch = _inlined(branch, schema)
            for name, part in branch.get("properties", {}).items():
                if part not in offered.setdefault(name, []):
                    offered[name].append(part)
            if keyword == "allOf" and (required := branch.get("required")):
                root["required"] = list(dict.fromkeys([*root.get("required", ()), *required]))
    merged = {name: {"anyOf": parts} if parts[1:] else parts[0] for name, parts in offered.items()}
    root |= {"type": "object", "properties": merged | root.get("properties", {})}
    return _noting(root, rules)


def for_openai(schema: Json) -> Json:
    """OpenAI refuses an array without `items`, strict or not."""

    def complete(node: Json) -> Json:
        kind = node.get("type")
        is_array = "array" in (kind if isinstance(kind, list) else [kind])
        return node | {"items": {}} if is_array and "items" not in node else node

    return _rewrite(with_object_root(schema), complete)


def for_gemini(schema: Json) -> Json:
    root = with_object_root(schema)
    looping = looping_references(root)

    def loosen(node: Json) -> Json:
        """Gemini unrolls a loop of references only through properties that are optional."""
        properties = node.get("properties", {})
        required = node.get("required")
        if not isinstance(required, list):
            return node
        lifted = [name for name in required if looping & _references(properties.get(name))]
        kept = [name for name in required if name not in lifted]
        return _noting(node | {"required": kept}, {"required": lifted}) if lifted else node

    for section in ("$defs", "definitions"):
        for name, part in root.get(section, {}).items():
            if f"#/{section}/{name}" in looping:
                root[section] = root[section] | {name: _rewrite(part, loosen)}
    return _rewrite(loosen(root) if "#" in looping else root, _in_gemini_keywords)


def _in_gemini_keywords(node: Json) -> Json:
    if len(node.get("allOf", ())) == 1 and isinstance(node["allOf"][0], dict):
        node = node.pop("allOf")[0] | node
    if "const" in node:
        node["enum"] = [node.pop("const")]
    if "oneOf" in node and "anyOf" not in node:
        node["anyOf"] = node.pop("oneOf")
    if "definitions" in node:
        node["$defs"] = node.pop("definitions") | node.get("$defs", {})
    if isinstance(node.get("items"), list):
        node["prefixItems"] = node.pop("items")
    if "patternProperties" in node:
        node.pop("additionalProperties", None)  # Alone, it would forbid the patterned keys.
    unsupported = node.keys() - _GEMINI
    if any(type(value) not in (str, int, float) for value in node.get("enum", ())):
        unsupported.add("enum")
    rules = {keyword: node.pop(keyword) for keyword in sorted(unsupported)}
    node = _noting(node, {k: v for k, v in rules.items() if k[:1] != "$" and k != "discriminator"})
    if isinstance(node.get("$ref"), str):
        node["$ref"] = (
            node["$ref"].replace("#/definitions/", "#/$defs/").replace("/oneOf/", "/anyOf/")
        )
        if len(node) > 1:  # A reference may have no siblings.
            node["anyOf"] = [{"$ref": node.pop("$ref")}]
    return node


def _fits(node: Any, keywords: Collection[str], depth: int) -> bool:
    if not isinstance(node, dict) or depth > _STRICT_DEPTH or any(k not in keywords for k in node):
        return False
    if "$ref" in node:
        return len(node) == 1 and node["$ref"].startswith("#/$defs/")
    kind, values = node.get("type"), node.get("enum", ())
    if not (isinstance(kind, str) or "anyOf" in node) or (kind == "array" and "items" not in node):
        return False
    if node.get("format", "date") not in _STRICT_FORMATS or len(values) > _STRICT_SIZE:
        return False
    if any(isinstance(value, dict | list) for value in (*values, node.get("const"))):
        return False
    if kind == "object" and not (
        node.get("additionalProperties") is False
        and "properties" in node
        and len(node["properties"]) <= _STRICT_SIZE
        and node["properties"].keys() == set(node.get("required", ()))
    ):
        return False
    children = [*node.get("properties", {}).values(), *node.get("$defs", {}).values()]
    children += [*node.get("anyOf", ()), *([node["items"]] if "items" in node else ())]
    return all(_fits(child, keywords, depth + 1) for child in children)


def _rewrite(node: T, change: Callable[[Json], Json]) -> T:
    """A copy with `change` applied to every subschema, innermost first."""
    if isinstance(node, list):
        return cast(T, [_rewrite(part, change) for part in node])
    if not isinstance(node, dict):
        return node
    copy = dict(node)
    for keyword, value in node.items():
        if keyword in _SCHEMA_MAPS:
            copy[keyword] = {name: _rewrite(part, change) for name, part in value.items()}
        elif keyword in _SCHEMA_LISTS or keyword in _SCHEMA_VALUES:
            copy[keyword] = _rewrite(value, change)
    return cast(T, change(copy))


def _noting(node: Json, rules: Json) -> Json:
    if not rules:
        return node
    note = f"{node.get('description', '')} Also: {encode(rules).decode()}"
    return node | {"description": note.lstrip()}


def _inlined(node: Any, root: Json) -> Json:
    """A copy of the node, with what its own `$ref` points to in place of it."""
    copy: Json = dict(node) if isinstance(node, dict) else {}
    target = _target(copy.get("$ref"), root)
    if isinstance(target, dict):
        del copy["$ref"]
        return target | copy
    return copy


def _target(reference: Any, root: Json) -> Any:
    if not (isinstance(reference, str) and reference.startswith("#")):
        return None
    target: Any = root
    for step in reference.split("/")[1:]:
        step = step.replace("~1", "/").replace("~0", "~")
        target = target.get(step) if isinstance(target, dict) else None
    return target


def _references(node: Any) -> set[str]:
    def walk(value: Any) -> Iterator[str]:
        if isinstance(value, dict):
            if isinstance(value.get("$ref"), str):
                yield value["$ref"]
            value = list(value.values())
        if isinstance(value, list):
            for part in value:
                yield from walk(part)

    return set(walk(node))


def looping_references(root: Json) -> set[str]:
    leads_to = {ref: _references(_target(ref, root)) for ref in _references(root)}
    looping = set()
    for start, direct in leads_to.items():
        reached, frontier = set[str](), direct
        while frontier:
            reached |= frontier
            frontier = {ref for step in frontier for ref in leads_to[step]} - reached
        if start in reached:
            looping.add(start)
    return looping
