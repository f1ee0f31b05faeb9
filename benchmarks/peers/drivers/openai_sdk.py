"""A hand-written loop on the official OpenAI SDK, with no argument validation."""

import asyncio
import json
from typing import Any

from script import PROMPT

from drivers._contract import Job, Run, serve
from drivers._openai_client import openai_client
from drivers._schema import definition


def build(job: Job) -> Run:
    create = openai_client(job).chat.completions.create
    model = job.script.model
    tools = {tool.__name__: tool for tool in job.tools()}
    definitions = [definition(name) for name in tools]

    async def ask(messages: list[Any]) -> dict[str, Any]:
        if not job.stream:
            completion = await create(model=model, messages=messages, tools=definitions)
            return completion.choices[0].message.model_dump(exclude_none=True)
        text = ""
        calls: dict[int, dict[str, Any]] = {}
        chunks = await create(model=model, messages=messages, tools=definitions, stream=True)
        async for chunk in chunks:
            for choice in chunk.choices:
                text += choice.delta.content or ""
                for part in choice.delta.tool_calls or ():
                    if part.id:
                        calls[part.index] = part.model_dump(exclude={"index"})
                    elif part.function:
                        calls[part.index]["function"]["arguments"] += part.function.arguments
        return {"role": "assistant", "content": text, "tool_calls": list(calls.values())}

    async def execute(call: dict[str, Any]) -> dict[str, Any]:
        function = call["function"]
        result = await tools[function["name"]](**json.loads(function["arguments"]))
        return {"role": "tool", "tool_call_id": call["id"], "content": result}

    async def run() -> str:
        messages: list[Any] = [{"role": "user", "content": PROMPT}]
        for _ in range(job.script.rounds):
            message = await ask(messages)
            if not message.get("tool_calls"):
                return str(message["content"])
            messages += [message, *await asyncio.gather(*map(execute, message["tool_calls"]))]
        raise RuntimeError("no final answer")

    return run


if __name__ == "__main__":
    serve(build, "openai", "httpx2")
