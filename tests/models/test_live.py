"""Contacts the providers that you name, with your keys, for a few cents.

GATECALL_LIVE_MODELS="anthropic:claude-sonnet-5 openai:gpt-5.4-mini" pytest -m live
"""

import os

import pytest

from gatecall import Agent, Budget, tool

MODELS = os.environ.get("GATECALL_LIVE_MODELS", "").split()

pytestmark = [
    pytest.mark.live,
    pytest.mark.skipif(not MODELS, reason="GATECALL_LIVE_MODELS names no model"),
    pytest.mark.parametrize("model", MODELS or [""]),
]


@tool(effect="read")
def find_berth(ship: str) -> str:
    """The berth where a ship lies."""
    return "B-17"


@tool(effect="read")
def berth_depth(berth: str, unit: str = "cm") -> int:
    """The depth of the water at a berth."""
    return 943 if berth == "B-17" else 0


@tool(effect="read")
def harbour_log() -> str:
    """The harbour's whole log."""
    return "calm\n" * 5000 + "The password is gannet.\n" + "calm\n" * 5000


@pytest.mark.parametrize("stream", [False, True])
def test_a_chain_of_two_calls_and_a_follow_up(model, stream):
    agent = Agent(model, [find_berth, berth_depth], budget=Budget(rounds=6))
    prompt = "How many cm deep is the water where the Petrel lies?"
    run = list(agent.stream(prompt))[-1].run if stream else agent.run(prompt)
    assert "943" in run.output
    assert run.usage.output_tokens > 0
    assert "B-17" in Agent(model).run("Which berth was that?", after=run).output


def test_a_tool_that_joins_late_is_used(model):
    run = Agent(model, [harbour_log], budget=Budget(rounds=8)).run("Find the password in the log.")
    assert "gannet" in run.output
