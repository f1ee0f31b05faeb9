"""An agent's tools, each under a name of its own."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from gatecall.tools.tool import Tool, tool

# A list among the tools, such as the one that `toolkit.files` returns, counts as its items.
Tools = Iterable["Callable[..., Any] | Tools"]


class Toolset:
    def __init__(self, tools: Tools = ()) -> None:
        if callable(tools):
            raise TypeError("Tools go in a list, also when there is one: tools=[my_tool].")
        self.by_name: dict[str, Tool] = {}
        for item in _flatten(tools):
            if item.needs_instance:
                raise TypeError(
                    f"Tool {item.name!r} is a method. Pass it from an instance, "
                    f"as in Service().{item.name}."
                )
            if item.name in self.by_name:
                raise ValueError(
                    f"Two tools are named {item.name!r}. Remove one, or rename it with "
                    'tool(fn, name="...").'
                )
            self.by_name[item.name] = item
        self.specs = tuple(item.spec for item in self.by_name.values())


def _flatten(tools: Tools) -> Iterator[Tool]:
    for item in tools:
        if isinstance(item, list | tuple):
            yield from _flatten(item)
        else:
            yield item if isinstance(item, Tool) else tool(item)  # type: ignore[arg-type]
