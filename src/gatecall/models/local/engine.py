"""Speaks to a running engine. Every failure leaves here as a `ModelError`.

A connection lasts one reply, so nothing is tied to an event loop, and closing it is what stops
generation.
"""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import aiohttp

from gatecall.models.local.process import Process, locate
from gatecall.state.errors import ContextFull, ModelError


class Engine:
    """`template` is the model's chat template, and `carries_tools` what the engine makes of it."""

    def __init__(
        self, name: str, process: Process, session: aiohttp.ClientSession, props: dict[str, Any]
    ) -> None:
        self.name = name
        self.process = process
        self.weights = Path(props["model_path"])
        self.build: str = props["build_info"]
        self.template: str = props["chat_template"]
        abilities = props["chat_template_caps"]
        self.carries_tools: bool = abilities["supports_tools"] and abilities["supports_tool_calls"]
        self._session = session

    async def ask(self, path: str, body: dict[str, Any]) -> Any:
        async with self._session.post(path, json=body) as response:
            return _checked(await response.read())

    async def stream(self, path: str, body: dict[str, Any]) -> AsyncIterator[Any]:
        async with self._session.post(path, json=body | {"stream": True}) as response:
            if not response.ok:
                _checked(await response.read())
            pending = b""
            async for received in response.content.iter_any():
                *lines, pending = (pending + received).split(b"\n")
                for line in lines:
                    if line.startswith(b"data: {"):
                        yield _checked(line.removeprefix(b"data: "))

    async def tokenize(self, text: str) -> list[tuple[int, Any]]:
        """Each token's number and text."""
        found = await self.ask("/tokenize", {"content": text, "with_pieces": True})
        return [(token["id"], token["piece"]) for token in found["tokens"]]


@asynccontextmanager
async def connect(source: str, context_tokens: int | None) -> AsyncIterator[Engine]:
    process = await locate(source, context_tokens)
    try:
        async with aiohttp.ClientSession(
            process.address.result(),
            headers={"Authorization": f"Bearer {process.key}"},
            # An idle connection would hold one of the engine's few threads.
            connector=aiohttp.TCPConnector(force_close=True),
            timeout=aiohttp.ClientTimeout(),
        ) as session:
            async with session.get("/props") as response:
                props = _checked(await response.read())
            yield Engine(source, process, session, props)
    except aiohttp.ClientError as error:
        if isinstance(error, aiohttp.ClientConnectorError):
            process.stop()  # Or the next request might come before its death is noticed.
        raise ModelError(
            "The embedded model's process ended, perhaps for lack of memory. "
            "The next request starts it again."
        ) from error


def _checked(body: bytes) -> Any:
    value = json.loads(body.decode(errors="replace"))
    match value:
        case {"error": {"n_prompt_tokens": needed, "n_ctx": room}}:
            raise ContextFull(
                f"The prompt takes {needed:,} tokens and the model's context holds {room:,}. "
                "Shorten it, offer fewer tools, or use a model with a longer context and raise "
                "context_tokens."
            )
        case {"error": {"message": message}}:
            raise ModelError(f"The embedded model failed: {' '.join(message.split())[:500]}")
    return value
