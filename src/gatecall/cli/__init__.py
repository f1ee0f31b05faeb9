"""The command line. Commands import the library when they run, so that `--help` is quick."""

from gatecall.cli.commands import main

__all__ = ["main"]
