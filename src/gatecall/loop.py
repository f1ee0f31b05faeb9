"""The loop: ask the model, pass its calls to the gate, feed the results back.

Every step is chosen from the run's state alone, so resuming is ordinary running. However
`advance` ends, the run has ended too, and each call has a result or is waiting for a person.
"""

import logging
from dataclasses import dataclass
from typing import Any

from gatecall.gate import budget, large
from gatecall.gate.pipeline import Pipeline
from gatecall.gate.rules import Rules
from gatecall.journal.recorder import Recorder
from gatecall.models.request import Catalog, Replier, Request
from gatecall.state.errors import BudgetExceeded, ContextFull, ModelError, RunError
from gatecall.state.events import (
    CallFinished,
    ModelTold,
    Replied,
    ResultsShrunk,
    RoundStarted,
    RunEnded,
)
from gatecall.state.fold import State
from gatecall.state.run import Run
from gatecall.state.values import RunStatus
from gatecall.tools.output import OutputType
from gatecall.tools.schema import Invalid

logger = logging.getLogger("gatecall")

# Recorded conversations recover after as many as five rounds that bring nothing new.
WARN_AFTER_STALE_ROUNDS = 6
STOP_AFTER_STALE_ROUNDS = 8
MAX_CORRECTIONS = 3


@dataclass(frozen=True, slots=True)
class Setup:
    """The parts of an agent that the loop needs."""

    model: Replier
    rules: Rules
    catalog: Catalog
    output: OutputType | None


async def advance(setup: Setup, recorder: Recorder, context: Any) -> None:
    """Take a running run as far as it goes."""
    run, state = recorder.run, recorder.run.state
    gate = Pipeline(setup.rules, recorder, context)
    try:
        while True:
            if state.has_open_calls:
                await gate.settle()
                if state.has_open_calls:
                    return recorder.record(RunEnded("waiting", _why_waiting(run)))
            if state.answer is not None and _accept_answer(setup.output, recorder):
                return recorder.record(RunEnded("done"))
            if reason := gate.exhausted or _repetition(recorder) or budget.stops_round(run):
                raise BudgetExceeded(reason)
            await _ask_model(setup, recorder, gate)
    except RunError as error:
        error.run = run
        end(recorder, "stopped" if isinstance(error, BudgetExceeded) else "failed", str(error))
        raise
    except Exception as error:
        end(recorder, "failed", f"The run failed with {type(error).__name__}.")
        raise
    except BaseException as error:
        error.run = run  # type: ignore[attr-defined]
        end(recorder, "cancelled", "The run was cancelled.")
        raise


def end(recorder: Recorder, status: RunStatus, reason: str) -> None:
    skip_open_calls(recorder, reason)
    recorder.record(RunEnded(status, reason))


def skip_open_calls(recorder: Recorder, reason: str) -> None:
    """The gate has closed what was running, so the rest never started."""
    for call in recorder.run.state.round_calls:
        if call.is_open:
            recorder.record(CallFinished(call.id, "skipped", f"Not run. {reason}", reason))


async def _ask_model(setup: Setup, recorder: Recorder, gate: Pipeline) -> None:
    state = recorder.run.state
    recorder.record(RoundStarted(len(state.replies) + 1))
    await recorder.commit()
    while True:
        try:
            reply = await setup.model.reply(_request(setup, state), recorder.caller.emit)
            break
        except ContextFull:
            if not (stand_ins := large.shrinkable(state.conversation)):
                raise
            gate.offer_reader()
            recorder.record(ResultsShrunk(stand_ins))
    recorder.record(Replied(reply))
    logger.debug("Run %s, round %d: %d calls", state.run_id, len(state.replies), len(reply.calls))
    if reply.stop == "refused":
        raise ModelError(f"The model refused ({reply.stop_detail}). {reply.text[:500]}".strip())
    if reply.stop == "cut_off" and not reply.calls:
        raise ModelError(
            f"The answer was cut off ({reply.stop_detail}). Raise the model's max_tokens, or ask "
            "for less."
        )


def _request(setup: Setup, state: State) -> Request:
    return Request(
        state.conversation.transcript,
        setup.catalog,
        state.instructions,
        state.conversation.added_tools,
        setup.output.schema if setup.output else None,
        may_force=not state.calls,
    )


def _accept_answer(output: OutputType | None, recorder: Recorder) -> bool:
    """An answer that is not of the output type goes back to the model, a few times."""
    run = recorder.run
    try:
        if output:
            run.parsed_output = (output.parse(run.state.answer or ""),)
    except Invalid as faults:
        recorder.record(
            ModelTold(
                f"Your answer does not match the schema.\n{faults}\nSend only the fixed JSON."
            )
        )
        if run.state.corrections > MAX_CORRECTIONS:
            raise ModelError(
                f"The model's answers did not match the output type.\n{faults}"
            ) from None
        return False
    return True


def _repetition(recorder: Recorder) -> str | None:
    stale = recorder.run.state.stale_rounds
    if stale == WARN_AFTER_STALE_ROUNDS:
        recorder.record(
            ModelTold(
                f"Warning: your last {stale} rounds only repeated earlier calls, with the same "
                "results. Try something different or answer now, or you will be stopped."
            )
        )
    if stale >= STOP_AFTER_STALE_ROUNDS:
        return (
            f"Stopped for repetition: {stale} rounds in a row repeated calls with the same results."
        )
    return None


def _why_waiting(run: Run[Any]) -> str:
    names = ", ".join(call.name for call in run.state.round_calls if call.awaits_decision)
    return f"A person has to decide on: {names}."
