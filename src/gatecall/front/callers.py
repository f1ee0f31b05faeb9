"""The ways to wait for the loop: blocking or not, for the end or for each event.

Whenever the caller leaves early, the work is cancelled and waited for, so the run is whole by the
time that control returns.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any, Generic, Self, TypeVar

from gatecall.front.portal import portal
from gatecall.journal.recorder import Caller
from gatecall.state.events import Event, RunReturned, Signal
from gatecall.state.run import Output, Run
from gatecall.threads import Job

T = TypeVar("T")

Work = Callable[[Caller], Coroutine[Any, Any, T]]
Item = Event | Signal


class _Thread(Caller):
    """A thread that waits while the portal's loop does the work, and runs what it is handed."""

    def __init__(self, *, streams: bool) -> None:
        self._inbox: SimpleQueue[Item | Job | asyncio.Task[Any]] = SimpleQueue()
        self._task: asyncio.Task[Any] | None = None
        self.emit = self._inbox.put if streams else None
        self.submit = self._submit

    async def catch_up(self) -> None:
        if self.emit:
            await asyncio.wrap_future(self._submit(lambda: None))

    def wait(self, work: Work[T]) -> Generator[Item, None, T]:
        loop = portal()
        try:
            loop.call_soon_threadsafe(self._start, work)
            while not isinstance(item := self._inbox.get(), asyncio.Task):
                if isinstance(item, Job):
                    item.run(let_through=KeyboardInterrupt)
                else:
                    yield item
        except BaseException as error:
            error.run = self.run  # type: ignore[attr-defined]
            loop.call_soon_threadsafe(lambda: self._task and self._task.cancel())
            # The collector may close an abandoned stream on the loop's own thread.
            while self._task and loop is portal() and not self._task.done():
                self._inbox.get()
            raise
        result: T = item.result()
        return result

    def _start(self, work: Work[Any]) -> None:
        self._task = asyncio.create_task(work(self))
        self._task.add_done_callback(self._report_end)

    def _report_end(self, task: asyncio.Task[Any]) -> None:
        if not task.cancelled():
            task.exception()  # Counts as retrieved, in case the caller has left.
        self._inbox.put(task)

    def _submit(self, work: Callable[[], Any]) -> Future[Any]:
        self._inbox.put(job := Job(work, Future()))
        return job.future


class _Task(Caller):
    """A task that takes events while another does the work."""

    def __init__(self) -> None:
        self._inbox: asyncio.Queue[Item | asyncio.Task[Any]] = asyncio.Queue()
        self.emit = self._inbox.put_nowait

    async def catch_up(self) -> None:
        await self._inbox.join()

    async def wait(self, work: Work[Run[Any]]) -> AsyncGenerator[Item]:
        task = asyncio.create_task(work(self))
        task.add_done_callback(self._inbox.put_nowait)
        try:
            while not isinstance(item := await self._inbox.get(), asyncio.Task):
                yield item
                self._inbox.task_done()
        except BaseException as error:
            error.run = self.run  # type: ignore[attr-defined]
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)
            raise
        yield RunReturned(task.result())


def block_on(work: Work[T]) -> T:
    try:
        next(_Thread(streams=False).wait(work))
    except StopIteration as end:
        result: T = end.value
    return result


class _Stream(Generic[Output]):
    _caller: Caller

    @property
    def run(self) -> Run[Output]:
        """The run so far. It is there from the first event on, also after a `break`."""
        if self._caller.run is None:
            raise RuntimeError("The run starts when you iterate over the stream.")
        return self._caller.run


class Stream(_Stream[Output]):
    """A run's events as they happen. Closing it early cancels the run."""

    def __init__(self, work: Work[Run[Output]]) -> None:
        self._caller = caller = _Thread(streams=True)
        self._items = _ending_with_run(partial(caller.wait, work))

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Item:
        return next(self._items)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._items.close()


class AsyncStream(_Stream[Output]):
    """A run's events as they happen. Closing it early cancels the run."""

    def __init__(self, work: Work[Run[Output]]) -> None:
        self._caller = caller = _Task()
        self._items = caller.wait(work)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Item:
        return await anext(self._items)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._items.aclose()


def _ending_with_run(wait: Callable[[], Generator[Item, None, Run[Any]]]) -> Generator[Item]:
    yield RunReturned((yield from wait()))
