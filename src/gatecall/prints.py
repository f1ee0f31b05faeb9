"""The bytes under a `sys.stdout` that leads somewhere else. Tools expect it to have a buffer."""

import io
from collections.abc import Callable
from typing import Any


class Prints(io.RawIOBase):
    name = "<stdout>"

    def __init__(self, take: Callable[[str], None]) -> None:
        self._take = take

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._take(bytes(data).decode(errors="backslashreplace"))
        return len(data)

    def fileno(self) -> int:
        return 1
