"""What the application has decided, once, about the calls that a model may make."""

import os
from collections.abc import Callable
from copy import copy
from typing import Self

from gatecall.gate.delegation import Delegate
from gatecall.gate.large import READER, reader
from gatecall.gate.search import SEARCH, search_tool
from gatecall.gate.verdict import Approver, Ask, CheckedCall, Policy
from gatecall.state.conversation import Conversation
from gatecall.state.events import CallFinished
from gatecall.state.fold import State
from gatecall.tools.schema import nearest
from gatecall.tools.tool import Tool
from gatecall.tools.toolset import Tools, Toolset

ResultHook = Callable[[CheckedCall, str], str]
PolicySource = Policy | str | os.PathLike[str]


class Rules:
    """
    Attributes:
        tools: Every tool that can be called, by name.
        reachable: Those, and the tools of the agents among them.
        permitted: The names of those that are not always denied.
        specs: What the model is shown at the start.
        assume_yes: Answers every question but a guard's; it is the command line's `--yes`.
        stand_in: For a replay, gives the recorded result of a call that must not run again. It
            is told whether the call is to an agent.
    """

    def __init__(
        self,
        tools: Tools,
        *,
        policy: PolicySource | None = None,
        approver: Approver | None = None,
        on_result: ResultHook | None = None,
    ) -> None:
        self.given, self.policy_source, self.on_result = Toolset.listed(tools), policy, on_result
        toolset = Toolset(self.given)
        self.tools = toolset.by_name
        self._reserve(READER)
        self.reachable: dict[str, Tool] = {}
        for each in self.tools.values():
            if isinstance(each.fn, Delegate):
                self.reachable |= each.fn.rules.reachable
                if unfit := each.options.keys() & {"timeout", "retries", "run_in"}:
                    raise ValueError(
                        f"Tool {each.name!r} is an agent, so {min(unfit)}= does not apply. Set "
                        "it on that agent's tools, or give that agent a budget."
                    )
        self.reachable |= self.tools
        self.permitted = list(self.tools)
        if isinstance(policy, str | os.PathLike):
            from gatecall.gate.policy_file import PolicyFile

            policy = file = PolicyFile(policy, self.reachable)
            self.permitted = [name for name in self.tools if not file.always_denies(name)]
        for name, value in {"policy": policy, "approver": approver, "on_result": on_result}.items():
            if value is not None and not callable(value):
                raise TypeError(f"{name}= takes a function of the call, not {value!r:.80}.")
        self.policies: tuple[Policy, ...] = (policy,) if policy else ()
        self.hooks: tuple[ResultHook, ...] = (on_result,) if on_result else ()
        self.approver = approver
        self.approver_name = "the approver"
        self.assume_yes = False
        self.stand_in: Callable[[CheckedCall, bool], CallFinished | None] | None = None
        self._searchable = toolset.searchable & set(self.permitted)
        self._searches: dict[bool, Tool] = {}
        self.specs = tuple(self.tools[n].spec for n in self.permitted if n not in self._searchable)
        if self._searchable:
            self._reserve(SEARCH)
            self.specs += (self.search(everything=False).spec,)

    def find(self, name: str, conversation: Conversation) -> Tool | None:
        """By its exact name."""
        if name == SEARCH and (self._searchable or conversation.max_tools):
            return self.search(everything=bool(conversation.max_tools))
        return reader() if name == READER else self.tools.get(name)

    def search(self, *, everything: bool) -> Tool:
        if everything not in self._searches:
            names = [name for name in self.permitted if everything or name in self._searchable]
            self._searches[everything] = search_tool([self.tools[name].spec for name in names])
        return self._searches[everything]

    def is_own(self, name: str) -> bool:
        """Whether it is one of the gate's tools, which show only what the gate has let through."""
        return name in (READER, SEARCH) and name not in self.tools

    def may_be_irreversible(self, name: str) -> bool:
        """Whether a call was meant to do something irreversible, even if its name is misspelt."""
        tool = self.reachable.get(name)
        if tool is None:
            meant = [self.reachable[near] for near in nearest(name, self.reachable)[:1]]
        else:
            agent = tool.fn.rules.reachable.values() if isinstance(tool.fn, Delegate) else ()
            meant = [tool, *agent]
        return any(each.effect == "irreversible" for each in meant)

    def policies_for(self, name: str) -> tuple[Policy, ...]:
        return () if self.is_own(name) else self.policies

    def of_delegate(self, state: State) -> "Rules | None":
        """The rules of the agent whose state it is, if that is still among the tools."""
        if not state.callers:
            return self
        caller = self.of_delegate(state.callers[0])
        tool = caller and caller.tools.get(state.callers[0].calls[state.run_id].name)
        return tool.fn.rules if tool and isinstance(tool.fn, Delegate) else None

    def for_run(self, state: State) -> Self:
        """Nothing says what a lost policy would have allowed, so every call waits for a person."""
        if self.policies or not state.has_policy:
            return self
        rules = copy(self)
        rules.policies = (lambda _: Ask("The run had a policy, and this agent has none."),)
        rules.approver, rules.assume_yes = None, False
        return rules

    def under(self, caller: "Rules") -> Self:
        """These rules for an agent that works for another. Questions go to the outermost."""
        rules = copy(self)
        rules.policies, rules.hooks = caller.policies + self.policies, self.hooks + caller.hooks
        rules.approver, rules.approver_name = caller.approver, caller.approver_name
        rules.assume_yes, rules.stand_in = caller.assume_yes, caller.stand_in
        return rules

    def _reserve(self, name: str) -> None:
        if name in self.tools:
            raise ValueError(
                f"The name {name!r} is taken by a tool of the gate. "
                'Rename yours with tool(fn, name="...").'
            )
