"""Replies in the Responses format. Whole output items are kept for the echo."""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from gatecall.models.wire.encoding import Json, encode
from gatecall.models.wire.failures import Failure, bad_stop, ended_early, provider_failure
from gatecall.models.wire.reader import Reader, ShowText
from gatecall.models.wire.text_calls import argument_text
from gatecall.state.values import Reply, Stop, ToolCall, Usage

_ENDINGS = ("response.completed", "response.incomplete", "response.failed")


class _InputDetails(Struct):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None


class _Usage(Struct):
    input_tokens: int | None = None
    output_tokens: int | None = None
    input_tokens_details: _InputDetails | None = None


class _Response(Struct):
    status: str | None = None
    output: list[Json] | None = None
    model: str | None = None
    usage: _Usage | None = None
    incomplete_details: Json | None = None
    error: Any = None


class _Event(Struct, gc=False):
    type: str = ""
    delta: Any = None
    item: Json | None = None
    response: Raw = Raw(b"{}")
    error: Any = None


_decode_event = msgspec.json.Decoder(_Event).decode
_decode_response = msgspec.json.Decoder(_Response).decode


class ResponsesReader(Reader):
    def __init__(self, show: ShowText | None) -> None:
        super().__init__(show)
        self._response = _Response()
        self._finished_items: list[Json] = []
        self._call_count = 0
        self._has_shown = False
        self._status = ""

    def document(self, data: bytes) -> None:
        self._end(data, "completed")
        if self._response.output is None and not self._response.status:
            raise provider_failure(data)

    def event(self, data: bytes) -> None:
        if data == b"[DONE]":
            return
        event = _decode_event(data)
        if event.type == "response.output_text.delta":
            if self._show and event.delta and isinstance(event.delta, str):
                self._has_shown = True
                self._show(event.delta)
        elif event.type == "response.output_item.done" and event.item:
            self._finished_items.append(item := event.item)
            if self.on_call and item["type"] == "function_call":
                if not _is_unfinished([item]):
                    self.on_call(_call(item), self._call_count)
                self._call_count += 1
        elif event.type in _ENDINGS:
            self._end(event.response, event.type.removeprefix("response."))
        elif event.type == "error" or event.error:
            raise provider_failure(data)

    def _end(self, data: bytes | Raw, status: str) -> None:
        self._response = _decode_response(data)
        if self._response.error:
            raise provider_failure(self._response.error)
        self._status = self._response.status or status
        self.ended = True

    def _reply(self) -> Reply:
        if not self.ended:
            raise ended_early()
        response = self._response
        # The final output may be missing, and its ciphertext differs from that of the items.
        items = max(self._finished_items, response.output or [], key=len)
        parts = [
            p for item in items if item["type"] == "message" for p in item.get("content") or ()
        ]
        text = "".join(part.get("text") or "" for part in parts if part["type"] == "output_text")
        refusal = "".join(part["refusal"] for part in parts if part["type"] == "refusal")
        stop, detail = self._stop(refusal)
        if stop == "complete" and _is_unfinished(items):
            stop, detail = "cut_off", "incomplete"
        asked = [item for item in items if item["type"] == "function_call"]
        calls = tuple(map(_call, asked))
        for item in asked:  # The echo takes them from the call.
            item.pop("arguments", None)
        if self._show and text and not self._has_shown:
            self._show(text)
        usage = response.usage or _Usage()
        details = usage.input_tokens_details or _InputDetails()
        return Reply(
            text=text,
            calls=calls,
            usage=Usage(
                rounds=1,
                input_tokens=usage.input_tokens or 0,
                cached_input_tokens=details.cached_tokens or 0,
                cache_write_tokens=details.cache_write_tokens or 0,
                output_tokens=usage.output_tokens or 0,
            ),
            stop=stop,
            stop_detail=detail,
            model=response.model or "",
            native=encode(items).decode(),
        )

    def _stop(self, refusal: str) -> tuple[Stop, str]:
        if refusal:
            return "refused", refusal
        if self._status == "completed":
            return "complete", self._status
        if self._status == "incomplete":
            reason = str((self._response.incomplete_details or {}).get("reason") or self._status)
            return "refused" if reason == "content_filter" else "cut_off", reason
        if self._status in ("queued", "in_progress"):
            raise Failure(
                f"The response is still {self._status}: background mode is not supported."
            )
        raise bad_stop(f"the status {self._status}")


def _call(item: Json) -> ToolCall:
    arguments = argument_text(item.get("arguments"))
    return ToolCall(str(item["name"]), arguments, str(item.get("call_id") or ""))


def _is_unfinished(items: list[Json]) -> bool:
    """Some servers call a response completed, and admit to the cut only on the item."""
    calls = [item for item in items if item["type"] == "function_call"]
    last = [item for item in items[-1:] if item["type"] == "message"]
    return any(item.get("status") == "incomplete" for item in calls + last)
