"""The gate inside your own loop on Anthropic's SDK. It works on Bedrock and Vertex clients too."""

from anthropic import Anthropic
from weather import TOOLS

from gatecall import Gate

client, gate = Anthropic(), Gate(TOOLS)
messages = [{"role": "user", "content": "What is 25 times 4?"}]
for _ in range(10):
    response = client.messages.create(
        model="claude-sonnet-5-6", max_tokens=4096, messages=messages, tools=gate.specs("anthropic")
    )
    if not (results := gate.answer(response)):
        break
    messages += [{"role": "assistant", "content": response.content}, *results]
print(response.content[-1].text)
