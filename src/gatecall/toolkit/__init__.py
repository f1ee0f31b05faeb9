"""Ready-made tools that are safe to hand to a model."""

from gatecall.toolkit.arithmetic import calculator
from gatecall.toolkit.database import sqlite
from gatecall.toolkit.folder import files

__all__ = ["calculator", "files", "sqlite"]
