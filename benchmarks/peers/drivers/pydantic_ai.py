"""Pydantic AI's Agent on Chat Completions, without instrumentation."""

from collections.abc import AsyncIterable

from pydantic_ai import Agent, UsageLimits
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from script import PROMPT

from drivers._contract import Job, Run, serve
from drivers._openai_client import openai_client


async def drain(_context: object, events: AsyncIterable[object]) -> None:
    async for _ in events:
        pass


def build(job: Job) -> Run:
    provider = OpenAIProvider(openai_client=openai_client(job))
    model = OpenAIChatModel(job.script.model, provider=provider)
    agent = Agent(model, name="bench", tools=job.tools())
    limits = UsageLimits(request_limit=job.script.rounds)
    handler = drain if job.stream else None

    async def run() -> str:
        return (await agent.run(PROMPT, usage_limits=limits, event_stream_handler=handler)).output

    return run


if __name__ == "__main__":
    serve(build, "pydantic-ai-slim", "openai")
