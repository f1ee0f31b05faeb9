"""A policy written as ordered TOML rules. Whatever might be a slip is an error, never an allow."""

import os
import tomllib
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any, Literal

import jsonschema_rs
import msgspec

from gatecall.gate.verdict import Allow, Ask, CheckedCall, Deny, Verdict
from gatecall.tools.repair import alternatives
from gatecall.tools.schema import Schema, rewrite, suggest
from gatecall.tools.tool import Tool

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


class _Written(msgspec.Struct, forbid_unknown_fields=True):
    action: Literal["allow", "ask", "deny"]
    tool: str | None = None
    glob: str | None = None
    when: dict[str, dict[str, Any]] = {}
    reason: str | None = None
    after_untrusted: bool = False


class _Rule:
    def __init__(self, written: _Written, tools: Mapping[str, Tool]) -> None:
        if (written.tool is None) == (written.glob is None):
            raise ValueError('give either tool = "name" or glob = "pattern"')
        if written.tool is not None and written.tool not in tools:
            raise ValueError(
                f"there is no tool {written.tool!r}.{suggest(written.tool, tools)} "
                "For a pattern, or a tool that may be absent, write glob instead of tool"
            )
        if written.after_untrusted and written.action != "allow":
            raise ValueError('after_untrusted goes with action = "allow" only')
        self.names = {
            name for name in tools if name == written.tool or fnmatchcase(name, written.glob or "")
        }
        _check_names(written.when, [tools[name].schema for name in self.names])
        self.conditions = {
            name: _compile(name, schema, must_be_sure=written.action == "allow")
            for name, schema in written.when.items()
        }
        reason = [written.reason] if written.reason else []
        self.verdict: Verdict = {
            "allow": Allow(after_untrusted=written.after_untrusted),
            "ask": Ask(*reason),
            "deny": Deny(*reason),
        }[written.action]  # type: ignore[assignment]

    def matches(self, call: CheckedCall) -> bool:
        return call.name in self.names and all(
            condition.is_valid(call.exact.get(name)) for name, condition in self.conditions.items()
        )


class PolicyFile:
    """The first rule that matches decides. If none does, the tool's effect does."""

    def __init__(self, path: str | os.PathLike[str], tools: Mapping[str, Tool]) -> None:
        self._rules: list[_Rule] = []
        for number, table in enumerate(_read(Path(path)), 1):
            try:
                self._rules.append(_Rule(msgspec.convert(table, _Written), tools))
            except msgspec.ValidationError as error:
                raise ValueError(
                    f"{path}, rule {number}: {error}. A rule has tool or glob, an action (allow, "
                    "ask or deny), and may have reason, after_untrusted and conditions such as "
                    "when.amount = { maximum = 50 }."
                ) from None
            except ValueError as error:
                raise ValueError(f"{path}, rule {number}: {error}.") from None

    def __call__(self, call: CheckedCall) -> Verdict | None:
        return next((rule.verdict for rule in self._rules if rule.matches(call)), None)

    def always_denies(self, name: str) -> bool:
        for rule in self._rules:
            if name in rule.names and not (isinstance(rule.verdict, Deny) and rule.conditions):
                return isinstance(rule.verdict, Deny)
        return False


def _read(path: Path) -> list[Any]:
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"{path} is not valid TOML: {error}") from None
    rules = document.pop("rule", None)
    if document or not isinstance(rules, list):
        fault = f"has the unknown key {min(document)!r}" if document else "has no list of rules"
        raise ValueError(f"{path} {fault}. Start each rule with a [[rule]] line.")
    return rules


def _check_names(conditions: Schema, schemas: list[Schema]) -> None:
    """A condition on a misspelt argument would never say what its author meant."""

    def check(wanted: Schema, declared: list[tuple[Any, Schema]]) -> None:
        options = [(o, root) for schema, root in declared for o in alternatives(schema, root)]
        known = [name for option, _ in options for name in option.get("properties", ())]
        for name, condition in wanted.get("properties", {}).items():
            if known and name not in known:
                raise ValueError(f"when: {name!r} is not among the arguments ({', '.join(known)})")
            if isinstance(condition, dict):
                check(condition, [(o.get("properties", {}).get(name), r) for o, r in options])
        if isinstance(items := wanted.get("items"), dict):
            check(items, [(option.get("items"), root) for option, root in options])

    check({"properties": conditions}, [(schema, schema) for schema in schemas])


def _compile(name: str, schema: Schema, *, must_be_sure: bool) -> jsonschema_rs.Validator:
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
