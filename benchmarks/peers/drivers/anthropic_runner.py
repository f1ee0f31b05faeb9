"""The Anthropic SDK's tool runner. It runs the calls of one turn one after another.

By default the server holds the conversation, and each request carries only what is new.
"""

from anthropic import AsyncAnthropic, DefaultAioHttpClient, beta_async_tool, omit
from script import PROMPT

from drivers._contract import API_KEY, TIMEOUT_S, Job, Run, serve


def build(job: Job, threaded: bool = True) -> Run:
    client = AsyncAnthropic(
        base_url=job.url,
        api_key=API_KEY,
        max_retries=0,
        timeout=TIMEOUT_S,
        http_client=DefaultAioHttpClient() if job.sdk_aiohttp else None,
    )
    tools = [beta_async_tool(tool) for tool in job.tools()]

    async def run() -> str:
        message = await client.beta.messages.tool_runner(
            model=job.script.model,
            max_tokens=1024,
            messages=[{"role": "user", "content": PROMPT}],
            tools=tools,
            max_iterations=job.script.rounds,
            stream=job.stream,
            thread=omit if threaded else False,
        ).until_done()
        return "".join(block.text for block in message.content if block.type == "text")

    return run


if __name__ == "__main__":
    serve(build, "anthropic", "httpx2")
