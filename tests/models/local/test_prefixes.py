import asyncio
import os
from itertools import count

import pytest

from gatecall.models.local import LocalModel
from tests.models.local import tiny
from tests.models.local.tiny import TIDE

# Each size of context gets an engine of its own, as a new run of a program would.
CONTEXTS = count(4096, 256)


@pytest.fixture(scope="module")
def gguf(shelf):
    return tiny.as_gguf(tiny.make(shelf / "model", ["Hi."], template=tiny.SMOLLM))


def fresh(gguf):
    return LocalModel(gguf, context_tokens=next(CONTEXTS))


def test_the_next_engine_skips_the_tools_whatever_the_question(gguf, cache):
    first = tiny.ask(fresh(gguf), "One question", [TIDE]).usage
    second = tiny.ask(fresh(gguf), "Two question", [TIDE]).usage
    assert first.input_tokens == second.input_tokens
    assert first.cached_input_tokens < 100 < 500 < second.cached_input_tokens


def test_the_cache_is_private_and_holds_no_conversation(gguf, cache):
    async def at_once(model):
        asking = (model.reply(tiny.request(text, [TIDE]), None) for text in ("One", "Two"))
        await asyncio.gather(*asking)

    asyncio.run(at_once(fresh(gguf)))
    assert not list(cache.glob("prefixes/*"))

    tiny.ask(fresh(gguf), "A secret", [TIDE], tiny.answered("Another secret"))
    (file,) = cache.glob("prefixes/*")
    assert (file.parent.stat().st_mode & 0o777, file.stat().st_mode & 0o777) == (0o700, 0o600)

    # Damage makes another conversation write it again, and not a byte may differ.
    whole = file.read_bytes()
    file.write_bytes(whole[: len(whole) // 2])
    assert tiny.ask(fresh(gguf), "Nothing to hide", [TIDE]).text == "Hi."
    assert file.read_bytes() == whole


def test_the_least_recently_used_files_make_room(gguf, cache):
    (cache / "prefixes").mkdir(parents=True)
    for used, name in enumerate(["older", "newer"]):
        (file := cache / "prefixes" / name).touch()
        os.truncate(file, 600 << 20)
        os.utime(file, (used, used))
    tiny.ask(fresh(gguf), tools=[TIDE])
    assert {file.suffix or file.name for file in cache.glob("prefixes/*")} == {".kv", "newer"}


def test_a_cache_that_cannot_be_written_is_done_without(gguf, cache):
    cache.parent.write_text("not a folder")
    assert tiny.ask(fresh(gguf), tools=[TIDE]).text == "Hi."
