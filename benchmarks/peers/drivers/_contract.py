"""The driver contract and the measuring loop that runs inside each driver's process.

A driver defines `build(job) -> run` and calls `serve(build, <distribution names>)`.
`build` creates the client and registers `job.tools()`. `await run()` holds one fresh
conversation with `job.script.model`, streamed if `job.stream`, and returns the final
text. `run` is called many times, also concurrently.
"""

import asyncio
import json
import resource
import sys
import time
from collections.abc import Awaitable, Callable
from typing import Any, Literal, NamedTuple

from script import FINAL_ANSWER, Script, tool_result

API_KEY = "unused"
TIMEOUT_S = 120.0

Run = Callable[[], Awaitable[str]]


def make_tool(name: str, sync: bool, ms: int) -> Callable[..., Any]:
    def blocking(key: str, size: int, unit: Literal["kg", "lb"], note: str) -> str:
        """Look up one record in the inventory.

        Args:
            key: The key of the record.
            size: How many bytes of it to return.
            unit: The unit for weights.
            note: Free text for the audit log.
        """
        return tool_result(name, key, size, unit, note)

    async def awaitable(key: str, size: int, unit: Literal["kg", "lb"], note: str) -> str:
        if ms:
            await asyncio.sleep(ms / 1000)
        return tool_result(name, key, size, unit, note)

    awaitable.__doc__ = blocking.__doc__
    tool = blocking if sync else awaitable
    tool.__name__ = tool.__qualname__ = name
    return tool


class Job(NamedTuple):
    url: str
    script: Script
    stream: bool
    concurrency: int
    sdk_aiohttp: bool

    def tools(self, sync: bool = False) -> list[Callable[..., Any]]:
        delays = [self.script.first_tool_ms] + [self.script.tool_ms] * (self.script.tools - 1)
        return [make_tool(f"tool_{i}", sync, ms) for i, ms in enumerate(delays)]


def peak_rss_mb() -> float:
    if sys.platform == "linux":  # There, ru_maxrss starts from the parent's peak.
        with open("/proc/self/status") as status:  # noqa: PTH123 - pathlib would add to cold start.
            return next(int(row.split()[1]) for row in status if row.startswith("VmHWM")) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


async def checked(run: Run) -> None:
    if (answer := await run()) != FINAL_ANSWER:
        raise RuntimeError(f"wrong final answer: {answer!r:.300}")


async def measure(build: Callable[[Job], Run], spec: dict[str, Any]) -> dict[str, Any]:
    job = Job(**spec["job"] | {"script": Script(*spec["job"]["script"])})
    if spec["cold"]:
        await checked(build(job))
        return {"cpu_s": [time.process_time()], "wall_s": [time.time() - spec["spawned_at"]]}

    warm_up = build(job._replace(script=Script(rounds=3)))  # Pays for lazy imports.
    await checked(warm_up)
    started = time.process_time()
    run = build(job)
    setup_cpu_s = time.process_time() - started

    cpu_s: list[float] = []
    wall_s: list[float] = []
    while len(cpu_s) < spec["repeats"] and sum(wall_s) < spec["budget_s"]:
        cpu, wall = time.process_time(), time.perf_counter()
        await asyncio.gather(*(checked(run) for _ in range(job.concurrency)))
        cpu_s.append(time.process_time() - cpu)
        wall_s.append(time.perf_counter() - wall)
    return {"cpu_s": cpu_s, "wall_s": wall_s, "setup_cpu_s": setup_cpu_s}


def serve(build: Callable[[Job], Run], *distributions: str) -> None:
    """Run the job given as JSON in argv[1]; print the samples as the last line of stdout."""
    result = asyncio.run(measure(build, json.loads(sys.argv[1])))
    result["rss_mb"] = peak_rss_mb()

    from importlib.metadata import version  # Late, so that it is not part of cold start.

    result["versions"] = {name: version(name) for name in distributions}
    print(json.dumps(result), flush=True)
