"""The agent of the workers under test. At its `FATAL`th payment, a worker signals itself."""

import itertools
import os
import time
from pathlib import Path

from gatecall import Agent, Context, tool
from gatecall.testing import Reply, call

payments = itertools.count(1)


class Clerk:
    """Calls the tools that the prompt names, one a round."""

    name = "clerk"

    async def reply(self, request, emit):
        first, *later = request.transcript.messages
        names = first.text.split()[len(later) // 2 :]
        return Reply(calls=(call(names[0]),)) if names else Reply("confidential answer")


def pay(ctx: Context):
    with Path(os.environ["LEDGER"]).open("a") as ledger:
        ledger.write(f"{ctx.call_id} {os.getpid()}\n")
    if next(payments) == int(os.environ.get("FATAL", 0)):
        os.kill(os.getpid(), int(os.environ["SIGNAL"]))
    time.sleep(float(os.environ.get("SECONDS_TO_PAY", 0.05)))
    return "confidential receipt"


def clerk(**options):
    return Agent(Clerk(), [pay, tool(pay, name="refund", effect="irreversible")], **options)


agent = clerk()
