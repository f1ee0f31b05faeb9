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


def json_grammar(schema: dict[str, Any], before: str = "", after: str = "") -> str:
    """JSON that matches the schema, between two expressions of llguidance's grammar language."""
    styled = json.dumps(schema | {"x-guidance": _JSON_STYLE})
    return f"%llguidance {{}}\nstart: {before} value {after}\nvalue: %json {styled}"


def choice_grammar(options: list[str]) -> str:
    return "%llguidance {}\nstart: " + " | ".join(json.dumps(option) for option in options)


class Draft:
    def __init__(self, engine: Engine, prompt: str, settings: Settings) -> None:
        self.input_tokens = self.cached_tokens = self.output_tokens = 0
        self._engine = engine
        self._prompt = prompt
        self._settings = settings

    async def write(
        self,
        start: str = "",
        *,
        grammar: str = "",
        stop: Sequence[str] = (),
        limit: int | None = None,
        emit: Emit | None = None,
    ) -> Piece:
        """Continue the reply from `start`, for `limit` tokens or all that the reply has left."""
        body = {
            "prompt": self._prompt + start,
            "grammar": grammar,
            "stop": stop,
            "n_predict": limit or max(1, self._settings.max_tokens - self.output_tokens),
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
        ours = [number for number, _ in await self._engine.tokenize(self._prompt + this)]
        theirs = [number for number, _ in await self._engine.tokenize(self._prompt + other)]
        fork = next(at for at, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b)
        likely = await self._next(ours[:fork], "id")
        wanted, rival = likely.get(ours[fork], 0.0), likely.get(theirs[fork], 0.0)
        return wanted / (wanted + rival) if wanted else 0.0

    async def next_words(self, aside: str) -> dict[str, float]:
        """The likeliest words to follow a text that is no part of this prompt."""
        return await self._next(aside, "token")

    async def _next(self, prompt: str | list[int], key: str) -> dict[Any, float]:
        body = {"prompt": prompt, "n_predict": 1, "n_probs": 40, "temperature": 0}
        result = await self._engine.ask("/completion", body)
        self._count(result)
        return {
            token[key]: math.exp(token["logprob"])
            for step in result.get("completion_probabilities", ())
            for token in step["top_logprobs"]
        }

    def _count(self, result: dict[str, Any]) -> None:
        timings = result["timings"]
        if not self.input_tokens:
            self.input_tokens = self.cached_tokens = timings["cache_n"]
        self.input_tokens += timings["prompt_n"]
        self.output_tokens += result["tokens_predicted"]
