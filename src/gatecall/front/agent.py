"""An agent is a model, tools and rules. It holds no state of any run, so it can be shared."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Generic, cast

from gatecall.front.callers import AsyncStream, Stream, block_on
from gatecall.gate.rules import PolicySource, ResultHook, Rules
from gatecall.gate.verdict import Approver
from gatecall.journal.recorder import Caller, Recorder
from gatecall.loop import Setup, advance, end
from gatecall.models.model import resolve_model
from gatecall.models.request import Catalog, Replier
from gatecall.state.conversation import Conversation
from gatecall.state.events import RunResumed, RunStarted
from gatecall.state.run import Output, Run, new_run_id
from gatecall.state.text import encodable
from gatecall.state.values import Budget
from gatecall.tools.output import OutputType
from gatecall.tools.toolset import Tools


class Agent(Generic[Output]):
    """Lets a model call your functions, through the gate, until it answers.

    Args:
        model: A name such as "anthropic:ID", a `Model`, or a list of them to fall back along.
            With none, `GATECALL_MODEL`, or else the embedded model.
        tools: Tools and plain typed functions.
        output: The type of `run.output`.
        policy: A function of the call, or the path of a TOML file of rules.
        approver: Decides on calls that need approval. With none, the run returns as waiting.
        on_result: Changes a tool's result before the model sees it.
        dry_run: Report side effects instead of running them.
    """

    def __init__(
        self,
        model: str | Replier | Sequence[str | Replier] | None = None,
        tools: Tools = (),
        *,
        instructions: str | None = None,
        output: type[Output] | None = None,
        policy: PolicySource | None = None,
        approver: Approver | None = None,
        on_result: ResultHook | None = None,
        budget: Budget | None = None,
        dry_run: bool = False,
    ) -> None:
        self.model = resolve_model(model)
        self.rules = Rules(tools, policy=policy, approver=approver, on_result=on_result)
        self.instructions = instructions or ""
        self.budget = budget or Budget()
        self.dry_run = dry_run
        self.output = output
        self._catalog = Catalog(self.rules.specs)
        self._output = None if output in (None, str) else OutputType(output)

    def run(
        self, prompt: str, *, after: Run[Any] | None = None, context: Any = None
    ) -> Run[Output]:
        """Run until the model answers or a person is needed.

        Args:
            after: An earlier run, whose conversation this one continues with a fresh budget.
            context: Reaches tools and the policy as `ctx.value`. It is never stored.

        Raises:
            BudgetExceeded, ModelError: With the run so far as `.run`. A KeyboardInterrupt or a
                CancelledError that ends the run has one too.
        """
        return block_on(partial(self._start, prompt, after, context))

    async def arun(
        self, prompt: str, *, after: Run[Any] | None = None, context: Any = None
    ) -> Run[Output]:
        return await self._start(prompt, after, context, Caller())

    def stream(
        self, prompt: str, *, after: Run[Any] | None = None, context: Any = None
    ) -> Stream[Output]:
        """Like `run`, yielding events as they happen. The last has `.run`."""
        return Stream(partial(self._start, prompt, after, context))

    def astream(
        self, prompt: str, *, after: Run[Any] | None = None, context: Any = None
    ) -> AsyncStream[Output]:
        return AsyncStream(partial(self._start, prompt, after, context))

    def resume(
        self, run: Run[Any], *, context: Any = None, budget: Budget | None = None
    ) -> Run[Output]:
        """Go on from the run's last event, under its own budget unless another is given."""
        return block_on(partial(self._resume, run, context, budget))

    async def aresume(
        self, run: Run[Any], *, context: Any = None, budget: Budget | None = None
    ) -> Run[Output]:
        return await self._resume(run, context, budget, Caller())

    async def _start(
        self, prompt: str, after: Run[Any] | None, context: Any, caller: Caller
    ) -> Run[Output]:
        if not isinstance(prompt, str):
            raise TypeError(f"The prompt must be a str, not a {type(prompt).__name__}.")
        if not prompt.strip():
            raise ValueError("The prompt is empty. Say what the model should do.")
        self._check_price(self.budget)
        run: Run[Output] = Run(_continuation(_as_run(after)) if after is not None else None)
        instructions = [self.instructions, self._output.instructions if self._output else ""]
        started = RunStarted(
            run_id=new_run_id(),
            prompt=encodable(prompt),
            budget=self.budget,
            tools=self.rules.specs,
            model=self.model.name,
            instructions=encodable("\n\n".join(filter(None, instructions))),
            after=after.id if after else None,
            dry_run=self.dry_run,
            has_context=context is not None,
        )
        with run.held():
            return await self._advance(Recorder(run, caller), started, context)

    async def _resume(
        self, run: Run[Any], context: Any, budget: Budget | None, caller: Caller
    ) -> Run[Output]:
        with _as_run(run).held():
            if run.status == "done":
                return run
            if run.state.has_context and context is None:
                raise ValueError(
                    f"Run {run.id} had a context, which its tools and policy may rely on. "
                    "Pass it again: agent.resume(run, context=...)."
                )
            budget = budget or run.state.budget
            self._check_price(budget)
            resumed = RunResumed(budget, self.dry_run, context is not None)
            return await self._advance(Recorder(run, caller), resumed, context)

    async def _advance(
        self, recorder: Recorder, first: RunStarted | RunResumed, context: Any
    ) -> Run[Output]:
        recorder.record(first)
        await advance(Setup(self.model, self.rules, self._catalog, self._output), recorder, context)
        return cast(Run[Output], recorder.run)

    def _check_price(self, budget: Budget) -> None:
        if budget.usd is not None and not self.model.has_price():
            raise ValueError(
                f"A usd budget needs a price, and none is known for {self.model.name}. "
                "Give one with Model(..., prices=...), or limit tokens instead."
            )


def _as_run(run: object) -> Run[Any]:
    if not isinstance(run, Run):
        raise TypeError(f"Pass the Run itself, not {run!r:.80}.")
    return run


def _continuation(earlier: Run[Any]) -> Conversation:
    with earlier.held():
        if earlier.state.has_open_calls:
            # Closed for good: a late approval must not act on a conversation that has moved on.
            end(Recorder(earlier, Caller()), "cancelled", "The conversation went on without it.")
        return earlier.state.continuation()
