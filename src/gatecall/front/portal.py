"""The event loop behind the sync API.

It lives in a daemon thread, so a sync call works whatever the caller's own loop is doing, and
connections last from one run to the next. A sync call made from that thread, by an async tool,
would wait for itself; it gets a further loop.
"""

import asyncio
import atexit
import os
import threading
from contextlib import suppress

_EXIT_SECONDS = 2

_loops: list[asyncio.AbstractEventLoop] = []
_lock = threading.Lock()
_this_thread = threading.local()


def portal() -> asyncio.AbstractEventLoop:
    depth: int = getattr(_this_thread, "depth", 0)
    with _lock:
        if depth == len(_loops):
            loop = asyncio.new_event_loop()
            threading.Thread(
                target=_serve, args=(loop, depth + 1), name="gatecall-loop", daemon=True
            ).start()
            _loops.append(loop)
        return _loops[depth]


def _serve(loop: asyncio.AbstractEventLoop, depth: int) -> None:
    _this_thread.depth = depth
    while True:
        # asyncio lets these out of any task. They reach the caller as that task's result.
        with suppress(KeyboardInterrupt, SystemExit):
            loop.run_forever()


async def _wind_down() -> None:
    if tasks := asyncio.all_tasks() - {asyncio.current_task()}:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks, timeout=_EXIT_SECONDS / 2)
    await asyncio.get_running_loop().shutdown_asyncgens()  # Closes the HTTP session.


@atexit.register
def _close() -> None:
    for loop in _loops:
        with suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(_wind_down(), loop).result(_EXIT_SECONDS)


def _forget() -> None:
    """A forked child has the loops but not their threads."""
    global _lock, _this_thread
    _lock, _this_thread = threading.Lock(), threading.local()
    # Closing them would unregister the parent's sockets, as the two share one selector.
    _inherited.extend(_loops)
    _loops.clear()


_inherited: list[asyncio.AbstractEventLoop] = []

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)
