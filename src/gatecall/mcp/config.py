"""What `--mcp` names: a command, a URL or an `mcpServers` file. No message quotes a value."""

import json
import logging
import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from gatecall.mcp.client import MCP, is_url, split
from gatecall.tools.schema import suggest
from gatecall.tools.tool import Options

logger = logging.getLogger("gatecall")

_VARIABLE = re.compile(r"\$\{(?:env:)?([^}]*?)(?::-([^}]*))?\}")
_URL_TYPES = ("http", "streamablehttp")
_EXAMPLE = '{"mcpServers": {"NAME": {"command": "PROGRAM", "args": []}}}'

_Scalar = str | int | float | bool


class _Entry(msgspec.Struct, rename="camel"):
    type: str | None = None
    command: str | None = None
    args: list[_Scalar] = []
    env: dict[str, _Scalar] = {}
    cwd: str | None = None
    url: str | None = None
    headers: dict[str, _Scalar] = {}
    disabled: bool = False
    enabled: bool = True
    include_tools: list[str] | None = None
    exclude_tools: list[str] = []
    disabled_tools: list[str] = []
    overrides: dict[str, Any] = {}


def from_text(text: str) -> MCP:
    """A command or a URL. Variables are filled in after splitting, so a value is one word."""
    if is_url(url := _expand(text)):
        return MCP(url)
    return MCP(_command(split(text)))


def from_file(path: Path) -> list[MCP]:
    try:
        document = json.loads(path.read_bytes(), object_pairs_hook=_object)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"{path}, line {error.lineno}, column {error.colno}: {error.msg.removesuffix(' at')}. "
            "It must be plain JSON, with no comments or trailing commas."
        ) from None
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    entries = isinstance(document, dict) and document.get("mcpServers", document.get("servers"))
    if not (entries and isinstance(entries, dict)):
        raise ValueError(f"{path} names no servers. Write them as {_EXAMPLE}.")
    servers = []
    for name, written in sorted(entries.items()):
        try:
            entry = _read(name, written)
            if entry.enabled and not entry.disabled:
                servers.append(_server(name, entry, path.parent))
        except (TypeError, ValueError) as error:
            raise ValueError(f"{path}, server {name!r}: {error}") from None
    return servers


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """The second of two keys would silently replace the first, and its filters with it."""
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"{key!r} is given twice. Remove one.")
    return dict(pairs)


def _read(name: str, written: Any) -> _Entry:
    if isinstance(written, dict):
        written = {key: value for key, value in written.items() if value is not None}
    entry = msgspec.convert(written, _Entry, strict=False)
    known = _Entry.__struct_encode_fields__
    # Each assistant has keys of its own. A misspelt filter must not pass for one in silence.
    for key in sorted(written.keys() - known):
        logger.warning("The MCP server %r: %r is ignored.%s", name, key, suggest(key, known))
    return entry


def _server(name: str, entry: _Entry, folder: Path) -> MCP:
    if bool(entry.command) == bool(entry.url):
        raise ValueError('give either "command" or "url".')
    kind = re.sub("[-_]", "", entry.type or "").strip().lower()
    if kind and kind not in (_URL_TYPES if entry.url else ("stdio",)):
        raise ValueError(
            f'its type is {entry.type!r}. Use "stdio" with a command, or "http" with the URL of '
            "a streamable HTTP endpoint."
        )
    target = _expand(entry.url) if entry.url else _command([entry.command, *entry.args])
    if isinstance(target, str) and not re.match(r"(?i)\s*https?://", target):
        raise ValueError('its "url" must start with https:// or http://.')
    return MCP(
        target,
        name=name,
        env={key: _expand(value) for key, value in entry.env.items()},
        cwd=entry.cwd and folder / Path(_expand(entry.cwd)).expanduser(),
        headers={key: _expand(value) for key, value in entry.headers.items()},
        only=entry.include_tools,
        exclude=entry.exclude_tools + entry.disabled_tools,
        # Converted, or "false" would count as true. An unknown option is kept, to be refused.
        overrides={
            tool: given | msgspec.convert(given, Options, strict=False)
            for tool, given in entry.overrides.items()
        },
    )


def _command(words: Sequence[_Scalar | None]) -> list[str]:
    """No shell comes after us to say what ~ means."""
    return list(map(os.path.expanduser, map(_expand, words)))


def _expand(value: _Scalar | None) -> str:
    def fill(match: re.Match[str]) -> str:
        name, default = match.groups()
        if name not in os.environ and default is None:
            raise ValueError(f"${{{name}}} is not set. Set it, or write ${{{name}:-DEFAULT}}.")
        return os.environ.get(name) or default or ""

    return _VARIABLE.sub(fill, value) if isinstance(value, str) else json.dumps(value)
