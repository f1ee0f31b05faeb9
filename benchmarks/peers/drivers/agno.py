"""Agno's Agent on Chat Completions, with no database and no telemetry."""

from agno.agent import Agent
from agno.models.openai import OpenAIChat
from script import PROMPT

from drivers._contract import Job, Run, serve
from drivers._openai_client import openai_client


def build(job: Job) -> Run:
    model = OpenAIChat(id=job.script.model, async_client=openai_client(job))
    agent = Agent(model=model, tools=[*job.tools()], telemetry=False)

    async def run() -> str:
        if not job.stream:
            return str((await agent.arun(PROMPT)).content)
        events = agent.arun(PROMPT, stream=True)
        return "".join([event.content or "" async for event in events])

    return run


if __name__ == "__main__":
    serve(build, "agno", "openai")
