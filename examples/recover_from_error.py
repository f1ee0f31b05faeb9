"""A division by zero is a result that the model reads, not a crash.

The model is scripted, so this runs anywhere. The loop, the gate and the tools are real.
"""

from gatecall import Agent
from gatecall.testing import ScriptedModel, call
from gatecall.toolkit import calculator

model = ScriptedModel(
    [
        call("calculator", expression="120 / (4 - 4)"),
        call("calculator", expression="120 / 4"),
        "Each of the four pays 30.",
    ]
)
run = Agent(model, [calculator]).run("Split a bill of 120 between four people.")

for made in run.calls:
    print(made.status, made.result)
print(run.output)
