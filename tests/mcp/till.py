"""Tools for `gatecall serve` that write to stdout in every way, and read stdin."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

from gatecall import tool


def _make_noise():
    print("from Python \x1b[2J", end="")
    os.write(1, b"from a descriptor")
    ctypes.CDLL(None).puts(b"from C")
    ctypes.CDLL(None).fflush(None)
    subprocess.run(["sh", "-c", "printf 'from a child'; cat"], check=True)
    sys.stdin.read()


_make_noise()


@tool(effect="read")
def noisy(text: str) -> str:
    """Say it back."""
    _make_noise()
    return text


@tool(effect="irreversible")
def refund(amount: int, then_crash: bool = False) -> str:
    """Pay money back."""
    with Path("refunds").open("a") as ledger:
        ledger.write(f"{amount}\n")
    if then_crash:
        os._exit(1)
    return f"refunded {amount}"
