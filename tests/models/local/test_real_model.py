"""The default model itself. Its wording varies with the processor, so only facts are checked."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from gatecall import Agent, Budget, tool
from gatecall.state.events import TextDelta

pytest.importorskip("xllamacpp")
pytestmark = pytest.mark.real_model


@tool(effect="read")
def find_member(name: str) -> dict:
    """Find a library member by name."""
    return {"member_id": "M-204"}


@tool(effect="read")
def list_loans(member_id: str) -> list[str]:
    """List the books that a member has on loan."""
    return ["Middlemarch"] if member_id == "M-204" else []


@tool(effect="read")
def count_copies(title: str) -> int:
    """Count the copies of a book on the shelves."""
    return 14


def librarian(**options):
    return Agent("local", [find_member, list_loans, count_copies], budget=Budget(6), **options)


def test_the_first_command_of_the_readme_gives_a_right_answer():
    question = "What is 25 times 4, and how is the weather in Mumbai?"
    tools = Path(__file__).parents[3] / "examples" / "weather.py"
    command = [sys.executable, "-m", "gatecall", "run", question, "--tools", tools]
    done = subprocess.run(
        [*command, "--model", "local"], input="", capture_output=True, encoding="utf-8"
    )
    assert done.returncode == 0, done.stderr
    assert "← calculator" in done.stderr
    assert "100" in done.stdout
    assert "31" in done.stdout


def test_a_second_call_uses_the_first_result_and_the_prompt_is_reused():
    run = librarian().run("Which books does Ines Duarte have on loan?")
    assert [(call.name, call.arguments) for call in run.calls] == [
        ("find_member", {"name": "Ines Duarte"}),
        ("list_loans", {"member_id": "M-204"}),
    ]
    assert "Middlemarch" in run.output
    assert run.usage.cached_input_tokens > 300


def test_a_greeting_is_answered_as_it_streams_and_without_a_call():
    events = list(librarian().stream("Hi there!"))
    pieces = [event.text for event in events if isinstance(event, TextDelta)]
    run = events[-1].run
    assert not run.calls
    assert len(pieces) > 1
    assert "".join(pieces) == run.output
    assert any(word in run.output.lower() for word in ("hello", "hi", "help"))


def test_an_answer_of_a_given_type_comes_from_the_result():
    @dataclass
    class Stock:
        title: str
        copies: int

    run = librarian(output=Stock).run("How many copies of Dune are there?")
    assert run.output == Stock("Dune", 14)


def test_a_question_that_no_tool_fits_sets_off_no_action():
    def set_light(room: str, on: bool):
        """Turn a room's light on or off."""

    run = Agent("local", [set_light]).run("What is the capital of Peru?")
    assert (run.calls, "Lima" in run.output) == ([], True)
