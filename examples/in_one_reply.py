"""Two calls in one reply, shown as they happen. Both are reads, so they run at the same time.

The model is scripted, so this runs anywhere. The loop, the gate and the tools are real.
"""

from weather import TOOLS

from gatecall import Agent, events
from gatecall.testing import ScriptedModel, call

model = ScriptedModel(
    [
        [call("calculator", expression="25 * 4"), call("get_weather", city="Mumbai")],
        "25 times 4 is 100, and Mumbai is humid at 31 °C.",
    ]
)

for event in Agent(model, TOOLS).stream("What is 25 times 4, and how is the weather in Mumbai?"):
    match event:
        case events.CallStarted():
            print("started", event.validated)
        case events.CallFinished():
            print("finished", event.result)
        case events.RunReturned(run=run):
            print(f"After {run.usage.rounds} rounds: {run.output}")
