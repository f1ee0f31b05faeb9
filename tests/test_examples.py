import runpy
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest

from gatecall.testing import ScriptedModel, call
from tests.scripts import statuses

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("in_sequence", ['"celsius":31', "-> 87.8", "After 3 rounds"]),
        ("in_one_reply", ["finished 100", '"humid"', "After 2 rounds"]),
        ("recover_from_error", ["error ZeroDivisionError: division by zero", "ok 30"]),
        ("runaway", ["stopped: The budget of 4 rounds is spent.", "So far: 2, 4, 8, 16\n"]),
    ],
)
def test_the_example_shows_what_it_says(name, shown):
    output = subprocess.check_output([sys.executable, EXAMPLES / f"{name}.py"], text=True)
    assert [text for text in shown if text not in output] == []


def test_the_support_desk_allows_small_refunds_and_asks_about_the_rest():
    desk = runpy.run_path(str(EXAMPLES / "support_desk.py"))
    refund = call("refund", order_id="A-1002", amount=30)
    email = call("send_email", to="a1002@example.com", text="Refunded.")
    agent = desk["agent"]
    agent.model = ScriptedModel([call("lookup_order", order_id="A-1002"), refund, [refund, email]])
    run = agent.run("Refund 60 on A-1002")
    assert statuses(run) == ["ok", "ok", "waiting", "waiting"]
    assert [made.reason for made in run.pending] == ["It is 50 or more.", "It cannot be undone."]
    assert (list(desk["REFUNDS"].values()), desk["OUTBOX"]) == ([("A-1002", Decimal(30))], [])
