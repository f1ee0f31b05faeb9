"""An agent for other processes to run and die in. Its tools append to the file `ledger`.

python -m tests.journal.bank JOURNAL FOLDER start|resume [TOOL_TO_DIE_IN]
"""

import subprocess
import sys
from pathlib import Path

import psutil

from gatecall import Agent, Context, tool
from gatecall.state.messages import ModelMessage
from gatecall.testing import Reply, call

KILLED = 15 if sys.platform == "win32" else -9  # The exit status after `die`.


class Teller:
    """Chooses its reply from the conversation, so that any process continues where one left off."""

    name = "teller"

    def __init__(self, note, *replies):
        self._note, self._replies = note, replies

    async def reply(self, request, emit):
        turn = sum(isinstance(message, ModelMessage) for message in request.transcript.messages)
        self._note(f"ask {turn}")
        return Reply(calls=self._replies[turn]) if turn < len(self._replies) else Reply("done")


def die():
    psutil.Process().kill()


def bank(location, folder, die_in=None, *, step=lambda: None, **options):
    def note(line):
        step()
        with Path(folder, "ledger").open("a") as ledger:
            ledger.write(f"{line}\n")
        step()

    def make(name, **declared):
        def act(ctx: Context):
            note(f"{name} {ctx.idempotency_key}")
            if name == die_in:
                die()
            return f"{name} ok"

        return tool(act, name=name, **declared)

    tools = [
        make("look", effect="read"),
        make("post"),
        make("debit"),
        make("upsert", idempotent=True),
        make("wire", effect="irreversible"),
    ]
    replies = [tuple(map(call, ["look", "post", "debit", "upsert"])), (call("wire"),)]
    return Agent(Teller(note, *replies), tools, journal=location, **options)


def ledger(folder):
    return [line.split() for line in Path(folder, "ledger").read_text().splitlines()]


def in_process(location, folder, *arguments):
    command = [sys.executable, "-m", __name__, location, folder, *arguments]
    return subprocess.run(command, cwd=Path(__file__).parents[2], timeout=60).returncode


if __name__ == "__main__":
    location, folder, action, *die_in = sys.argv[1:]
    agent = bank(location, folder, *die_in)
    agent.run("go") if action == "start" else agent.resume(agent.journal.runs()[0].id)
