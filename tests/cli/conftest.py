import json
import os
import subprocess
import sys
import textwrap

import pytest

from tests.loopback import Loopback, Response, sse


class Desk:
    """A folder in which to use the real command, against a model on loopback."""

    def __init__(self, folder, server):
        self.folder, self.server = folder, server
        self.command = [sys.executable, "-P", "-W", "default", "-m", "gatecall"]
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder / "home"),
            "GATECALL_MODEL": "openai-chat:m",
            "OPENAI_BASE_URL": server.url,
            "OPENAI_API_KEY": "unused",
        }

    def write(self, name, source):
        (self.folder / name).write_text(textwrap.dedent(source))

    def model_says(self, *replies):
        for reply in replies:
            calls = [] if isinstance(reply, str) else reply if isinstance(reply, list) else [reply]
            asked = [
                {"index": n, "function": {"name": made.name, "arguments": made.raw_arguments}}
                for n, made in enumerate(calls)
            ]
            delta = {"content": "Let me see.", "tool_calls": asked} if calls else {"content": reply}
            choice = {"index": 0, "delta": delta, "finish_reason": "stop"}
            self.server.queue(Response(sse([{"choices": [choice]}, "[DONE]"])))

    def run(self, *arguments, stdin=b""):
        done = subprocess.run(
            [*self.command, *arguments],
            cwd=self.folder,
            env=self.env,
            input=stdin,
            capture_output=True,
            timeout=60,
        )
        done.stdout, done.stderr = (
            raw.decode().replace(os.linesep, "\n") for raw in (done.stdout, done.stderr)
        )
        assert "Traceback" not in done.stderr
        assert "Warning" not in done.stderr
        return done

    def json(self, *arguments):
        return json.loads(self.run(*arguments, "--json").stdout)


@pytest.fixture
def desk(tmp_path):
    with Loopback() as server:
        desk = Desk(tmp_path, server)
        desk.write(
            "shop.py",
            """
            from pathlib import Path
            from os.path import basename
            from gatecall import tool
            from gatecall.toolkit import calculator

            def echo(text: str):
                print(text)
                return text

            def _private(): ...

            def refund(amount: int = 100):
                with Path("refunds").open("a") as ledger:
                    ledger.write(f"{amount}\\n")

            careful_refund = tool(refund, effect="irreversible")
            """,
        )
        yield desk
