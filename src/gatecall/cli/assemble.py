"""Builds the agent that a command's options describe."""

from dataclasses import dataclass
from typing import Any

import msgspec

from gatecall import toolkit
from gatecall.cli.load import load_agent, load_tools
from gatecall.cli.progress import ask_person
from gatecall.cli.terminal import Mistake, has_person
from gatecall.front.agent import Agent
from gatecall.models.model import Model
from gatecall.state.values import Budget


@dataclass(frozen=True)
class Options:
    tools: tuple[str, ...]
    files: str | None
    sqlite: str | None
    agent: str | None
    model: tuple[str, ...]
    base_url: str | None
    instructions: str | None
    policy: str | None
    budget: tuple[str, ...]
    dry_run: bool
    yes: bool


def assemble(options: Options) -> Agent[Any]:
    try:
        return _assemble(options)
    except OSError as error:
        raise Mistake(f"{error.filename} cannot be read: {error.strerror}.") from None
    except (TypeError, ValueError) as error:
        raise Mistake(str(error)) from None


def _assemble(options: Options) -> Agent[Any]:
    tools = [load_tools(source) for source in options.tools]
    tools += [toolkit.files(options.files)] if options.files else []
    tools += [toolkit.sqlite(options.sqlite)] if options.sqlite else []
    if options.base_url and not options.model:
        raise Mistake("--base-url needs a model, such as --model openai-chat:NAME.")
    model = [Model(name, base_url=options.base_url) for name in options.model]
    given = load_agent(options.agent) if options.agent else Agent(model or None)
    if options.policy and given.rules.policy:
        raise Mistake(f"{options.agent} has a policy of its own. Leave out --policy.")
    agent = Agent(
        model or given.model,
        [*given.rules.tools.values(), *tools],
        instructions=options.instructions or given.instructions,
        output=given.output,
        policy=options.policy or given.rules.policy_source,
        approver=given.rules.approver or (ask_person if has_person() else None),
        on_result=given.rules.on_result,
        budget=changed_budget(given.budget, options.budget),
        dry_run=options.dry_run or given.dry_run,
    )
    agent.rules.assume_yes = options.yes
    return agent


def changed_budget(budget: Budget, limits: tuple[str, ...]) -> Budget:
    fields = msgspec.structs.asdict(budget)
    for limit in limits:
        name, _, value = limit.partition("=")
        try:
            if name not in fields:
                raise ValueError
            fields[name] = float(value) if name in ("usd", "seconds") else int(value)
        except ValueError:
            raise Mistake(
                f"--budget {limit}: write NAME=NUMBER, where NAME is one of {', '.join(fields)}."
            ) from None
    return Budget(**fields)
