"""The commands and their options. What they do is imported only when one of them runs."""

import sys
from collections.abc import Callable
from functools import reduce
from typing import Any

import click

_AGENT_OPTIONS = [
    click.option(
        "--tools",
        multiple=True,
        metavar="FILE_OR_MODULE",
        help="Its TOOLS list, or else its public tools and functions. Can be repeated.",
    ),
    click.option("--files", metavar="FOLDER", help="Add tools for the files in this folder."),
    click.option("--sqlite", metavar="FILE", help="Add read-only tools for this database."),
    click.option("--agent", metavar="MODULE:NAME", help="Start from an Agent defined in Python."),
    click.option(
        "--model",
        multiple=True,
        metavar="NAME",
        help="Such as anthropic:ID. Repeat it for fallbacks. [default: $GATECALL_MODEL or local]",
    ),
    click.option("--base-url", metavar="URL", help="Where the model is served."),
    click.option("--instructions", metavar="TEXT", help="The system prompt."),
    click.option(
        "--policy", metavar="FILE", help="TOML rules that allow, ask about or deny calls."
    ),
    click.option(
        "--budget",
        multiple=True,
        metavar="NAME=NUMBER",
        help="A limit on rounds, calls, tokens, usd or seconds. [default: rounds=50]",
    ),
    click.option("--dry-run", is_flag=True, help="Report side effects instead of running them."),
    click.option(
        "--yes",
        is_flag=True,
        help="Approve calls, except a repeated one or one that follows an unknown outcome.",
    ),
]


def _agent_options(command: Callable[..., None]) -> Callable[..., None]:
    return reduce(lambda inner, option: option(inner), reversed(_AGENT_OPTIONS), command)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="gatecall")
def main() -> None:
    """Let a model call your Python functions, through a gate."""


@main.command()
@click.argument("prompt", default="")
@_agent_options
@click.option("--json", "as_json", is_flag=True, help="Print the run as JSON instead.")
def run(prompt: str, as_json: bool, **options: Any) -> None:
    """Answer one prompt. Piped input is added to it.

    The answer goes to stdout and progress to stderr. Exit status: 0 done, 1 failed or stopped,
    2 usage, 3 waiting for a person.
    """
    from gatecall.cli import assemble, converse

    sys.exit(converse.run_once(prompt, assemble.Options(**options), as_json=as_json))


@main.command()
@_agent_options
def chat(**options: Any) -> None:
    """Hold a conversation, one line at a time."""
    from gatecall.cli import assemble, converse

    sys.exit(converse.chat(assemble.Options(**options)))
