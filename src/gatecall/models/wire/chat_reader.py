"""Replies in the Chat Completions format. A whole message is read as a stream of one delta.

Servers disagree on nearly every field, so each is optional and calls are found by looking for
them, not by the finish reason.
"""

from typing import Any

from msgspec import Struct

from gatecall.models.wire.encoding import Json, encode, exact_decoder
from gatecall.models.wire.failures import bad_stop, ended_early, provider_failure
from gatecall.models.wire.reader import Reader, ShowText
from gatecall.models.wire.text_calls import ProseFilter, argument_text, split_calls
from gatecall.state.arguments import parse_arguments
from gatecall.state.values import Reply, Stop, ToolCall, Usage

_STOPS: dict[str, Stop] = {
    **dict.fromkeys(("", "stop", "tool_calls", "function_call", "tool_call"), "complete"),
    **dict.fromkeys(("eos", "eos_token", "stop_sequence", "end_turn", "tool_use"), "complete"),
    **dict.fromkeys(("length", "model_length", "max_tokens"), "cut_off"),
    **dict.fromkeys(("content_filter", "sensitive", "refusal"), "refused"),
}


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: Any = None


class _CallDelta(Struct, gc=False):
    index: int | None = None
    id: str | int | None = None
    function: _Function | None = None
    extra_content: Any = None


class _Delta(Struct, gc=False):
    content: str | list[Json] | None = None
    tool_calls: list[_CallDelta] | None = None
    function_call: _Function | None = None
    refusal: str | None = None
    reasoning: Any = None
    reasoning_content: str | None = None
    reasoning_details: list[Json] | None = None
    extra_content: Any = None


class _Choice(Struct, gc=False):
    index: int | None = None
    delta: _Delta | None = None
    message: _Delta | None = None
    finish_reason: str | None = None
    error: Any = None


class _InputDetails(Struct, gc=False):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None


class _Usage(Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: _InputDetails | None = None
    num_cached_tokens: int | None = None
    prompt_cache_hit_tokens: int | None = None


class _Groq(Struct, gc=False):
    usage: _Usage | None = None
    error: Any = None


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    model: str | None = None
    usage: _Usage | None = None
    x_groq: _Groq | None = None
    error: Any = None


class _Call(Struct, gc=False):
    id: str = ""
    name: str = ""
    fragments: list[str] = []
    extra: Json | None = None

    def whole(self) -> ToolCall:
        return ToolCall(self.name, "".join(self.fragments), self.id)


_decode = exact_decoder(_Chunk, strict=False)


class ChatReader(Reader):
    def __init__(self, show: ShowText | None, *, text_calls: bool) -> None:
        self._prose = ProseFilter(show) if show and text_calls else None
        super().__init__(self._prose.feed if self._prose else show)
        self._text_calls = text_calls
        self._is_document = False
        self._answered = False
        self._finish = ""
        self._model = ""
        self._usage = _Usage()
        self._text: list[str] = []
        self._refusal: list[str] = []
        self._calls: list[_Call] = []
        self._open_calls: dict[int | None, _Call] = {}
        self._reasoning: dict[str, list[str]] = {}
        self._details: list[tuple[Json, dict[str, list[str]]]] = []
        self._thinking: list[str] = []
        self._extra_content: Any = None

    def document(self, data: bytes) -> None:
        self._is_document = True
        self.event(data)
        if not self._answered:
            raise provider_failure(data)
        self.ended = True

    def event(self, data: bytes) -> None:
        if data == b"[DONE]":
            self.ended = True
            return
        chunk = _decode(data)
        if error := chunk.error or (chunk.x_groq and chunk.x_groq.error):
            raise provider_failure(error)
        self._model = chunk.model or self._model
        if usage := chunk.usage or (chunk.x_groq and chunk.x_groq.usage):
            self._usage = usage
        for choice in chunk.choices or ():
            if choice.error:
                raise provider_failure(choice.error)
            if choice.index:  # Only the first of several answers is used.
                continue
            self._finish = choice.finish_reason or self._finish
            # Some gateways send both: an empty delta in a document, or a running total in a stream.
            whole = choice.delta is None or (self._is_document and choice.message is not None)
            if delta := choice.message if whole else choice.delta:
                self._answered = True
                self._add(delta, whole=whole)

    def _add(self, delta: _Delta, *, whole: bool) -> None:
        if delta.content:
            self._add_content(delta.content)
        for part in delta.tool_calls or ():
            self._add_call(part, whole=whole)
        legacy = delta.function_call
        if legacy and not delta.tool_calls and (legacy.name or legacy.arguments):
            self._add_call(_CallDelta(function=legacy), whole=whole)
        if delta.refusal:
            self._refusal.append(delta.refusal)
        if delta.reasoning and isinstance(delta.reasoning, str):
            self._reasoning.setdefault("reasoning", []).append(delta.reasoning)
        if delta.reasoning_content is not None:
            self._reasoning.setdefault("reasoning_content", []).append(delta.reasoning_content)
        for detail in delta.reasoning_details or ():
            self._add_detail(detail, whole=whole)
        if delta.extra_content:
            self._extra_content = delta.extra_content

    def _add_content(self, content: str | list[Json]) -> None:
        if isinstance(content, str):
            self._text.append(content)
            if self._show:
                self._show(content)
            return
        for part in content:  # Mistral puts its thinking among the content.
            if part.get("type") == "thinking":
                self._thinking += [piece.get("text", "") for piece in part["thinking"]]
            elif part.get("type") == "text" and part.get("text"):
                self._add_content(part["text"])

    def _add_call(self, part: _CallDelta, *, whole: bool) -> None:
        function = part.function or _Function()
        call_id, fragment = str(part.id or ""), argument_text(function.arguments)
        call = None if whole else self._open_calls.get(part.index)
        if call is None or (
            (call_id or function.name) and _is_new(call, call_id, function.name, fragment)
        ):
            # Nothing marks a call's end but the next one's start. If the two are interleaved,
            # the first one's arguments are still empty or do not parse.
            if self.on_call and not whole and self._calls:
                before = self._calls[-1].whole()
                if before.raw_arguments.strip():
                    self.on_call(before, len(self._calls) - 1)
            # A later delta with no index belongs to the latest call.
            call = self._open_calls[part.index] = self._open_calls[None] = _Call()
            self._calls.append(call)
        call.id = call.id or call_id
        call.name = call.name or function.name or ""
        if fragment:
            call.fragments.append(fragment)
        if part.extra_content:
            call.extra = {"extra_content": part.extra_content}

    def _add_detail(self, detail: Json, *, whole: bool) -> None:
        """A streamed block of reasoning comes in pieces, with its signature last."""
        texts = {
            key: detail[key] for key in ("text", "summary") if isinstance(detail.get(key), str)
        }
        last = self._details[-1][0] if self._details else {}
        goes_on = last and all(last.get(key) == detail.get(key) for key in ("type", "index"))
        if whole or "data" in detail or not goes_on:
            self._details.append((dict(detail), {}))
        block, pieces = self._details[-1]
        block.update((key, value) for key, value in detail.items() if value)
        for key, text in texts.items():
            pieces.setdefault(key, []).append(text)

    def _reply(self) -> Reply:
        if not (self._finish or (self.ended and self._answered)):
            raise ended_early()
        stop = "refused" if self._refusal else _STOPS.get(self._finish.lower())
        if stop is None:
            raise bad_stop(self._finish)
        text = "".join(self._text)
        calls = tuple(map(_Call.whole, self._calls))
        if self._text_calls and not calls:
            text, calls = split_calls(text)
        if self._prose:
            self._prose.close(text)
        if not calls and self._finish == "tool_calls" and not text:
            raise bad_stop("tool_calls", "it made no call.")
        native = self._native(text)
        return Reply(
            text=text,
            calls=calls,
            usage=_count(self._usage),
            stop=stop,
            stop_detail="".join(self._refusal) or self._finish,
            model=self._model,
            native=encode(native).decode() if native else "",
        )

    def _native(self, text: str) -> Json:
        """The fields that the echo of this message must have, under the keys they came in."""
        native: Json = {key: "".join(pieces) for key, pieces in self._reasoning.items()}
        if self._details:
            native["reasoning_details"] = [
                block | {key: "".join(texts) for key, texts in pieces.items()}
                for block, pieces in self._details
            ]
        if self._thinking:
            thinking = [{"type": "text", "text": "".join(self._thinking)}]
            answer = [{"type": "text", "text": text}] if text else []
            native["content"] = [{"type": "thinking", "thinking": thinking}, *answer]
        if self._extra_content:
            native["extra_content"] = self._extra_content
        if any(call.extra for call in self._calls):
            native["tool_calls"] = [call.extra or {} for call in self._calls]
        return native


def _is_new(call: _Call, call_id: str, name: str | None, fragment: str) -> bool:
    """Some servers give every call the same index, or none; others repeat the id and name."""
    if (call_id and call.id and call_id != call.id) or (name and call.name and name != call.name):
        return True
    return bool(
        name
        and call.fragments
        and call.fragments[-1].rstrip().endswith("}")
        and fragment.lstrip().startswith("{")
        and not parse_arguments("".join(call.fragments)).fault
    )


def _count(usage: _Usage) -> Usage:
    details = usage.prompt_tokens_details or _InputDetails()
    cached = details.cached_tokens or usage.num_cached_tokens or usage.prompt_cache_hit_tokens
    prompt = usage.prompt_tokens or 0
    return Usage(
        rounds=1,
        input_tokens=prompt,
        cached_input_tokens=cached or 0,
        cache_write_tokens=details.cache_write_tokens or 0,
        # Some servers count reasoning only in the total.
        output_tokens=max(usage.completion_tokens or 0, (usage.total_tokens or 0) - prompt),
    )
