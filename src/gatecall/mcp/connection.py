"""A server's connection as any thread or loop may use it: made on demand, and again if lost."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from mcp import types

from gatecall.mcp import background
from gatecall.mcp.endpoint import Endpoint
from gatecall.mcp.link import Link
from gatecall.mcp.program import Program


class Connection:
    def __init__(self, server: Program | Endpoint, name: str, connect_timeout: float) -> None:
        self._server, self._name, self._connect_timeout = server, name, connect_timeout
        self._links: list[Link] = []  # The last takes new calls; the others are winding down.

    def open(self) -> Future[Link]:
        return background.submit(self._ready())

    async def call(
        self, name: str, arguments: dict[str, Any], progress: Callable[[str], None]
    ) -> types.CallToolResult:
        """Cancelling it tells the server to stop."""
        return await asyncio.wrap_future(background.submit(self._call(name, arguments, progress)))

    def close(self) -> Future[None]:
        return background.submit(self._close())

    async def _ready(self) -> Link:
        await (link := self._link()).ready()
        return link

    async def _call(
        self, name: str, arguments: dict[str, Any], progress: Callable[[str], None]
    ) -> types.CallToolResult:
        return await self._link().call(name, arguments, progress)

    async def _close(self) -> None:
        if links := self._live_links():
            for link in links:
                link.end()
            await asyncio.wait([link.owner for link in links])

    def _link(self) -> Link:
        self._links = self._live_links()
        if not (self._links and self._links[-1].is_usable):
            self._links.append(Link(self._server, self._name, self._connect_timeout))
        return self._links[-1]

    def _live_links(self) -> list[Link]:
        """After a fork, the parent's are not ours."""
        loop = asyncio.get_running_loop()
        owned = (link for link in self._links if link.owner.get_loop() is loop)
        return [link for link in owned if not link.owner.done()]
