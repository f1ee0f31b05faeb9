"""Threads for blocking work: tools, approvers and the journal.

A standard executor would queue calls behind hung ones and join its threads at exit. These are
daemons, started on demand and kept a while for the next call.
"""

import asyncio
import os
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

_IDLE_SECONDS = 30


class Job(NamedTuple):
    work: Callable[[], Any]
    future: Future[Any]

    def run(self, let_through: type[BaseException] | tuple[()] = ()) -> None:
        if self.future.set_running_or_notify_cancel():
            try:
                self.future.set_result(self.work())
            except let_through:
                self.future.set_exception(
                    CancelledError()
                )  # Whoever waits for its end hears of it.
                raise
            except StopIteration as error:  # asyncio cannot deliver it, and would wait forever.
                self.future.set_exception(RuntimeError(error))
            except BaseException as error:
                self.future.set_exception(error)


_idle: list[SimpleQueue[Job]] = []

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def in_thread(work: Callable[[], T]) -> Future[T]:
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), name="gatecall", daemon=True).start()
    inbox.put(job := Job(work, Future()))
    return job.future


def at_once(work: Callable[[], T]) -> Future[T]:
    """Stands in for `in_thread` where the work will not block."""
    (job := Job(work, Future())).run()
    return job.future


def off_loop(work: Callable[[], T]) -> asyncio.Future[T]:
    return asyncio.wrap_future(in_thread(work))


def _serve(inbox: SimpleQueue[Job]) -> None:
    while True:
        try:
            inbox.get(timeout=_IDLE_SECONDS).run()
            _idle.append(inbox)
        except Empty:
            with suppress(ValueError):  # Someone has just taken this thread, so a job is coming.
                _idle.remove(inbox)
                return
