"""Two tools in sequence: the second call uses the first one's result.

The model is scripted, so this runs anywhere. The loop, the gate and the tools are real.
"""

from weather import TOOLS

from gatecall import Agent
from gatecall.testing import ScriptedModel, call

model = ScriptedModel(
    [
        call("get_weather", city="Mumbai"),
        call("calculator", expression="31 * 9 / 5 + 32"),
        "It is 87.8 °F in Mumbai.",
    ]
)
run = Agent(model, TOOLS).run("How warm is Mumbai, in Fahrenheit?")

for made in run.calls:
    print(made.name, made.arguments, "->", made.result)
print(f"After {run.usage.rounds} rounds: {run.output}")
