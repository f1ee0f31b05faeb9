"""`gatecall serve` as its own process, against the official Python client."""

import asyncio
import json
import re
import shlex
import signal
import socket
import subprocess
from contextlib import asynccontextmanager

import psutil
import pytest

pytest.importorskip("mcp")

import httpx2
import mcp
from mcp.client.streamable_http import streamable_http_client

from gatecall.testing import call
from tests.mcp.conftest import TILL, TOKEN, YARD, eventually, is_alive
from tests.scripts import only_call

HELLO = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "initialize",
    "params": {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "test", "version": "1"},
    },
}


@asynccontextmanager
async def connected(desk, *words, **options):
    program, *arguments = [*desk.command, "serve", *words]
    server = mcp.StdioServerParameters(
        command=program, args=arguments, env=desk.env, cwd=desk.folder
    )
    with (desk.folder / "stderr").open("w") as stderr:
        async with mcp.Client(mcp.stdio_client(server, stderr), **options) as client:
            yield client


async def said(client, name, **arguments):
    return (await client.call_tool(name, arguments)).content[0].text


async def say_yes(context, form):
    return mcp.types.ElicitResult(action="accept", content={"approve": True})


def command_in(result, verb):
    return shlex.split(re.search(f"gatecall ({verb} .*)", result)[1])


def refunds(desk):
    return (desk.folder / "refunds").read_text().split()


def test_nothing_that_a_tool_prints_reaches_the_client(desk, start):
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "env": desk.env}
    server = start([*desk.command, "serve", "--tools", TILL], **pipes)
    asked = {"name": "noisy", "arguments": {"text": "é"}}
    for message in (
        HELLO,
        {"jsonrpc": "2.0", "method": "notifications/initialized"},
        {"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": asked},
    ):
        print(json.dumps(message), file=server.stdin, flush=True)
    answers = [json.loads(server.stdout.readline()) for _ in range(2)]
    rest, noise = server.communicate(timeout=20)
    assert answers[1]["result"]["content"] == [{"type": "text", "text": "é"}]
    assert (rest, server.returncode) == ("", 0)
    assert [noise.count(f"from {who}") for who in ("Python", "a desc", "C", "a child")] == [2] * 4
    assert "\x1b" not in noise
    assert "Warning" not in noise


@pytest.mark.slow
def test_a_held_call_is_approved_from_another_process_and_leaves_a_trail(desk):
    async def main():
        async with connected(desk, "--tools", TILL, "--journal", "my runs.db") as client:
            held = await said(client, "refund", amount=5)
            assert "Approved: refund" in desk.run(*command_in(held, "approve")).stderr
            resumed = desk.run("resume", *command_in(held, "show")[1:])
            assert "make the same call again" in resumed.stderr
            assert await said(client, "refund", amount=5) == "refunded 5"
            assert "already closed" in desk.run(*command_in(held, "approve")).stderr
            assert "Not run yet" in await said(client, "refund", amount=5)
            return held

    shown = desk.run(*command_in(asyncio.run(main()), "show")).stdout
    assert re.search(r"(?s)needs approval.*approved by.*refund ok.*refunded 5", shown)
    assert desk.run("runs", "--journal", "my runs.db").stdout.count('refund {"amount":5}') == 2
    assert refunds(desk) == ["5"]


@pytest.mark.slow
def test_a_call_cut_short_by_a_crash_never_runs_twice(desk):
    async def main():
        async with connected(desk, "--tools", TILL, elicitation_callback=say_yes) as client:
            with pytest.raises(mcp.ConnectionClosedError):
                await said(client, "refund", amount=5, then_crash=True)
        async with connected(desk, "--tools", TILL, elicitation_callback=say_yes) as client:
            held = await said(client, "refund", amount=5, then_crash=True)
            assert "may or may not have taken effect" in held
            desk.run(*command_in(held, "resolve"))
            assert await said(client, "refund", amount=5, then_crash=True) == "RESULT"

    asyncio.run(main())
    assert refunds(desk) == ["5"]


@pytest.mark.slow
def test_an_agents_rules_bind_every_source_and_no_server_is_left_behind(desk):
    desk.write(
        "clerk.py",
        """
        from gatecall import Agent, Deny
        agent = Agent(tools=[], policy=lambda c: Deny("no") if c.name == "say" else None)
        """,
    )
    words = ["--agent", "clerk:agent", "--mcp", shlex.join(YARD), "--files", ".", "--dry-run"]

    async def main():
        async with connected(desk, *words, mode="legacy") as client:
            assert "Denied" in await said(client, "say")
            assert "Dry run" in await said(client, "move_stock")
            assert "import Agent" in await said(client, "read_file", path="clerk.py")
            return await said(client, "pid")

    pid = asyncio.run(main())
    eventually(lambda: not is_alive(pid))


@pytest.mark.slow
def test_ctrl_c_ends_it_quietly(desk, start):
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "env": desk.env}
    server = start([*desk.command, "serve", "--tools", "shop.py"], **pipes)
    print(json.dumps(HELLO), file=server.stdin, flush=True)
    server.stdout.readline()
    server.send_signal(signal.SIGINT)
    assert server.wait(10) == 0
    assert server.stderr.read() == "Serving 3 tools on stdio\n"


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_http_serves_a_client_with_the_token(desk, serve_http, mode):
    server = serve_http("--tools", TILL)

    async def main():
        headers = {"Authorization": f"Bearer {TOKEN}"}
        async with httpx2.AsyncClient(headers=headers, trust_env=False) as http:
            transport = streamable_http_client(server.url, http_client=http)
            async with mcp.Client(transport, mode=mode, elicitation_callback=say_yes) as client:
                assert await said(client, "refund", amount=5) == "refunded 5"
                server.send_signal(signal.SIGINT)
                assert await asyncio.to_thread(server.wait, 10) == 0

    asyncio.run(main())
    assert "Traceback" not in server.stderr.read()


@pytest.mark.slow
def test_our_own_client_speaks_the_stateless_protocol_over_http(serve_http, connect):
    server = serve_http("--tools", TILL)
    source = connect(server.url, headers={"Authorization": f"Bearer {TOKEN}"})
    assert [each.effect for each in source.tools()] == ["read", "read", "irreversible"]
    assert only_call(source, call("noisy", text="é")).result == "é"
    with pytest.raises(ConnectionError, match="HTTP 401"):
        connect(server.url).tools()


@pytest.mark.slow
def test_http_is_on_loopback_and_checks_token_host_and_origin(serve_http):
    server = serve_http("--tools", TILL)
    assert [each.laddr.ip for each in psutil.Process(server.pid).net_connections()] == ["127.0.0.1"]
    token = {"Authorization": f"Bearer {TOKEN}"}
    for version in ("2025-06-18", "2026-07-28"):
        usual = {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": version}
        for headers, status in [
            ({}, 401),
            ({"Authorization": f"Bearer {TOKEN}x"}, 401),
            (token | {"Host": "example.invalid"}, 421),
            (token | {"Origin": "http://example.invalid"}, 403),
            (token | {"Origin": "http://localhost:1"}, 403),
        ]:
            answer = httpx2.post(server.url, json=HELLO, headers=usual | headers, trust_env=False)
            assert answer.status_code == status


@pytest.mark.slow
def test_mistakes_name_the_fix(desk):
    assert "--tools FILE or --mcp" in desk.run("serve").stderr
    assert "GATECALL_MCP_TOKEN" in desk.run("serve", "--tools", TILL, "--http", "0").stderr
    desk.env["GATECALL_MCP_TOKEN"] = TOKEN
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = desk.run("serve", "--tools", TILL, "--http", str(taken.getsockname()[1]))
    assert "Give --http another" in done.stderr
