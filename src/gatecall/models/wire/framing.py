"""Cuts a response body into JSON documents, in linear time and however its bytes are split.

The first byte tells one document from server-sent events, since servers mislabel both.
"""

from collections.abc import Callable

from gatecall.models.wire.failures import Failure, provider_failure
from gatecall.models.wire.reader import UNREADABLE, Reader, unreadable

_PADDING = b"\xef\xbb\xbf \t\r\n"


class Framing:
    """Feeds one body to a reader. `replacing` is a secret and its mask."""

    def __init__(self, reader: Reader, *, replacing: tuple[bytes, bytes] | None = None) -> None:
        self.began = False
        self._reader = reader
        self._replacing = replacing
        self._is_document = False
        self._pending: list[bytes] = []
        self._after_return = False
        self._data: list[bytes] = []
        self._is_error = False
        self._stray: list[bytes] = []

    def feed(self, chunk: bytes) -> bool:
        """Take the next bytes, and say whether the reply has ended."""
        if not self.began:
            if not (chunk := chunk.lstrip(_PADDING)):
                return False
            self.began = True
            self._is_document = chunk.startswith((b"{", b"["))
        if self._is_document:
            self._pending.append(chunk)
            return False
        if self._after_return:
            chunk = chunk.removeprefix(b"\n")
        self._after_return = chunk.endswith(b"\r")
        end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1
        if end:
            self._deliver(self._read_lines, b"".join([*self._pending, chunk[:end]]))
            self._pending.clear()
        self._pending.append(chunk[end:])
        return self._reader.ended

    def close(self) -> None:
        rest = b"".join(self._pending)
        if self._is_document:
            self._deliver(self._reader.document, self._masked(rest))
        elif not self._reader.ended:
            self._deliver(self._read_lines, rest + b"\n\n")
            if self._stray:  # Gemini ends a failed stream with bare JSON; a gateway, with a page.
                raise provider_failure(b"\n".join(self._stray))
        if not self.began:
            raise Failure("The response was empty.", retry=True)

    def _read_lines(self, lines: bytes) -> None:
        data, reader = self._data, self._reader
        for line in self._masked(lines).splitlines():
            if not line:
                payload = b"\n".join(data).strip()
                data.clear()
                if self._is_error:
                    raise provider_failure(payload)
                if payload and not reader.ended:
                    reader.event(payload)
            elif line.startswith(b"data:"):
                data.append(line[5:])
            elif line.startswith(b"event:"):
                self._is_error = line[6:].strip() == b"error"
            elif not line.startswith((b":", b"id:", b"retry:")):
                self._stray.append(line)

    def _masked(self, data: bytes) -> bytes:
        return data.replace(*self._replacing) if self._replacing else data

    @staticmethod
    def _deliver(read: Callable[[bytes], None], payload: bytes) -> None:
        try:
            read(payload)
        except UNREADABLE as error:
            raise unreadable(error) from None
