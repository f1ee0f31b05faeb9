"""The embedded model: llama.cpp on this machine, with no key and no cost."""

from gatecall.models.local.model import LocalModel

__all__ = ["LocalModel"]
