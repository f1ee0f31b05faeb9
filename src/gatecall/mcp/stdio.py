"""Serves one client on stdin and stdout, which nothing else in the process can reach."""

import os
import sys
from typing import Any, Self, cast

from mcp import stdio_server
from mcp.os.win32.utilities import rebind_std_handle_to_fd
from mcp.server import Server

from gatecall.threads import off_loop


class Stdio:
    """Make it before loading any tool: the SDK would divert the streams only while it serves.

    From then on, whatever Python, C code or a subprocess prints goes to stderr, and whatever they
    read is empty. The SDK uses this object as its two files.
    """

    def __init__(self) -> None:
        self._in = os.fdopen(os.dup(0), "rb", closefd=False)
        self._out = os.fdopen(os.dup(1), "wb", closefd=False)
        nothing = os.open(os.devnull, os.O_RDONLY)
        os.dup2(nothing, 0)
        os.close(nothing)
        os.dup2(2, 1)
        if sys.platform == "win32":
            rebind_std_handle_to_fd(0)
            rebind_std_handle_to_fd(1)

    async def serve(self, server: Server[Any]) -> None:
        """Until the client closes its end."""
        try:
            async with stdio_server(cast(Any, self), cast(Any, self)) as (read, write):
                await server.run(read, write, server.create_initialization_options())
        except* BrokenPipeError:
            pass

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> str:
        # In a daemon thread, or Ctrl-C would wait for the next line.
        if line := await off_loop(self._in.readline):
            return line.decode(errors="replace")
        raise StopAsyncIteration

    async def write(self, text: str) -> None:
        def send() -> None:
            self._out.write(text.encode())
            self._out.flush()

        await off_loop(send)

    async def flush(self) -> None:
        """`write` has done it, which saves a second trip to a thread."""
