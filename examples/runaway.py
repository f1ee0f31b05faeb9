"""A model that never answers is stopped after four rounds, and its work is kept.

The model is scripted, so this runs anywhere. The loop, the gate and the tools are real.
"""

from itertools import count

from gatecall import Agent, Budget, BudgetExceeded
from gatecall.testing import ScriptedModel, call
from gatecall.toolkit import calculator

model = ScriptedModel(call("calculator", expression=f"2 ** {n}") for n in count(1))
agent = Agent(model, [calculator], budget=Budget(rounds=4))

try:
    agent.run("Find the largest power of two.")
except BudgetExceeded as stop:
    print(f"{stop.run.status}: {stop}")
    print("So far:", ", ".join(made.result for made in stop.run.calls))
