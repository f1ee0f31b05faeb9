"""A policy written as ordered TOML rules. Whatever might be a slip is an error, never an allow."""

import os
import tomllib
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal

import msgspec

from gatecall.gate.conditions import check_against, compile_condition
from gatecall.gate.verdict import Allow, Ask, CheckedCall, Deny, Verdict
from gatecall.tools.schema import suggest
from gatecall.tools.tool import Tool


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
        check_against(written.when, [tools[name].schema for name in self.names])
        self.conditions = {
            name: compile_condition(name, schema, must_be_sure=written.action == "allow")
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
