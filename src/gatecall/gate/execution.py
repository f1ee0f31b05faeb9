"""Runs one admitted call: in the right place, within its time, and again only where that is safe.

The tool always runs in a task of its own, so that nothing it does (hang, swallow a cancellation,
cancel itself) can take the run with it.
"""

import asyncio
import contextvars
import logging
import random
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from copy import deepcopy
from dataclasses import is_dataclass
from functools import partial
from time import time
from typing import Any

from pydantic import BaseModel

from gatecall.gate.outcome import Failed, Outcome, Returned, failed, outcome_of, settled
from gatecall.journal.recorder import Recorder
from gatecall.state.events import CallRetried
from gatecall.threads import in_thread
from gatecall.tools.context import Context
from gatecall.tools.tool import Tool

logger = logging.getLogger("gatecall")

_CLEAN_UP_SECONDS = 0.25
_PROCESS_START_SECONDS = 60


class Execution:
    """`outcome` is the last attempt's, so it is there even if the run is cancelled just then."""

    def __init__(
        self, tool: Tool, values: dict[str, Any], context: Context, recorder: Recorder
    ) -> None:
        self.outcome: Outcome | None = None
        self.began: float | None = None  # If it had a head start.
        self._head_start: asyncio.Task[Outcome] | None = None
        self._tool = tool
        self._context = context
        self._recorder = recorder
        self._values = values
        self._task: asyncio.Task[Outcome] | None = None
        self._job: Future[Any] | None = None

    def begin(self, time_left: float | None) -> None:
        """Start the first attempt now, for `run` to take over."""
        self.began = time()
        self._head_start = asyncio.create_task(self._attempt(time_left))

    def abandon(self) -> bool:
        """Stop a head start that was not taken over, and say whether there was one."""
        head_start, self._head_start = self._head_start, None
        if head_start:
            head_start.cancel()
        return bool(head_start)

    async def run(self, time_left: Callable[[], float | None]) -> None:
        uncertain = False
        for attempt in range(self._tool.retries + 1):
            head_start, self._head_start, self.outcome = self._head_start, None, None
            self.outcome = outcome = await (head_start or self._attempt(time_left()))
            if isinstance(outcome, Returned):
                return
            # An earlier attempt may have landed, whatever the last one says.
            uncertain |= outcome.uncertain
            self.outcome = outcome._replace(uncertain=uncertain)
            self._log(outcome)
            delay = min(8.0, 0.25 * 2**attempt) * random.uniform(0.5, 1)
            last = attempt == self._tool.retries or shortest(delay, time_left()) != delay
            if last or not outcome.retryable or self._unfinished():
                return
            self._recorder.record(CallRetried(self._context.call_id, outcome.error))
            await self._recorder.commit()
            await asyncio.sleep(delay)
            if self._tool.rate:
                await self._tool.rate.wait()

    def when_over(self, callback: Callable[[], None]) -> None:
        """Call back once the work has really ended, which may be long after a timeout."""
        if work := self._unfinished():
            work.add_done_callback(lambda _: callback())
        else:
            callback()

    def _unfinished(self) -> asyncio.Task[Outcome] | Future[Any] | None:
        return next((work for work in (self._job, self._task) if work and not work.done()), None)

    async def _attempt(self, time_left: float | None) -> Outcome:
        timeout = shortest(self._tool.timeout, time_left)
        values = _unspoilt(self._values) if self._tool.retries else self._values
        args, kwargs = self._tool.bind(values, self._context)
        if self._tool.run_in == "process":
            return await self._in_process(timeout, args, kwargs)
        call: Callable[[], Any]
        call = partial(outcome_of, partial(self._tool.fn, *args, **kwargs))
        submit = self._recorder.caller.submit if self._tool.run_in == "caller" else None
        submit = in_thread if self._tool.run_in == "thread" else submit
        if submit is None:
            return await self._within(timeout, _here(call))
        if self._tool.is_async:
            call = partial(_on_own_loop, call)
        return await self._within(timeout, self._elsewhere(submit, call))

    async def _in_process(
        self, timeout: float | None, args: list[Any], kwargs: dict[str, Any]
    ) -> Outcome:
        from gatecall.gate.process import Child

        try:
            child = Child()
        except OSError as error:
            return failed(error)
        try:
            # Starting an interpreter does not count against the tool's own time.
            load = partial(child.load, self._tool.fn, args, kwargs, self._tool.memory_mb)
            loaded = await self._within(_PROCESS_START_SECONDS, self._elsewhere(in_thread, load))
            if isinstance(loaded, Failed):
                return loaded
            run = partial(child.run, self._context.progress)
            return await self._within(timeout, self._elsewhere(in_thread, run))
        finally:
            child.close()
            self._job = None

    async def _elsewhere(
        self, submit: Callable[[Callable[[], Any]], Future[Any]], call: Callable[[], Any]
    ) -> Outcome:
        self._job = submit(partial(contextvars.copy_context().run, call))
        return await settled(await asyncio.wrap_future(self._job))

    async def _within(self, timeout: float | None, work: Coroutine[Any, Any, Outcome]) -> Outcome:
        task = self._task = asyncio.create_task(work)
        try:
            await asyncio.sleep(0)  # Many tools are done by then, and need no timer.
            if not task.done():
                await asyncio.wait((task,), timeout=timeout)
        except asyncio.CancelledError:
            if task.done() and self._tool.run_in != "process":
                self.outcome = _result(task)
            await _stop(task)
            raise
        if task.done():
            return _result(task)
        await _stop(task)
        killed = self._tool.run_in == "process" or not self._unfinished()
        fate = "was stopped" if killed else "could not be stopped, so it may still finish"
        text = f"The tool timed out after {timeout:.3g} seconds and {fate}."
        return Failed(
            text, f"TimeoutError: {text}", uncertain=True, retryable=True, kind="TimeoutError"
        )

    def _log(self, failure: Failed) -> None:
        # The model was told, and can often do better. Anything else is a fault to look into.
        level = logging.INFO if failure.text == failure.error else logging.WARNING
        logger.log(level, "Tool %s failed:\n%s", self._tool.name, failure.frames or failure.error)


def shortest(first: float | None, second: float | None) -> float | None:
    """Of two limits, where None is no limit."""
    return second if first is None else first if second is None else min(first, second)


def _unspoilt(values: dict[str, Any]) -> dict[str, Any]:
    """A failed attempt may have changed its arguments. A sentinel among them keeps its identity."""
    return {
        name: deepcopy(value)
        if isinstance(value, list | dict | set | tuple | BaseModel) or is_dataclass(value)
        else value
        for name, value in values.items()
    }


async def _here(call: Callable[[], Any]) -> Outcome:
    return await settled(call())


def _on_own_loop(call: Callable[[], Any]) -> Outcome:
    return asyncio.run(_here(call))


def _result(task: asyncio.Task[Outcome]) -> Outcome:
    try:
        return task.result()
    except (Exception, asyncio.CancelledError) as error:
        return failed(error)


async def _stop(task: asyncio.Task[Outcome]) -> None:
    if task.cancel():
        await asyncio.wait((task,), timeout=_CLEAN_UP_SECONDS)
