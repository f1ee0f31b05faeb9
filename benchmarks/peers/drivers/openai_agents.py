"""The OpenAI Agents SDK on its Chat Completions model, with tracing off."""

from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
from script import PROMPT

from drivers._contract import Job, Run, serve
from drivers._openai_client import openai_client


def build(job: Job) -> Run:
    set_tracing_disabled(True)
    agent = Agent(
        name="bench",
        model=OpenAIChatCompletionsModel(job.script.model, openai_client(job)),
        tools=[function_tool(tool) for tool in job.tools()],
    )

    async def run() -> str:
        if not job.stream:
            return str((await Runner.run(agent, PROMPT, max_turns=job.script.rounds)).final_output)
        result = Runner.run_streamed(agent, PROMPT, max_turns=job.script.rounds)
        async for _ in result.stream_events():
            pass
        return str(result.final_output)

    return run


if __name__ == "__main__":
    serve(build, "openai-agents", "openai")
