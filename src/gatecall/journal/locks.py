"""Locks on runs that die with their process: one byte each, of one empty file.

A lock has no lease, so a holder that is slow or frozen stays the holder. The system keeps such
locks by process, and drops them all when any descriptor of the file is closed. So a process
opens the file once, and tells its own holders apart itself.
"""

import os
import sys
import threading
from pathlib import Path

if sys.platform == "win32":
    from msvcrt import LK_NBLCK as _TAKE
    from msvcrt import LK_UNLCK as _FREE
    from msvcrt import locking as _lock_byte

    def _test(descriptor: int) -> None:
        _lock_byte(descriptor, _TAKE, 1)
        _lock_byte(descriptor, _FREE, 1)
else:
    from os import F_TLOCK as _TAKE
    from os import F_ULOCK as _FREE
    from os import lockf as _lock_byte

    def _test(descriptor: int) -> None:
        _lock_byte(descriptor, os.F_TEST, 1)


_turn = threading.Lock()
_descriptors: dict[Path, int] = {}
_held: dict[Path, set[int]] = {}


def lock(path: Path, number: int, *, only_test: bool = False) -> bool:
    with _turn:
        if number in _held.get(path, ()):
            return False
        if path not in _descriptors:
            _descriptors[path], _held[path] = os.open(path, os.O_RDWR | os.O_CREAT, 0o600), set()
        try:
            os.lseek(descriptor := _descriptors[path], number, os.SEEK_SET)
            if only_test:
                _test(descriptor)
            else:
                _lock_byte(descriptor, _TAKE, 1)
                _held[path].add(number)
        except (BlockingIOError, PermissionError):
            return False
        finally:
            _close_if_unused(path)
        return True


def unlock(path: Path, number: int) -> None:
    with _turn:
        if number in _held.get(path, ()):
            os.lseek(_descriptors[path], number, os.SEEK_SET)
            _lock_byte(_descriptors[path], _FREE, 1)
            _held[path].remove(number)
            _close_if_unused(path)


def _close_if_unused(path: Path) -> None:
    if not _held[path]:
        del _held[path]
        os.close(_descriptors.pop(path))


def _forget() -> None:
    """A forked child inherits no lock."""
    global _turn
    _turn = threading.Lock()
    for numbers in _held.values():
        numbers.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)
