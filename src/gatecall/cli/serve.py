"""What `gatecall serve` does."""

import asyncio
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gatecall.cli.assemble import Options, require_mcp, rule_options
from gatecall.cli.converse import keeping_stdout
from gatecall.cli.journals import command, open_journal
from gatecall.cli.load import load_agent
from gatecall.cli.terminal import Mistake, mistakes, note
from gatecall.gate.rules import Rules

if TYPE_CHECKING:
    from gatecall.mcp.served import Served


def serve(port: int | None, **given: Any) -> None:
    require_mcp()
    from gatecall.mcp.http import Http
    from gatecall.mcp.server import server_for
    from gatecall.mcp.stdio import Stdio

    async def run(served: "Served") -> None:
        async with served:
            where = transport.url if isinstance(transport, Http) else "stdio"
            count = len(served.rules.permitted)
            note(f"Serving {count} tool{'s' * (count != 1)} on {where}", dim=True)
            await transport.serve(server_for(served, command))

    with mistakes():
        transport = Stdio() if port is None else Http(port)
    with keeping_stdout(), suppress(KeyboardInterrupt):
        with mistakes():
            served = _served(**given)
        asyncio.run(run(served))


def _served(journal: str | None, dry_run: bool, **described: Any) -> "Served":
    from gatecall.mcp.served import Served

    given = Options(**described)
    rules = Rules(**rule_options(given))
    if not rules.tools:
        raise Mistake("There is nothing to serve. Add tools with --tools FILE or --mcp SERVER.")
    dry_run = dry_run or bool(given.agent and load_agent(given.agent).setup.dry_run)
    # An approval given for one server must not be spent on another's tool of the same name.
    kept = given.anchored()
    sources = (kept.tools, kept.mcp, kept.files, kept.sqlite, kept.agent, str(Path.cwd()), dry_run)
    identity = sha256(ascii(sources).encode()).hexdigest()[:8]
    return Served(rules, open_journal(journal, given.agent, create=True), identity, dry_run=dry_run)
