"""Times what the comparison with the peers does not, at a usual size and at ten times that.

    python -m benchmarks.interfaces [NAME ...]

Figures are the least CPU time of several repeats, all threads included; where another process
does the work, they are wall time. The model is a script in this process, or for a wire format a
loopback server whose threads are left out, so they are gatecall's cost alone. Growth
is the time at the large size over the time at the usual one: 10 is linear.
"""

import asyncio
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from itertools import cycle
from pathlib import Path
from statistics import median
from typing import Any, Literal

import psutil

from gatecall import Agent, Budget, BudgetExceeded, Gate, Journal, tool
from gatecall.testing import Reply, ScriptedModel, call
from tests.loopback import Loopback
from tests.models.replies import PROVIDERS, model_at, reply

Work = Callable[[], object]

FOLDER = tempfile.TemporaryDirectory()
SERVERS = ExitStack()
CASES: dict[str, tuple[int, str, Callable[[int], Work]]] = {}
NOTES: dict[str, str] = {}
CLOCKS = {"process_isolation": time.perf_counter} | dict.fromkeys(PROVIDERS, time.thread_time)


def case(usual: int, unit: str) -> Callable[[Callable[[int], Work]], None]:
    return lambda prepare: CASES.update({prepare.__name__: (usual, unit, prepare)})


def look_up(key: str, size: int, unit: Literal["kg", "lb"] = "kg") -> str:
    """Look up one record."""
    return key.ljust(size, "x")


async def look_up_async(key: str, size: int, unit: Literal["kg", "lb"] = "kg") -> str:
    return look_up(key, size, unit)


class Script:
    name = "script"

    def __init__(self, rounds: int, size: int) -> None:
        calls = [call("look_up", key=f"k{n}", size=size) for n in range(rounds - 1)]
        self._replies = [*(Reply(calls=(each,)) for each in calls), Reply("done")]

    async def reply(self, request: Any, emit: Any) -> Reply:
        return self._replies[min(len(request.transcript.messages) // 2, len(self._replies) - 1)]


def agent_for(rounds: int, fn: Any = look_up_async, size: int = 32, **options: Any) -> Agent:
    tools = [tool(fn, name="look_up")]
    return Agent(Script(rounds, size), tools, **{"budget": Budget(rounds=None)} | options)


def new_journal() -> Journal:
    return Journal(Path(tempfile.mkdtemp(dir=FOLDER.name), "runs.db"))


@case(20, "rounds")
def async_run(rounds: int) -> Work:
    agent, runner = agent_for(rounds), asyncio.new_event_loop()
    return lambda: runner.run_until_complete(agent.arun("go"))


@case(20, "rounds")
def sync_run(rounds: int) -> Work:
    agent = agent_for(rounds)
    return lambda: agent.run("go")


@case(20, "rounds")
def sync_stream(rounds: int) -> Work:
    agent = agent_for(rounds)
    return lambda: list(agent.stream("go"))


@case(20, "rounds")
def sync_tools(rounds: int) -> Work:
    agent = agent_for(rounds, look_up)
    return lambda: agent.run("go")


@case(1, "calls")
def process_isolation(calls: int) -> Work:
    agent = agent_for(calls + 1, tool(look_up, run_in="process"))
    return lambda: agent.run("go")


@case(20, "rounds")
def journal(rounds: int) -> Work:
    agent = agent_for(rounds, size=2048, journal=new_journal())
    return lambda: agent.run("go")


async def look_up_slowly(key: str, size: int) -> str:
    await asyncio.sleep(0.001)
    return look_up(key, size)


def in_one_reply(fn: Any, calls: int, **options: Any) -> Work:
    reads = [call("look_up", key=f"k{n}", size=32) for n in range(calls)]
    model, runner = ScriptedModel(cycle([reads, "done"])), asyncio.new_event_loop()
    agent = Agent(model, [tool(fn, name="look_up", effect="read")], **options)
    return lambda: runner.run_until_complete(agent.arun("go"))


CASES["reads_together"] = 32, "calls", partial(in_one_reply, look_up_async)
CASES["reads_that_wait"] = 32, "calls", partial(in_one_reply, look_up_slowly)
CASES["reads_judged"] = 32, "calls", partial(in_one_reply, look_up_async, policy=lambda _: None)


def over_http(provider: str, rounds: int) -> Work:
    server, runner = SERVERS.enter_context(Loopback()), SERVERS.enter_context(asyncio.Runner())
    calls = [(f"c{n}", "look_up", {"key": f"k{n}", "size": 2048}) for n in range(rounds - 1)]
    replies = [*(reply(provider, "", each) for each in calls), reply(provider, "done")]
    model = model_at(server, provider, api_key="unused")
    agent = Agent(model, [tool(look_up_async, name="look_up")], budget=Budget(rounds=None))

    def converse() -> None:
        server.requests.clear()
        server.queue(*replies)
        runner.run(agent.arun("go"))

    return converse


CASES.update({provider: (20, "rounds", partial(over_http, provider)) for provider in PROVIDERS})


def at_once(name: str, runs: int, agent: Agent) -> Work:
    pauses: list[float] = []

    async def together() -> None:
        work, pause = asyncio.gather(*(agent.arun("go") for _ in range(runs))), 0.0
        while not work.done():
            began = time.perf_counter()
            await asyncio.sleep(0.001)
            pause = max(pause, time.perf_counter() - began)
        pauses.append(pause)
        NOTES[name] = f"longest pause of the event loop: {median(pauses) * 1e3:.0f} ms"

    return lambda: asyncio.run(together())


@case(50, "runs")
def runs_at_once(runs: int) -> Work:
    return at_once("runs_at_once", runs, agent_for(3))


@case(50, "runs")
def journal_at_once(runs: int) -> Work:
    return at_once("journal_at_once", runs, agent_for(3, journal=new_journal()))


@case(200, "rounds")
def resume_by_id(rounds: int) -> Work:
    agent = agent_for(rounds + 1, size=2048, journal=new_journal(), budget=Budget(rounds))
    with suppress(BudgetExceeded):
        agent.run("go")
    (run,) = agent.journal.listings()

    def resume() -> None:
        with suppress(BudgetExceeded):  # It stops again, so each repeat does the same.
            agent.resume(run.id)

    return resume


@case(200, "rounds")
def continue_in_memory(rounds: int) -> Work:
    run = (agent := agent_for(rounds, size=2048)).run("go")
    return lambda: agent.run("more", after=run)


@case(200, "turns")
def continue_chat_by_id(turns: int) -> Work:
    run = (agent := agent_for(1, journal=new_journal())).run("go")
    for _ in range(turns):
        run = agent.run("more", after=run)
    return lambda: agent.run("more", after=run.id)


@case(20, "responses")
def gate_alone(responses: int) -> Work:
    tools = [tool(look_up)]
    uses = [
        {"type": "tool_use", "id": f"t{n}", "name": "look_up", "input": {"key": str(n), "size": 9}}
        for n in range(responses)
    ]
    head = {"type": "message", "role": "assistant", "stop_reason": "tool_use", "usage": {}}

    def converse() -> None:
        gate = Gate(tools)
        for use in uses:
            gate.answer(head | {"content": [use]})

    return converse


@case(5, "MB")
def large_result(megabytes: int) -> Work:
    agent = agent_for(2, size=megabytes * 10**6)
    return lambda: agent.run("go")


@case(5, "MB")
def large_result_journalled(megabytes: int) -> Work:
    agent = agent_for(2, size=megabytes * 10**6, journal=new_journal())
    return lambda: agent.run("go")


def least_ms(work: Work, clock: Callable[[], float]) -> float:
    work()
    samples: list[float] = []
    while len(samples) < 3 or (len(samples) < 30 and sum(samples) < 1):
        began = clock()
        work()
        samples.append(clock() - began)
    return min(samples) * 1000


def start_up() -> None:
    command = str(Path(sys.executable).with_name("gatecall"))
    for name, words in {
        "python -c pass": [sys.executable, "-c", "pass"],
        "import gatecall": [sys.executable, "-c", "import gatecall"],
        "from gatecall import Agent": [sys.executable, "-c", "from gatecall import Agent"],
        "gatecall --help": [command, "--help"],
    }.items():
        wall = least_ms(lambda words=words: subprocess.check_output(words), time.perf_counter)
        print(f"{name}: {wall:.0f} ms of wall time")


def memory() -> None:
    async def many(agent: Agent) -> None:
        for done in range(1, 100_001):
            await agent.arun("go")
            if done in (1_000, 100_000):
                print(f"after {done} runs: {psutil.Process().memory_info().rss / 1e6:.1f} MB")

    asyncio.run(many(agent_for(2)))


def main() -> None:
    others = {"start_up": start_up, "memory": memory}
    for name in sys.argv[1:] or [*others, *CASES]:
        if name in others:
            others[name]()
            continue
        usual, unit, prepare = CASES[name]
        clock = CLOCKS.get(name, time.process_time)
        small, large = (least_ms(prepare(size), clock) for size in (usual, 10 * usual))
        cells = f"{name} | {usual} {unit} | {small:.2f} ms | {large:.1f} ms | {large / small:.1f}"
        print(f"| {cells} | {NOTES.get(name, '')}", flush=True)


if __name__ == "__main__":
    with SERVERS:
        main()
