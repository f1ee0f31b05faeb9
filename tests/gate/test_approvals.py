"""What a person approves is what runs."""

import os
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import count
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretBytes, SecretStr

from gatecall import Ask, Budget, Deny, Journal, Tool, tool
from gatecall.testing import call
from tests.scripts import agent_for, play, run_script, statuses


def approved(fn, asked):
    agent = agent_for([tool(fn, effect="irreversible")], asked)
    run = agent.run("go")
    shown = run.pending[0].arguments
    run.approve(run.pending[0].id)
    return shown, agent.resume(run).calls[0]


def test_a_nested_default_is_shown_and_kept_even_under_an_alias():
    tickets = count(1)

    class Line(BaseModel):
        sku: str
        ticket: int = Field(default_factory=lambda: next(tickets), alias="ticketNo")

    def book(lines: list[Line]):
        return lines[0].ticket

    shown, made = approved(book, call("book", lines=[{"sku": "a"}]))
    assert (shown, made.result) == ({"lines": [{"sku": "a", "ticketNo": 1}]}, "1")


def test_a_validator_that_now_gives_something_else_does_not_run_on_the_old_approval():
    rates = count(2)

    def pay(amount: Annotated[int, AfterValidator(lambda amount: amount * next(rates))]):
        pytest.fail("It ran.")

    assert approved(pay, call("pay", amount=10))[1].status == "invalid"


def test_a_default_that_is_a_set_or_a_sentinel_is_the_same_in_the_next_process(tmp_path):
    script = """
        from gatecall import Agent, tool
        from gatecall.testing import ScriptedModel, call

        @tool(effect="irreversible")
        def tag(names: frozenset[str] = frozenset("abcdefgh"), note: str = object()):
            return len(names)

        agent = Agent(ScriptedModel([call("tag")]), [tag], journal="runs.db")
        print(tag.schema)
        for run in agent.journal.runs():
            run.approve(run.pending[0].id)
            agent.model = ScriptedModel(["done"])
            print(agent.resume(run).calls[0].result)
            break
        else:
            agent.run("go")
    """
    first, second = (run_script(tmp_path, script).stdout for _ in range(2))
    assert second == first + "8\n"


def test_an_agent_without_the_runs_policy_leaves_every_call_to_a_person():
    did = []

    def act(n: int):
        did.append(n)

    run = play([act], call("act", n=1), policy=lambda c: Deny() if c.arguments["n"] > 1 else Ask())
    run.approve(run.pending[0].id)
    agent_for([act], call("act", n=2), approver=lambda _: True).resume(run)
    assert (did, statuses(run)) == ([1], ["ok", "waiting"])
    assert "had a policy" in run.pending[0].reason


@pytest.mark.parametrize("verdict", [Ask(None), Ask(""), Deny(["a", "b"]), Deny(None)])
def test_loosely_typed_settings_and_reasons_leave_a_run_that_loads(tmp_path, verdict):
    act = Tool.from_schema("act", None, {}, lambda: pytest.fail("It ran."))
    budget = Budget(tokens=1e6, rounds=float("inf"))
    play([act], call("act"), policy=lambda _: verdict, budget=budget, journal=tmp_path / "j.db")
    (run,) = Journal(tmp_path / "j.db").runs()
    assert statuses(run) == ["waiting" if isinstance(verdict, Ask) else "denied"]
    assert run.state.budget == Budget(None, tokens=1_000_000)


def test_a_person_sees_what_the_tool_will_get_however_it_was_sent():
    class Refund(BaseModel):
        fee: Decimal
        tip: Decimal
        amount: int = 5000

    def pay(refund: Refund): ...

    shown, _ = approved(pay, call("pay", refund='{"fee": 1.234567890123456789, "tip": "2"}'))
    assert shown == {"refund": {"fee": "1.234567890123456789", "tip": 2, "amount": 5000}}


def test_a_field_that_the_model_cannot_set_does_not_void_an_approval():
    @dataclass
    class Ticket:
        title: str
        number: int = field(init=False, default_factory=count().__next__)

    def file(ticket: Ticket): ...

    shown, made = approved(file, call("file", ticket={"title": "a"}))
    assert (shown, made.status) == ({"ticket": {"title": "a"}}, "ok")


@pytest.mark.parametrize("kind", [bytes, SecretBytes])
def test_a_default_that_cannot_be_kept_exactly_is_never_replaced_by_its_text(kind):
    fresh = Field(default_factory=lambda: kind(b"\xff" + os.urandom(16)))

    def seal(salt: kind = fresh):
        pytest.fail("It ran.")

    assert approved(seal, call("seal"))[1].status == "invalid"


def test_calls_with_different_secrets_are_not_repeats():
    def log_in(pin: SecretStr): ...

    assert play([log_in], *(call("log_in", pin=str(n)) for n in range(5))).status == "done"
