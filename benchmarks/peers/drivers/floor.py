"""The floor: aiohttp and msgspec, no validation, and every message encoded only once."""

from typing import Any

import aiohttp
from msgspec import Raw
from msgspec.json import decode, encode
from script import PROMPT

from drivers._contract import TIMEOUT_S, Job, Run, serve
from drivers._schema import definition


async def read_stream(response: aiohttp.ClientResponse) -> dict[str, Any]:
    text: list[str] = []
    calls: list[dict[str, Any]] = []
    arguments: list[list[str]] = []
    rest = b""
    async for data in response.content.iter_any():
        *events, rest = (rest + data).split(b"\n\n")
        for event in events:
            if event == b"data: [DONE]":
                break
            for choice in decode(event[6:])["choices"]:
                if content := choice["delta"].get("content"):
                    text.append(content)
                for part in choice["delta"].get("tool_calls", ()):
                    index = part.pop("index")
                    if index == len(calls):
                        calls.append(part)
                        arguments.append([])
                    arguments[index].append(part["function"]["arguments"])
    for call, parts in zip(calls, arguments, strict=True):
        call["function"]["arguments"] = "".join(parts)
    return {"role": "assistant", "content": "".join(text), "tool_calls": calls}


def build(job: Job) -> Run:
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(total=TIMEOUT_S),
        headers={"content-type": "application/json"},
    )
    url = f"{job.url}/v1/chat/completions"
    tools = {tool.__name__: tool for tool in job.tools()}
    definitions = Raw(encode([definition(name) for name in tools]))
    request = {"model": job.script.model, "tools": definitions, "stream": job.stream}

    async def run() -> str:
        messages = [Raw(encode({"role": "user", "content": PROMPT}))]
        for _ in range(job.script.rounds):
            async with session.post(url, data=encode(request | {"messages": messages})) as response:
                response.raise_for_status()
                if job.stream:
                    message = await read_stream(response)
                else:
                    message = decode(await response.read())["choices"][0]["message"]
            if not message.get("tool_calls"):
                return str(message["content"])
            messages.append(Raw(encode(message)))
            for call in message["tool_calls"]:
                function = call["function"]
                result = await tools[function["name"]](**decode(function["arguments"]))
                reply = {"role": "tool", "tool_call_id": call["id"], "content": result}
                messages.append(Raw(encode(reply)))
        raise RuntimeError("no final answer")

    return run


if __name__ == "__main__":
    serve(build, "aiohttp", "msgspec")
