"""Shorthands for running tools under a scripted model."""

import subprocess
import sys
import textwrap

from gatecall import Agent
from gatecall.state.messages import ModelMessage, ResultsMessage
from gatecall.testing import ScriptedModel


def agent_for(tools, *replies, **options):
    return Agent(ScriptedModel([*replies, "done", "done"]), tools, **options)


def play(tools, *replies, context=None, **options):
    return agent_for(tools, *replies, **options).run("go", context=context)


def only_call(fn, asked, **options):
    (made,) = play([fn], asked, **options).calls
    return made


def statuses(run):
    return [made.status for made in run.calls]


def assert_calls_are_paired(messages):
    ids = []
    for message, following in zip(messages, [*messages[1:], None], strict=True):
        if isinstance(message, ModelMessage) and message.calls:
            assert isinstance(following, ResultsMessage)
            assert tuple(result.call for result in following.results) == message.calls
            assert all(result.text for result in following.results)
            ids += [echoed.id for echoed in message.calls]
    assert all(ids)
    assert len(set(ids)) == len(ids)


def run_script(folder, source):
    path = folder / "script.py"
    path.write_text(textwrap.dedent(source))
    command = [sys.executable, "-W", "default", str(path)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, cwd=folder)
