"""The server in this process, against the official client, in both eras of the protocol."""

import asyncio
import re
import time
from contextlib import asynccontextmanager

import pytest

pytest.importorskip("mcp")

from mcp import Client, types

from gatecall import Agent, Allow, Ask, Context, Deny, Image, Journal, Tool, searchable, tool
from gatecall.gate.rules import Rules
from gatecall.mcp import served as served_module
from gatecall.mcp.served import Served
from gatecall.mcp.server import server_for
from gatecall.testing import ScriptedModel, call

YES = types.ElicitResult(action="accept", content={"approve": True})

both_eras = pytest.mark.parametrize("mode", ["auto", "legacy"])


class Shop:
    def __init__(self, journal):
        self.journal = journal
        self.done, self.forms = [], []
        self.tools = [self.refund, self.note, self.page, self.look]

    @tool(effect="irreversible")
    def refund(self, amount: int, currency: str = "EUR") -> str:
        self.done.append(amount)
        return f"refunded {amount}"

    @tool(timeout=0.4)
    async def note(self, text: str, seconds: float = 0) -> str:
        self.done.append(text)
        await asyncio.sleep(seconds)
        self.done += [f"{text} ended"] * bool(seconds)
        return "noted"

    @tool(effect="read", untrusted=True)
    def page(self, size: int = 1) -> str:
        return "x" * size + "the end"

    @tool(effect="read")
    async def look(self, seconds: float = 0) -> list[str]:
        await asyncio.sleep(seconds)
        return self.done

    @asynccontextmanager
    async def open(self, *answers, mode="auto", identity="shop", dry_run=False, **rules):
        async def ask(context, form):
            self.forms.append(form.message)
            return answers[len(self.forms) - 1]

        served = Served(Rules(self.tools, **rules), self.journal, identity, dry_run=dry_run)
        server = server_for(served, lambda words, run: f"gatecall {words}")
        options = {"mode": mode, "elicitation_callback": ask if answers else None}
        async with served, Client(server, **options) as self.client:
            yield

    def visit(self, *calls, answers=(), **options):
        """One connection. A function among the calls is run on the last result."""

        async def main():
            results = []
            async with self.open(*answers, **options):
                for each in calls:
                    if callable(each):
                        each(results[-1])
                    elif isinstance(each, list):
                        results += await asyncio.gather(*map(self.call, each))
                    else:
                        results.append(await self.call(each))
            return results

        return asyncio.run(main())

    async def call(self, asked):
        result = await self.client.call_tool(asked.name, asked.arguments)
        return "! " * result.is_error + result.content[0].text

    def named_in(self, result):
        run_id, call_id = re.search(r"gatecall (?:approve|resolve) (\S+) (\S+)", result).groups()
        return self.journal.load(run_id), call_id

    def approve(self, result):
        run, call_id = self.named_in(result)
        run.approve(call_id)

    def deny(self, result):
        run, call_id = self.named_in(result)
        run.deny(call_id, "too much")

    def resolve(self, result):
        run, call_id = self.named_in(result)
        run.resolve(call_id, "it went through")


@pytest.fixture
def shop(tmp_path):
    with Journal(tmp_path / "runs.db") as journal:
        yield Shop(journal)


def is_held(result):
    return result.startswith("! Not run yet")


@both_eras
def test_all_permitted_tools_are_listed_with_their_annotations(shop, yard, tmp_path, mode):
    (tmp_path / "policy.toml").write_text('[[rule]]\ntool = "look"\naction = "deny"')
    upstream = '{"name": "put", "title": "Put", "annotations": {"idempotentHint": true}}'
    keyed = Tool.from_schema("pay", "", {"properties": {"a": True}}, print, idempotent=True)
    shop.tools = [searchable(shop.tools), yard(upstream), keyed]

    async def main():
        async with shop.open(mode=mode, policy="policy.toml"):
            return (await shop.client.list_tools()).tools

    hints = {t.name: tuple(t.annotations.model_dump().values()) for t in asyncio.run(main())}
    assert hints == {  # Title, read-only, destructive, idempotent, open world.
        "refund": (None, False, True, False, False),
        "note": (None, False, False, False, False),
        "page": (None, True, False, False, True),
        "put": ("Put", False, True, True, True),
        "pay": (None, False, False, False, False),
        "read_result": (None, True, False, False, False),
    }


def test_every_call_is_gated_and_journalled(shop):
    results = shop.visit(
        call("look"),
        call("refund", amount="lots"),
        call("refnd"),
        call("refund", amount=5),
        policy=lambda call: Deny("closed today") if call.name == "refund" else None,
    )
    assert results[0] == "[]"
    assert "Did you mean 'refund'" in results[2]
    assert results[3] == "! Denied, and not run. Reason: closed today"
    runs = shop.journal.runs()[::-1]
    assert [run.calls[0].status for run in runs] == ["ok", "invalid", "invalid", "denied"]
    assert {run.status for run in runs} == {"done"}


def test_a_dry_run_runs_no_side_effect(shop):
    assert "Dry run" in shop.visit(call("note", text="a"), dry_run=True)[0]
    assert not shop.done


@both_eras
def test_an_approval_by_form_is_for_one_call(shop, mode):
    refund = call("refund", amount=5)
    refusals = [
        types.ElicitResult(action="decline"),
        types.ElicitResult(action="accept", content={"approve": False}),
    ]
    results = shop.visit(refund, refund, refund, answers=[YES, *refusals], mode=mode)
    assert results == ["refunded 5", *["! Denied, and not run. Reason: The person declined."] * 2]
    assert shop.done == [5]
    assert '"currency": "EUR"' in shop.forms[0]


@both_eras
@pytest.mark.parametrize("action", ["cancel", "accept"])
def test_a_form_with_no_decision_leaves_the_call_held(shop, mode, action):
    refund, answers = call("refund", amount=5), [types.ElicitResult(action=action)]
    held, result = shop.visit(refund, shop.approve, refund, answers=answers, mode=mode)
    assert is_held(held)
    assert (result, shop.done) == ("refunded 5", [5])


def test_a_form_hides_nothing_in_the_arguments(shop):
    shop.visit(call("refund", amount=5, currency="\u202eRUE\n"), answers=[YES])
    assert '"\\u202eRUE\\n"' in shop.forms[0]


def test_an_answer_to_a_form_cannot_be_used_again_or_for_other_arguments(shop):
    async def main():
        async with shop.open(YES):

            async def send(amount, answers=None):
                options = {"input_responses": answers, "allow_input_required": True}
                return await shop.client.session.call_tool("refund", {"amount": amount}, **options)

            answers = dict.fromkeys((await send(15)).input_requests, YES)
            return [(await send(amount, answers)).result_type for amount in (900, 15, 15)]

    assert asyncio.run(main()) == ["input_required", "complete", "input_required"]
    assert shop.done == [15]


def test_a_no_stands_whatever_became_of_the_question(shop):
    no = types.ElicitResult(action="decline")

    async def main():
        async with shop.open():
            held = await shop.call(call("refund", amount=5))
            shop.approve(held)
            for name, arguments in [("refund", {"amount": 5}), ("note", {"text": "a"})]:
                answers = {shop.named_in(held)[1]: no}
                result = await shop.client.call_tool(name, arguments, input_responses=answers)
                assert "declined" in result.content[0].text

    asyncio.run(main())
    assert not shop.done


def test_a_held_call_runs_once_and_only_with_the_approved_arguments(shop):
    refund, reordered = (
        call("refund", amount=15, currency="USD"),
        call("refund", currency="USD", amount=15),
    )
    results = shop.visit(
        refund, refund, shop.approve, call("refund", amount=900), call("look"), [reordered] * 3
    )
    assert results[0] == results[1]
    assert list(map(is_held, results)) == [True, True, True, False, False, True, True]
    assert results[5] == results[6] != results[0]
    assert shop.done == [15]


def test_a_refusal_reaches_the_model(shop):
    refund = call("refund", amount=5)
    assert shop.visit(refund, shop.deny, refund)[1] == "! Denied, and not run. Reason: too much"


def test_a_read_can_be_held_too(shop):
    results = shop.visit([call("look")] * 2, shop.approve, call("look"), policy=lambda _: Ask())
    assert results == [results[0], results[0], "[]"]


def test_an_approval_outlasts_a_restart_of_the_same_server_only(shop):
    refund = call("refund", amount=5)
    shop.visit(refund, shop.approve)
    assert is_held(shop.visit(refund, identity="another")[0])
    assert shop.visit(refund) == ["refunded 5"]
    assert is_held(shop.visit(refund)[0])


def test_two_servers_cannot_both_spend_an_approval(shop):
    refund, twin = call("refund", amount=5), Shop(shop.journal)
    shop.visit(refund, shop.approve)

    async def main():
        async with shop.open(), twin.open():
            await asyncio.gather(shop.call(refund), twin.call(refund))

    asyncio.run(main())
    assert shop.done + twin.done == [5]


def test_a_stricter_policy_beats_an_approval(shop):
    refund = call("refund", amount=5)
    shop.visit(refund, shop.approve)
    assert "Denied" in shop.visit(refund, policy=lambda call: Deny())[0]


def test_an_approval_lapses(shop, monkeypatch):
    refund = call("refund", amount=5)

    def two_days_pass(_):
        monkeypatch.setattr(served_module, "time", lambda: time.time() + 48 * 3600)

    first, second = shop.visit(refund, shop.approve, two_days_pass, refund)
    assert is_held(second)
    assert shop.named_in(first)[0].status == "cancelled"


def test_untrusted_content_taints_the_rest_of_the_connection(shop):
    note = call("note", text="a")
    results = shop.visit(note, call("page"), call("look"), note)
    assert results[0] == "noted"
    assert "Untrusted content" in results[3]
    assert shop.visit(call("note", text="b")) == ["noted"]


def test_a_fourth_repeat_needs_approval_also_when_sent_at_once(shop):
    results = shop.visit([call("refund", amount=5)] * 5, policy=lambda call: Allow())
    assert shop.done == [5, 5, 5]
    assert "already run 3 times" in results[3]


def test_an_unknown_outcome_guards_its_tool_until_resolved_across_restarts(shop):
    unknown, guarded = shop.visit(call("note", text="a", seconds=30), call("note", text="b"))
    assert "outcome is unknown" in unknown
    assert "may or may not have happened" in guarded
    results = shop.visit(
        call("note", text="c"), lambda _: shop.resolve(unknown), call("note", text="d")
    )
    assert is_held(results[0])
    assert shop.done == ["a", "d"]


def test_side_effects_sent_together_run_alone_in_order(shop):
    notes = [call("note", text=text, seconds=0.02) for text in "ab"]
    results = shop.visit([notes[0], call("look"), notes[1]])
    assert results[1] == '["a","a ended"]'
    assert shop.done == ["a", "a ended", "b", "b ended"]


def test_a_side_effect_queued_behind_an_unknown_one_is_skipped(shop):
    calls = [call("note", text="a", seconds=30), call("refund", amount=5), call("look")]
    results = shop.visit(calls, policy=lambda call: Allow())
    assert results[1].startswith("! Not run. The outcome of a call just before it is unknown.")
    assert results[2] == '["a"]'


def test_reads_sent_together_run_together(shop):
    everyone = asyncio.Barrier(3)
    shop.tools = [tool(everyone.wait, effect="read", timeout=5)]
    assert sorted(shop.visit([call("wait")] * 3)) == ["0", "1", "2"]


@both_eras
def test_a_cancelled_side_effect_is_unknown_and_one_behind_it_never_starts(shop, mode):
    async def main():
        async with shop.open(mode=mode):
            notes = [call("note", text=text, seconds=30) for text in "ab"]
            tasks = [asyncio.create_task(shop.call(note)) for note in notes]
            while not shop.done:
                await asyncio.sleep(0.01)
            for task in reversed(tasks):
                task.cancel()
            return await shop.call(notes[0])

    assert asyncio.run(main()).startswith("! Not run")
    assert shop.done == ["a"]
    assert shop.journal.runs()[-1].calls[0].status == "unknown"


def test_long_results_stay_readable(shop):
    results = shop.visit(
        call("page", size=50_000),
        call("page", size=60_000),
        call("read_result", handle="result-1", offset=50_000),
    )
    assert 'handle "result-1"' in results[0]
    assert 'handle "result-2"' in results[1]
    assert results[2].endswith("\nthe end")


@both_eras
def test_images_and_progress_reach_the_client(shop, mode):
    heard = []

    async def draw(ctx: Context) -> Image:
        ctx.progress("half way")
        await asyncio.sleep(0.02)
        return Image(b"hi")

    async def hear(progress, total, message):
        heard.append(message)

    async def main():
        async with shop.open(mode=mode):
            return await shop.client.call_tool("draw", progress_callback=hear)

    shop.tools = [draw]
    assert asyncio.run(main()).content[1].data == "aGk="
    assert heard == ["half way"]


@both_eras
def test_an_agents_question_reaches_the_client_and_it_goes_on_in_place(shop, mode):
    model = ScriptedModel([call("note", text="a"), call("refund", amount=5), "all done"])
    shop.tools = [Agent(model, shop.tools).as_tool("clerk")]
    assert shop.visit(call("clerk", task="go"), answers=[YES], mode=mode) == ["all done"]
    assert shop.done == ["a", 5]


def test_nothing_runs_that_cannot_be_journalled(shop):
    def break_the_journal(_):
        with shop.journal._database.session(writes=True) as sql:
            sql("DROP TABLE gatecall_events", [])

    results = shop.visit(call("look"), break_the_journal, call("note", text="a"))
    assert results[1].startswith("! Not run.")
    assert not shop.done
