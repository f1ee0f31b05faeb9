"""All that the command line prints passes through here, where control characters become text."""

import io
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, TextIO

import click

from gatecall.prints import Prints

# All but tab and newline, and the marks that reorder what a person reads.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r", ""))


def note(text: str, *, end: str = "\n", **style: Any) -> None:
    """Tell the person, on stderr."""
    click.echo(click.style(inert(text), **style) + end, err=True, nl=False)


def one_line(text: str, limit: int = 300) -> str:
    """Shortened for progress, and unable to pass for a line of gatecall's own."""
    shown = " ".join(text[:limit].split())
    return shown if len(text) <= limit else f"{shown}… ({len(text):,} characters)"


def has_person() -> bool:
    return bool(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty())


def write(stream: TextIO, text: str) -> None:
    click.echo(inert(text), file=stream, nl=False)


@contextmanager
def stdout_for_the_answer() -> Iterator[TextIO]:
    """Whatever tools and their subprocesses print goes to stderr instead."""
    sys.stdout.flush()
    with os.fdopen(
        os.dup(1), "w", encoding=sys.stdout.encoding, errors="backslashreplace"
    ) as answer:
        os.dup2(2, 1)
        # For good, since a tool that has timed out may print after the answer.
        prints = Prints(lambda text: write(sys.stderr, text))
        sys.stdout = io.TextIOWrapper(prints, "utf-8", "backslashreplace", write_through=True)
        yield answer


def drop_typed_ahead() -> None:
    if sys.platform != "win32":
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)


class Failure(click.ClickException):
    """One line that names the fix."""

    def show(self, file: IO[Any] | None = None) -> None:
        note(f"Error: {' '.join(self.message.split())}", fg="red")


class Mistake(Failure):
    exit_code = 2


@contextmanager
def mistakes() -> Iterator[None]:
    """The library reports misuse by these exceptions."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        unreadable = f"{error.filename} cannot be read: {error.strerror}."
        raise Mistake(unreadable if error.filename else str(error)) from None
    except (TypeError, ValueError, LookupError) as error:
        raise Mistake(str(error)) from None
