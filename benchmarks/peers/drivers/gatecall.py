"""gatecall through its public API, with every default check on."""

from script import PROMPT

from drivers._contract import API_KEY, Job, Run, serve
from gatecall import Agent, Budget, Model, tool


def build(job: Job) -> Run:
    model = Model(f"openai-chat:{job.script.model}", base_url=f"{job.url}/v1", api_key=API_KEY)
    tools = [tool(function, effect="read") for function in job.tools()]
    agent = Agent(model, tools, budget=Budget(rounds=job.script.rounds))

    async def run() -> str:
        if not job.stream:
            return (await agent.arun(PROMPT)).output
        async with agent.astream(PROMPT) as stream:
            async for _ in stream:
                pass
        return stream.run.output

    return run


if __name__ == "__main__":
    serve(build, "gatecall")
