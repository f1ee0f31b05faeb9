"""The gate inside your own loop on OpenAI's SDK, with the Responses API."""

from openai import OpenAI
from weather import TOOLS

from gatecall import Gate

client, gate = OpenAI(), Gate(TOOLS)
items = [{"role": "user", "content": "What is 25 times 4?"}]
for _ in range(10):
    response = client.responses.create(
        model="gpt-6-luna", input=items, tools=gate.specs("openai"), store=False
    )
    if not (results := gate.answer(response)):
        break
    items += [*response.output, *results]
print(response.output_text)
