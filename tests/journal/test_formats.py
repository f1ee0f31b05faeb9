"""Each file in formats/ was written by the version that brought in its format."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from gatecall import Agent, Image, Journal, Usage, tool
from gatecall.testing import ScriptedModel
from tests.scripts import agent_for, statuses


@pytest.fixture
def path(tmp_path):
    return shutil.copy(Path(__file__).with_name("formats") / "1.db", tmp_path)


def holds(whole, part):
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], item) for key, item in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


def test_format_1_opens_whole(path):
    with closing(sqlite3.connect(path)) as raw:
        rows = raw.execute("SELECT run, sequence, event FROM gatecall_events").fetchall()
    runs = {run.id: run for run in Journal(path).runs()}
    for run_id, sequence, text in rows:
        loaded = msgspec.json.encode(runs[run_id].events[sequence])
        assert holds(json.loads(loaded), json.loads(text))
    assert len({json.loads(text)["type"] for *_, text in rows}) == 18
    assert [(run.start.prompt, run.status, statuses(run)) for run in runs.values()] == [
        ("crashed", "waiting", ["unknown"]),
        ("crashed", "waiting", ["ok"]),
        ("streamed", "done", []),
        ("waiting", "waiting", ["waiting"]),
        ("continued", "done", ["ok", "denied"]),
        ("done", "done", ["ok"]),
    ]
    *_, first = runs.values()
    assert (first.output, first.usage) == ("7", Usage(3, 100, 40, 10, 20, 0.25))
    assert first.calls[0].images == (Image(b"\x89PNG"),)


def test_a_run_that_waits_in_format_1_goes_on(path):
    paid = []

    def refund(amount: int = 100):
        paid.append(amount)

    clerk = Agent(ScriptedModel(["Refunded."]), [tool(refund, effect="irreversible")])
    agent = agent_for([clerk.as_tool("clerk")], journal=path)
    (run,) = (run for run in agent.journal.runs() if run.start.prompt == "waiting")
    run.approve(run.pending[0].id)
    assert (agent.resume(run.id).output, paid) == ("done", [7])
