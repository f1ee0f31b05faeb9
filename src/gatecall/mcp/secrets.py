"""What a server was given in `env` or `headers` does not come back out in what it says."""

import json
import re
from collections.abc import Iterable, Mapping
from urllib.parse import quote

from gatecall.gate.outcome import mask

_SECRET_NAME = re.compile("(?i)auth|cookie|credential|dsn|key|pass|secret|token")
_SHORTEST = 6
# A result is data that the model may write back, so a password that is also a word stays in it.
_SHORTEST_IN_RESULTS = 12


class Secrets:
    def __init__(self, values: Mapping[str, str]) -> None:
        named = (value for name, value in values.items() if _SECRET_NAME.search(name))
        self._in_errors = _spellings(values.values(), _SHORTEST)
        self._in_results = _spellings(named, _SHORTEST_IN_RESULTS)

    def out_of_error(self, text: str) -> str:
        return mask(_without(self._in_errors, text))

    def out_of_result(self, text: str) -> str:
        return _without(self._in_results, text)


def printable(text: str) -> str:
    """One line, with nothing in it that a terminal would act on or that a person cannot see."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _spellings(values: Iterable[str], shortest: int) -> list[str]:
    """Whole, line by line, and without a scheme such as "Bearer"; the longest first."""
    parts = {
        part.strip()
        for value in values
        for part in (value, *value.splitlines(), re.sub("^[A-Za-z]+ ", "", value))
    }
    spellings = {each for part in parts if len(part) >= shortest for each in _escapes(part)}
    return sorted(spellings, key=len, reverse=True)


def _escapes(text: str) -> tuple[str, ...]:
    """As it is, and as Python, JSON and a URL would quote it."""
    quoted = (repr(text), json.dumps(text), json.dumps(text, ensure_ascii=False))
    return text, *(each[1:-1] for each in quoted), quote(text, safe="", errors="replace")


def _without(secrets: list[str], text: str) -> str:
    for secret in secrets:
        text = text.replace(secret, "***")
    return text
