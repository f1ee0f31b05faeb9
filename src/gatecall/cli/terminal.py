"""All that the command line prints passes through here, where control characters become text."""

import io
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, TextIO

import click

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


class ToolPrints(io.TextIOBase):
    """Stands in for stdout while tools run, since stdout is for the answer alone."""

    encoding = "utf-8"

    def write(self, text: str) -> int:
        write(sys.stderr, text)
        return len(text)

    def fileno(self) -> int:
        return sys.stderr.fileno()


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
