"""Prints the CPU and wall time of an MCP call, beside the bare SDK's: python tests/mcp/measure.py

The CPU time is that of the side being measured. Each figure is the best of several batches.
"""

import asyncio
import json
import sys
import tempfile
import time
from contextlib import AsyncExitStack

import mcp
import psutil
from mcp import types
from mcp.server import Server

from gatecall import Agent, Budget, tool
from gatecall.mcp import MCP
from gatecall.testing import ScriptedModel, call

ROWS = [{"id": n, "name": f"row {n}", "tags": ["a", "b"]} for n in range(20_000)]
# Each result, and the calls in a batch. The rows are sent as text and as structured content.
RESULTS = {"small": ("0123456789" * 2, 200), "1 MB": ("0123456789" * 10**5, 20)}
RESULTS["rows"] = (json.dumps({"rows": ROWS}), 5)
BATCHES = 7


@tool(effect="read")
async def text(size: str) -> str:
    return RESULTS[size][0]


async def serve_bare():
    async def list_tools(ctx, params):
        hints = types.ToolAnnotations(read_only_hint=True)
        schema = {"type": "object"}
        return types.ListToolsResult(
            tools=[types.Tool(name="text", input_schema=schema, annotations=hints)]
        )

    async def call_tool(ctx, params):
        content = types.TextContent(text=await text(size := params.arguments["size"]))
        structured = {"rows": ROWS} if size == "rows" else None
        return types.CallToolResult(content=[content], structured_content=structured)

    server = Server("bare", on_list_tools=list_tools, on_call_tool=call_tool)
    async with mcp.stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


async def main(folder):
    async def connect(*arguments):
        launch = mcp.StdioServerParameters(command=sys.executable, args=list(arguments))
        client = await stack.enter_async_context(mcp.Client(launch))
        await client.list_tools()

        async def batch(size, count):
            for _ in range(count):
                assert not (await client.call_tool("text", {"size": size})).is_error

        return batch, max(psutil.Process().children(), key=psutil.Process.create_time)

    async def through_an_agent(size, count):
        model = ScriptedModel([*(call("text", size=size, n=n) for n in range(count)), "done"])
        await Agent(model, [source], budget=Budget(rounds=None)).arun("go")

    async with AsyncExitStack() as stack:
        bare, bare_process = await connect(__file__, "bare")
        words = ["--tools", f"{__file__}:text", "--journal", f"{folder}/runs.db"]
        served, served_process = await connect("-m", "gatecall", "serve", *words)
        source = stack.enter_context(MCP([sys.executable, __file__, "bare"]))
        sides = {
            "SDK client": (bare, time.process_time),
            "MCP in an agent": (through_an_agent, time.process_time),
            "SDK server": (bare, lambda: sum(bare_process.cpu_times()[:2])),
            "gatecall serve": (served, lambda: sum(served_process.cpu_times()[:2])),
        }
        for size, (_, count) in RESULTS.items():
            taken = {name: [] for name in sides}
            for _ in range(BATCHES):
                for name, (batch, clock) in sides.items():
                    cpu, wall = clock(), time.perf_counter()
                    await batch(size, count)
                    taken[name].append((clock() - cpu, time.perf_counter() - wall))
            for name, times in taken.items():
                cpu, wall = (1000 * min(each) / count for each in zip(*times, strict=True))
                print(f"{size:6} {name:16} {cpu:6.2f} ms CPU {wall:6.2f} ms wall")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(serve_bare() if sys.argv[1:] == ["bare"] else main(folder))
