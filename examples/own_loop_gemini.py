"""The gate inside your own loop on Google's SDK. It works on a Vertex client too."""

from google import genai
from weather import TOOLS

from gatecall import Gate

client, gate = genai.Client(), Gate(TOOLS)
contents = [{"role": "user", "parts": [{"text": "What is 25 times 4?"}]}]
for _ in range(10):
    response = client.models.generate_content(
        model="gemini-3.8-flash", contents=contents, config={"tools": gate.specs("gemini")}
    )
    if not (results := gate.answer(response)):
        break
    contents += [response.candidates[0].content, *results]
print(response.text)
