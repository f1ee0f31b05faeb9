"""One prompt, continued piece by piece. The engine reads it once, and it is counted once."""

import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from gatecall.models.local.engine import Engine
from gatecall.models.local.settings import Settings
from gatecall.models.request import Emit
from gatecall.state.events import TextDelta

# Lenient: keywords that no grammar can express are left to the gate, not refused.
_JSON_STYLE = {
    "lenient": True,
    "coerce_one_of": True,
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
}


class Piece(NamedTuple):
    """Generated text, with the model's probability for the token behind each character."""

    text: str
    confidence: list[float]
    cut_off: bool
    stopped_at: str


class _Token(NamedTuple):
    number: int
    text: str
    chance: float


def json_grammar(schema: dict[str, Any], before: str = "", after: str = "") -> str:
    """JSON that matches the schema, between two expressions of llguidance's grammar language."""
    styled = json.dumps(schema | {"x-guidance": _JSON_STYLE})
    return f"%llguidance {{}}\nstart: {before} value {after}\nvalue: %json {styled}"


class Draft:
    def __init__(self, engine: Engine, prompt: str, settings: Settings) -> None:
        self.input_tokens = self.cached_tokens = self.output_tokens = 0
        self._engine = engine
        self._prompt = prompt
        self._settings = settings
        self._likely: dict[tuple[int, ...], list[_Token]] = {}

    async def write(
        self,
        start: str = "",
        *,
        grammar: str = "",
        stop: Sequence[str] = (),
        emit: Emit | None = None,
    ) -> Piece:
        """Continue the reply from `start`, for as many tokens as it has left."""
        body = {
            "prompt": self._prompt + start,
            "grammar": grammar,
            "stop": stop,
            "n_predict": max(1, self._settings.max_tokens - self.output_tokens),
            "temperature": self._settings.temperature,
            "n_probs": 1 if grammar else 0,
        }
        text, confidence, cut_off, stopped_at = "", [], False, ""
        async for chunk in self._engine.stream("/completion", body):
            if chunk["stop"]:
                self._count(chunk)
                cut_off, stopped_at = chunk["stop_type"] == "limit", chunk["stopping_word"]
            if delta := chunk["content"]:
                text += delta
                tokens = chunk.get("completion_probabilities", ())
                confidence += [math.exp(sum(t["logprob"] for t in tokens))] * len(delta)
                if emit:
                    emit(TextDelta(delta))
        return Piece(text, confidence, cut_off, stopped_at)

    async def chance(self, this: str, other: str) -> float:
        """How likely the reply is to start as `this` rather than `other`, where the two part."""
        ours, theirs = [await self._numbers(self._prompt + text) for text in (this, other)]
        fork = next(at for at, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b)
        likely = {token.number: token.chance for token in await self._next(ours[:fork])}
        wanted, rival = likely.get(ours[fork], 0.0), likely.get(theirs[fork], 0.0)
        return wanted / (wanted + rival) if wanted else 0.0

    async def next_words(self, start: str = "") -> dict[str, float]:
        """The likeliest tokens to follow this start of the reply, the best first."""
        return await self.aside(self._prompt + start)

    async def aside(self, text: str) -> dict[str, float]:
        """The same for a text that is no part of this prompt."""
        return {token.text: token.chance for token in await self._next(await self._numbers(text))}

    async def _numbers(self, text: str) -> tuple[int, ...]:
        return tuple(number for number, _ in await self._engine.tokenize(text))

    async def _next(self, prompt: tuple[int, ...]) -> list[_Token]:
        if prompt not in self._likely:
            body = {"prompt": prompt, "n_predict": 1, "n_probs": 40, "temperature": 0}
            result = await self._engine.ask("/completion", body)
            self._count(result)
            self._likely[prompt] = [
                _Token(token["id"], token["token"], math.exp(token["logprob"]))
                for step in result.get("completion_probabilities", ())
                for token in step["top_logprobs"]
            ]
        return self._likely[prompt]

    def _count(self, result: dict[str, Any]) -> None:
        timings = result["timings"]
        if not self.input_tokens:
            self.input_tokens = self.cached_tokens = timings["cache_n"]
        self.input_tokens += timings["prompt_n"]
        self.output_tokens += result["tokens_predicted"]
