"""LangChain's create_agent on Chat Completions, with no checkpointer and no tracing."""

from typing import Any

from langchain.agents import create_agent
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from openai import DefaultAioHttpClient
from pydantic import SecretStr
from script import PROMPT

from drivers._contract import API_KEY, TIMEOUT_S, Job, Run, serve


def make_agent(job: Job, **options: Any) -> Any:
    model = ChatOpenAI(
        model=job.script.model,
        base_url=f"{job.url}/v1",
        api_key=SecretStr(API_KEY),
        max_retries=0,
        timeout=TIMEOUT_S,
        use_responses_api=False,
        http_async_client=DefaultAioHttpClient() if job.sdk_aiohttp else None,
    )
    tools = [tool(function, parse_docstring=True) for function in job.tools()]
    return create_agent(model, tools, **options)


def build(job: Job) -> Run:
    agent = make_agent(job)

    async def run() -> str:
        state: Any = {"messages": [{"role": "user", "content": PROMPT}]}
        if job.stream:
            async for mode, value in agent.astream(state, stream_mode=["messages", "values"]):
                if mode == "values":
                    state = value
        else:
            state = await agent.ainvoke(state)
        return str(state["messages"][-1].content)

    return run


if __name__ == "__main__":
    serve(build, "langchain", "langgraph", "langchain-openai", "openai")
