"""What `run` and `chat` do."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from typing import Any, TextIO, cast

from gatecall.cli.assemble import Options, assemble
from gatecall.cli.progress import Progress, list_tools
from gatecall.cli.terminal import Mistake, ToolPrints, has_person, note
from gatecall.front.callers import Stream
from gatecall.state.errors import RunError
from gatecall.state.run import Run

_EXIT_STATUS = {"done": 0, "waiting": 3, "cancelled": 130}


def run_once(prompt: str, options: Options, *, as_json: bool) -> int:
    with keeping_stdout() as out:
        agent = assemble(options)
        piped = "" if not sys.stdin or sys.stdin.isatty() else "".join(_input_lines())
        prompt = "\n\n".join(part for part in (prompt, piped) if part.strip())
        if not prompt:
            raise Mistake('Give a prompt, as in: gatecall run "What is 2 + 2?"')
        list_tools(agent)
        run = follow(agent.stream(prompt), Progress(out, as_json=as_json))
    if run.status == "waiting":
        note("There is no terminal to ask at. Run it in one, or allow the call with --policy.")
    return _EXIT_STATUS.get(run.status, 1)


def chat(options: Options) -> int:
    run = None
    with keeping_stdout() as out:
        agent = assemble(options)
        list_tools(agent)
        for prompt in _prompts():
            run = follow(agent.stream(prompt, after=run), Progress(out))
    return 0 if run is None or has_person() else _EXIT_STATUS.get(run.status, 1)


def follow(stream: Stream[Any], progress: Progress) -> Run[Any]:
    try:
        # These end the run, which then says why.
        with suppress(RunError, KeyboardInterrupt), stream:
            for item in stream:
                progress.show(item, stream.run)
    except ValueError as error:
        raise Mistake(str(error)) from None
    progress.conclude(stream.run)
    return stream.run


@contextmanager
def keeping_stdout() -> Iterator[TextIO]:
    # Failures are shown as progress, so Python's last-resort log handler would repeat them.
    logging.getLogger("gatecall").addHandler(logging.NullHandler())
    out = sys.stdout
    with redirect_stdout(cast(TextIO, ToolPrints())):
        yield out


def _prompts() -> Iterator[str]:
    if has_person():
        note("Ctrl-C stops a reply. Ctrl-D or /exit leaves.", dim=True)
    lines = _input_lines()
    with suppress(KeyboardInterrupt):
        while True:
            if has_person():
                note("> ", end="", bold=True)
            if (line := next(lines, "/exit").strip()) == "/exit":
                return
            if line:
                yield line


def _input_lines() -> Iterator[str]:
    cast(Any, sys.stdin).reconfigure(encoding="utf-8-sig", errors="strict", newline=None)
    with suppress(UnicodeDecodeError):
        for line in sys.stdin:
            if "\0" in line:
                break
            yield line
        else:
            return
    raise Mistake("The input is not UTF-8 text. Save or convert it as UTF-8.")
