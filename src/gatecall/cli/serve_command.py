"""`gatecall serve`. What it does is imported only when it runs, so that `--help` is quick."""

from typing import TYPE_CHECKING, Any

import click

from gatecall.cli import options
from gatecall.cli.terminal import Mistake, mistakes, note

if TYPE_CHECKING:
    from gatecall.mcp.served import Served


@click.command()
@options.tools
@click.option(
    "--http",
    "port",
    type=click.IntRange(0, 65535),
    metavar="PORT",
    help="Serve HTTP on 127.0.0.1, to clients that send $GATECALL_MCP_TOKEN. [default: stdio]",
)
@options.dry_run
@options.journal
def serve(port: int | None, **given: Any) -> None:
    """Offer tools to an MCP client, through the gate.

    Each call is journalled as a run. One that needs approval is put to the client's user, or
    else held for `gatecall approve`.
    """
    import asyncio
    from contextlib import suppress

    from gatecall.cli.assemble import require_mcp
    from gatecall.cli.converse import keeping_stdout
    from gatecall.cli.journals import command

    require_mcp()
    from gatecall.mcp.http import Http
    from gatecall.mcp.server import server_for
    from gatecall.mcp.stdio import Stdio

    async def run(served: "Served") -> None:
        async with served:
            where = transport.url if isinstance(transport, Http) else "stdio"
            note(f"Serving {len(served.rules.permitted)} tools on {where}", dim=True)
            await transport.serve(server_for(served, command))

    with mistakes():
        transport = Stdio() if port is None else Http(port)
    with keeping_stdout(), suppress(KeyboardInterrupt):
        with mistakes():
            served = _served(**given)
        asyncio.run(run(served))


def _served(journal: str | None, dry_run: bool, **described: Any) -> "Served":
    from hashlib import sha256
    from pathlib import Path

    from gatecall.cli.assemble import Options, gather_tools
    from gatecall.cli.journals import open_journal
    from gatecall.cli.load import load_agent
    from gatecall.gate.rules import Rules
    from gatecall.mcp.served import Served

    given = Options(**described)
    setup = load_agent(given.agent).setup if given.agent else None
    own = setup.rules if setup else Rules(())
    if given.policy and own.policies:
        raise Mistake(f"{given.agent} has a policy of its own. Leave out --policy.")
    rules = Rules(
        [*own.given, *gather_tools(given)],
        policy=given.policy or own.policy_source,
        approver=own.approver,
        on_result=own.on_result,
    )
    if not rules.tools:
        raise Mistake("There is nothing to serve. Add tools with --tools FILE or --mcp SERVER.")
    dry_run = dry_run or bool(setup and setup.dry_run)
    # An approval given for one server must not be spent on another's tool of the same name.
    kept = given.anchored()
    sources = (kept.tools, kept.mcp, kept.files, kept.sqlite, kept.agent, str(Path.cwd()), dry_run)
    identity = sha256(ascii(sources).encode()).hexdigest()[:8]
    return Served(rules, open_journal(journal, given.agent, create=True), identity, dry_run=dry_run)
