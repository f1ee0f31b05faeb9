"""What the application has decided, once, about the calls that a model may make."""

import os
from collections.abc import Callable

from gatecall.gate.large import READER
from gatecall.gate.verdict import Approver, CheckedCall, Policy
from gatecall.tools.toolset import Tools, Toolset

ResultHook = Callable[[CheckedCall, str], str]
PolicySource = Policy | str | os.PathLike[str]


class Rules:
    """`assume_yes` answers every question but a guard's; it is the command line's `--yes`."""

    def __init__(
        self,
        tools: Tools,
        *,
        policy: PolicySource | None = None,
        approver: Approver | None = None,
        on_result: ResultHook | None = None,
    ) -> None:
        toolset = Toolset(tools)
        if READER in toolset.by_name:
            raise ValueError(
                f"The name {READER!r} is taken by the tool that reads long results. "
                'Rename yours with tool(fn, name="...").'
            )
        self.tools = toolset.by_name
        self.specs = toolset.specs
        self.approver = approver
        self.on_result = on_result
        self.policy_source = policy
        self.assume_yes = False
        if isinstance(policy, str | os.PathLike):
            from gatecall.gate.policy_file import PolicyFile

            policy = rules = PolicyFile(policy, toolset.by_name)
            self.specs = tuple(spec for spec in self.specs if not rules.always_denies(spec.name))
        self.policy = policy
        self.offered = [spec.name for spec in self.specs]
        for name, value in {"policy": policy, "approver": approver, "on_result": on_result}.items():
            if value is not None and not callable(value):
                raise TypeError(f"{name}= takes a function of the call, not {value!r:.80}.")
