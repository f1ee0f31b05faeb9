"""Calls that arrive together keep the order of a reply: reads at once, a side effect alone."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class Turns:
    def __init__(self) -> None:
        self._unfinished: dict[asyncio.Event, bool] = {}

    @asynccontextmanager
    async def take(self, *, alone: bool) -> AsyncIterator[None]:
        before = [over for over, is_alone in self._unfinished.items() if alone or is_alone]
        self._unfinished[own := asyncio.Event()] = alone
        try:
            for over in before:
                await over.wait()
            yield
        finally:
            del self._unfinished[own]
            own.set()
