import asyncio
import logging
import time
from dataclasses import dataclass
from itertools import chain, count, cycle, repeat

import pytest

from gatecall import Agent, Budget, BudgetExceeded, Context, ModelError, Usage, events, tool
from gatecall.testing import Reply, ScriptedModel, call
from tests.scripts import agent_for, assert_calls_are_paired, play, statuses


@tool(effect="read")
def scan(bay: int):
    return []


def scans():
    return (call("scan", bay=n) for n in count())


def stop_of(agent):
    with pytest.raises(BudgetExceeded) as stop:
        agent.run("go")
    assert stop.value.run.status == "stopped"
    return stop.value.run


def test_a_runaway_stops_at_fifty_rounds_by_default():
    assert stop_of(Agent(ScriptedModel(scans()), [scan])).usage.rounds == 50


def test_a_stopped_run_keeps_its_work_and_resumes_under_a_larger_budget():
    agent = agent_for([scan], *(call("scan", bay=n) for n in range(5)), budget=Budget(rounds=4))
    run = stop_of(agent)
    assert (statuses(run), run.reason) == (["ok"] * 4, "The budget of 4 rounds is spent.")
    with pytest.raises(BudgetExceeded):
        agent.resume(run)
    assert agent.resume(run, budget=Budget(rounds=6)).usage.rounds == 6


def test_a_reply_with_more_calls_than_remain_gets_a_result_for_each():
    agent = agent_for([scan], [call("scan", bay=n) for n in range(5)], budget=Budget(calls=2))
    run = stop_of(agent)
    assert statuses(run) == ["ok", "ok", "skipped", "skipped", "skipped"]
    assert agent.run("go on", after=run).status == "done"
    assert_calls_are_paired(agent.model.messages)


def test_a_run_that_uses_its_last_call_may_still_answer():
    assert play([scan], call("scan", bay=1), budget=Budget(calls=1)).status == "done"


@pytest.mark.parametrize("budget", [Budget(tokens=250), Budget(usd=0.25)])
def test_no_request_starts_once_tokens_or_dollars_are_spent(budget):
    usage = Usage(rounds=1, input_tokens=90, output_tokens=10, usd=0.1)
    model = ScriptedModel(Reply(calls=(asked,), usage=usage) for asked in scans())
    spent = stop_of(Agent(model, [scan], budget=budget)).usage
    assert (spent.rounds, spent.input_tokens, spent.usd) == (3, 270, pytest.approx(0.3))


def test_a_dollar_budget_needs_a_known_price():
    agent = Agent("ollama:unheard-of", budget=Budget(usd=1))
    agent.model.has_price = lambda: False
    with pytest.raises(ValueError, match="none is known"):
        agent.run("go")


def test_the_seconds_budget_cuts_a_read_short_but_not_a_side_effect():
    async def slow():
        await asyncio.sleep(0.5)

    for effect, status in (("read", "error"), ("write", "ok")):
        tools = [tool(slow, effect=effect), scan]
        agent = agent_for(tools, call("slow"), call("scan", bay=1), budget=Budget(seconds=0.2))
        assert statuses(stop_of(agent)) == [status]


def test_waiting_for_a_person_costs_no_seconds():
    pay = tool(lambda: None, name="pay", effect="irreversible")
    options = {"budget": Budget(seconds=0.4)}
    assert play([pay], call("pay"), approver=lambda _: not time.sleep(0.5), **options).output
    agent = agent_for([pay], call("pay"), **options)
    run = agent.run("go")
    time.sleep(0.5)
    run.approve(run.pending[0].id)
    assert agent.resume(run).output == "done"


@pytest.mark.parametrize("bays", [[4], [4, 5]])
def test_repetition_is_warned_about_after_six_rounds_and_stopped_after_eight(bays):
    run = stop_of(Agent(ScriptedModel(call("scan", bay=n) for n in cycle(bays)), [scan]))
    assert run.usage.rounds == len(bays) + 8
    assert "repetition" in run.reason
    told = [n for n, event in enumerate(run.events) if isinstance(event, events.ModelTold)]
    assert [run.events[n + 1].number for n in told] == [len(bays) + 7]


def test_a_repeating_model_hears_the_warning_and_its_history_is_kept():
    model = ScriptedModel(repeat(call("scan", bay=4)))
    run = stop_of(Agent(model, [scan]))
    assert sum("you will be stopped" in getattr(m, "text", "") for m in model.messages) == 1
    assert [made.result for made in run.calls] == ["[]"] * run.usage.rounds


def test_a_model_that_ignores_refusals_is_stopped_and_can_be_resumed():
    agent = Agent(ScriptedModel(chain(repeat(call("absent"), 10), ["done"])), [scan])
    assert agent.resume(stop_of(agent)).output == "done"


def test_polling_and_edit_then_test_cycles_go_on():
    ticks = count()
    poll = tool(lambda: next(ticks), name="poll", effect="read")
    assert play([poll], *[call("poll")] * 20).status == "done"

    def edit(text: str): ...

    rounds = [
        asked for n in range(10) for asked in (call("edit", text=str(n)), call("scan", bay=1))
    ]
    assert play([edit, scan], *rounds).status == "done"


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (Reply("Half an ans", stop="cut_off"), "cut off"),
        (Reply("No.", calls=(call("scan", bay=2),), stop="refused"), "refused"),
        (ModelError("overloaded"), "overloaded"),
    ],
)
def test_a_bad_ending_is_never_done_and_resuming_repeats_no_tool(reply, message):
    agent = agent_for([scan], call("scan", bay=1), reply)
    with pytest.raises(ModelError, match=message) as failure:
        list(agent.stream("go"))
    run = failure.value.run
    assert run.status == "failed"
    assert (agent.resume(run).output, statuses(run)) == ("done", ["ok"])
    assert len(agent.model.messages) == 4


def test_each_round_is_logged_at_info_without_its_content(caplog):
    asking = Reply(calls=(call("scan", bay=1),) * 2, usage=Usage(1, 90, output_tokens=10))
    answer = Reply("private", usage=Usage(1, 120, output_tokens=5))
    with caplog.at_level(logging.INFO, "gatecall"):
        run = play([scan], asking, answer)
    assert caplog.record_tuples == [
        ("gatecall", logging.INFO, f"Run {run.id}, round 1: 2 calls, 90 tokens in, 10 out"),
        ("gatecall", logging.INFO, f"Run {run.id}, round 2: 0 calls, 120 tokens in, 5 out"),
    ]


def test_a_paused_turn_continues():
    run = play([], Reply("Searching", stop="paused"))
    assert (run.output, run.usage.rounds) == ("done", 2)


def test_a_continued_run_has_the_history_and_a_fresh_budget():
    agent = Agent(ScriptedModel(["one", "two", "three"]), budget=Budget(rounds=1))
    first = agent.run("a")
    second = agent.run("b", after=first)
    agent.run("c", after=first)
    texts = [getattr(m, "reply", m).text for m in agent.model.messages]
    assert (texts, second.usage.rounds) == (["a", "one", "c", "three"], 1)
    assert second.id != first.id


def test_a_context_is_never_stored_and_cannot_be_left_out_on_resume():
    @tool(effect="irreversible")
    def pay(ctx: Context):
        return len(ctx.value)

    agent = agent_for([pay], call("pay"))
    run = agent.run("go", context="secret")
    run.approve(run.pending[0].id)
    with pytest.raises(ValueError, match="context="):
        agent.resume(run)
    assert agent.resume(run, context="secret").calls[0].result == "6"
    assert "secret" not in repr(run.events)


@dataclass
class Report:
    bays: list[int]


def test_an_invalid_output_goes_back_to_the_model():
    agent = agent_for([], "Sure!", '{"bays": ["x"]}', '```json\n{"bays": [1]}\n```', output=Report)
    assert agent.run("go").output == Report([1])
    assert "bays[0]" in agent.model.messages[4].text
    assert '"bays"' in agent.model.request.instructions


def test_output_that_never_fits_is_a_failure():
    with pytest.raises(ModelError, match="did not match the output type") as failure:
        Agent(ScriptedModel(repeat("no")), output=list[int]).run("go")
    assert failure.value.run.usage.rounds == 4
