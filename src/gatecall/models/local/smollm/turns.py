"""Regroups a conversation as questions, each with the results gathered for it and its answer."""

import json
from dataclasses import dataclass, field

from gatecall.models.request import Request
from gatecall.state.messages import ModelMessage, Result, UserMessage

ORIGIN = "local:smollm"


@dataclass
class Turn:
    """A question and what has come of it.

    Attributes:
        latest: The last round's results.
        postponed: The tools that waited for them.
        settled: Whether the model was sure, in that round, that it needed no further call.
    """

    question: str
    results: list[Result] = field(default_factory=list)
    latest: tuple[Result, ...] = ()
    postponed: list[str] = field(default_factory=list)
    settled: bool = False
    answer: str = ""


def split_turns(request: Request) -> list[Turn]:
    turns = [Turn("")]
    for message in request.transcript.messages:
        turn = turns[-1]
        if isinstance(message, UserMessage):
            turns.append(Turn(message.text))
        elif isinstance(message, ModelMessage):
            reply = message.reply
            turn.answer = "" if message.calls else reply.text
            turn.postponed, turn.settled = [], False
            if reply.origin == ORIGIN:
                turn.postponed, turn.settled = json.loads(reply.native)
        else:
            turn.results += message.results
            turn.latest = message.results
    return turns[1:] or turns


def is_notice(request: Request, turns: list[Turn]) -> bool:
    """Whether the last question is the loop speaking, in a run whose calls are already made."""
    return not request.may_force and not turns[-1].results and any(t.results for t in turns)
