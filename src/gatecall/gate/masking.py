"""Keeps secrets out of error text."""

import json
import os
import re
from collections.abc import Iterable
from urllib.parse import quote

_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSW|PASSPHRASE|CREDENTIAL|(^|_)(PASS|AUTH|DSN)$|_PWD")
_URL_CREDENTIALS = re.compile(r"(?<=://)(?:[^\s/:@]{0,100}:(?!\d+/)\S{1,500}|[^\s/]{1,500})(?=@)")
_URL_SECRET = re.compile(
    r"(?i)([?&][\w-]{0,30}(?:key|token|secret|password|sig\w{0,6})=)[^\s&'\"]+"
)


def mask(text: str) -> str:
    """Hide URL credentials, and the values of environment variables that are named as secrets."""
    secrets = (
        v for name, v in os.environ.items() if len(v) >= 6 and _SECRET_NAME.search(name.upper())
    )
    text = without(spellings(secrets), text)
    return _URL_SECRET.sub(r"\1***", _URL_CREDENTIALS.sub("***", text))


def spellings(secrets: Iterable[str]) -> list[str]:
    """Each as it is, and as Python, JSON and a URL would quote it. The longest come first."""
    found = set()
    for secret in secrets:
        quoted = (repr(secret), json.dumps(secret), json.dumps(secret, ensure_ascii=False))
        found |= {secret, *(each[1:-1] for each in quoted), quote(secret, "", errors="replace")}
    return sorted(found, key=len, reverse=True)


def without(secrets: list[str], text: str) -> str:
    for secret in secrets:
        text = text.replace(secret, "***")
    return text
