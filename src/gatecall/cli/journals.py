"""Which journal a command uses, and how to name it in a command that the person can copy."""

import os
import shlex
from pathlib import Path
from typing import Any

import platformdirs

from gatecall.cli.load import load_agent
from gatecall.cli.terminal import Mistake, mistakes
from gatecall.front.waking import has_worker
from gatecall.journal.journal import Journal
from gatecall.state.run import Run


def open_journal(
    location: str | None, agent: str | None = None, *, create: bool = False
) -> Journal:
    """The one given, or else the agent's own, or else the user's."""
    if not location and agent and (own := load_agent(agent).journal):
        return own
    if (
        location
        and "://" not in location
        and not create
        and not Path(location).expanduser().exists()
    ):
        raise Mistake(f"There is no journal at {location}. Check the path given as --journal.")
    with mistakes():
        return Journal(location or _usual())


def command(words: str, run: Run[Any]) -> str:
    name = getattr(run.journal, "name", "")
    is_usual = name == str(_usual().resolve()) and "GATECALL_JOURNAL" not in os.environ
    return f"gatecall {words}" + ("" if is_usual else f" --journal {shlex.quote(name)}")


def next_steps(run: Run[Any]) -> list[str]:
    steps = []
    for call in run.pending:
        if call.status == "unknown":
            steps.append(
                f"If {call.name} happened: " + command(f"resolve {run.id} {call.id} RESULT", run)
            )
        if call.is_open:
            verb = "run it again" if call.status == "unknown" else f"approve {call.name}"
            steps.append(f"To {verb}: " + command(f"approve {run.id} {call.id}", run))
            steps.append("To refuse: " + command(f"deny {run.id} {call.id}", run))
    if has_worker(run) and run.status in ("running", "waiting"):
        steps.append("A worker goes on with it.")
    elif run.status != "done":
        larger = " --budget NAME=NUMBER" if run.status == "stopped" else ""
        steps.append("To go on: " + command(f"resume {run.id}{larger}", run))
    return steps


def _usual() -> Path:
    return platformdirs.user_data_path("gatecall", appauthor=False) / "journal.db"
