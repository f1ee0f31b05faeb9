"""The gate inside your own loop on OpenAI's SDK, with Chat Completions."""

from openai import OpenAI
from weather import TOOLS

from gatecall import Gate

client, gate = OpenAI(), Gate(TOOLS)
messages = [{"role": "user", "content": "What is 25 times 4?"}]
for _ in range(10):
    response = client.chat.completions.create(
        model="gpt-6-luna", messages=messages, tools=gate.specs("openai-chat")
    )
    if not (results := gate.answer(response)):
        break
    messages += [response.choices[0].message, *results]
print(response.choices[0].message.content)
