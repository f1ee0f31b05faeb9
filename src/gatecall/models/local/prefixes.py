"""Keeps the engine's reading of a prompt's opening on disk, so that the next process skips it.

A file holds that opening and nothing after it, is its owner's alone, and appears by one rename.
The cache only saves time: whatever goes wrong with it, the engine reads the prompt as usual.
"""

import asyncio
import hashlib
import os
import tempfile
import zlib
from contextlib import suppress
from pathlib import Path

from gatecall.models.local.engine import Engine
from gatecall.state.errors import ModelError

# A token of the default model takes 192 KiB.
_MAX_TOKENS = 2048
_MAX_BYTES = 1 << 30


async def prepare(engine: Engine, opening: str) -> int:
    """Have a new engine know `opening`. Gives the number of tokens that it had to read."""
    # An engine in use has its prompts in memory, and another reply's would be saved with ours.
    if engine.process.replies > 1:
        return 0
    tokens = [number for number, _ in await engine.tokenize(opening)][:_MAX_TOKENS]
    read = 0
    with suppress(OSError, ModelError):
        key = _key(engine, tokens)
        if not await _restore(engine, key):
            result = await engine.ask("/completion", {"prompt": tokens, "n_predict": 1})
            read = result["timings"]["prompt_n"]
            await _save(engine, key, len(tokens))
    return read


def _key(engine: Engine, tokens: list[int]) -> str:
    weights = engine.weights.stat()
    identity = (engine.build, engine.weights, weights.st_size, weights.st_mtime_ns, tokens)
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:32]


def _name(key: str, file: Path) -> str:
    """With a checksum in it, because a damaged file would crash the engine at every start."""
    checksum = 0
    with file.open("rb") as content:
        while block := content.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return f"{key}-{checksum:08x}.kv"


async def _restore(engine: Engine, key: str) -> bool:
    for file in engine.process.prefix_folder.glob(f"{key}-*.kv"):
        with suppress(ModelError):
            if file.name == await asyncio.to_thread(_name, key, file):
                await engine.ask("/slots/0?action=restore", {"filename": file.name})
                os.utime(file)
                return True
        file.unlink()
    return False


async def _save(engine: Engine, key: str, tokens: int) -> None:
    engine.process.prefix_folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, name = tempfile.mkstemp(".partial", dir=engine.process.prefix_folder)
    os.close(descriptor)
    partial = Path(name)
    try:
        if engine.process.replies > 1:
            return
        saved = await engine.ask("/slots/0?action=save", {"filename": partial.name})
        if saved["n_saved"] == tokens and engine.process.replies == 1:
            await asyncio.to_thread(_keep, partial, key)
    finally:
        partial.unlink(missing_ok=True)


def _keep(partial: Path, key: str) -> None:
    with partial.open("rb+") as written:
        os.fsync(written.fileno())
    partial.replace(partial.with_name(_name(key, partial)))
    # What a killed process left behind is counted too, and ages out like the rest.
    total = 0
    for kept in sorted(partial.parent.iterdir(), key=lambda f: f.stat().st_mtime_ns, reverse=True):
        total += kept.stat().st_size
        if total > _MAX_BYTES:
            kept.unlink(missing_ok=True)
