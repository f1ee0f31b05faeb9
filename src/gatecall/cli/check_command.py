"""`gatecall check`. The library is imported only when it runs."""

import json
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from gatecall.cli import options
from gatecall.cli.terminal import Mistake, mistakes, one_line, stdout_for_the_answer, write

if TYPE_CHECKING:
    from gatecall.front.lint.report import Report


@click.command()
@options.tools
@click.option(
    "--model",
    multiple=True,
    metavar="NAME",
    help="Check for this model's provider too. It needs no key. Can be repeated.",
)
@options.as_json
def check(as_json: bool, **given: Any) -> None:
    """Show the tools as a model sees them, and what to fix.

    No tool is run and no model is asked. Exit status: 0 no findings, 1 findings, 2 usage.
    """
    import msgspec

    with stdout_for_the_answer() as out, mistakes():
        report = _report(given)
        lines = [json.dumps(msgspec.to_builtins(report), indent=2)] if as_json else _lines(report)
        write(out, "\n".join(lines) + "\n")
    sys.exit(1 if report.findings else 0)


def _report(given: dict[str, Any]) -> "Report":
    from gatecall.cli.assemble import Options, gather_tools
    from gatecall.cli.load import load_agent
    from gatecall.front.lint.report import lint
    from gatecall.gate.rules import Rules

    chosen = Options(**given)
    own = load_agent(chosen.agent).setup.rules if chosen.agent else Rules(())
    if chosen.policy and own.policies:
        raise Mistake(f"{chosen.agent} has a policy of its own. Leave out --policy.")
    rules = Rules([*own.given, *gather_tools(chosen)], policy=chosen.policy or own.policy_source)
    if not rules.tools:
        raise Mistake("There are no tools to check. Name some, as with --tools FILE_OR_MODULE.")
    return lint(rules, chosen.model)


def _lines(report: "Report") -> Iterator[str]:
    for view in report.views:
        for entry in view.tools:
            late = ", once a search finds it" if entry.searchable else ""
            yield f"{one_line(entry.name)} ({entry.effect}): about {entry.tokens:,} tokens{late}"
            yield json.dumps(entry.definition, indent=2, ensure_ascii=False) + "\n"
        yield f"About {view.tokens:,} tokens in each request to {view.model or 'a model'}.\n"
    for finding in report.findings:
        subject = [" and ".join(map(one_line, finding.tools)), finding.model]
        yield f"{' on '.join(filter(None, subject))} [{finding.rule}]"
        yield f"  {finding.problem}\n  Fix: {finding.fix}\n"
    count = len(report.findings)
    yield f"{count or 'No'} finding{'' if count == 1 else 's'}."
