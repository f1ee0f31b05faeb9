"""What a user can set about a reply, and what that means for one request."""

from typing import NamedTuple

from gatecall.models.request import Request
from gatecall.state.errors import ModelError
from gatecall.state.values import ToolSpec


class Settings(NamedTuple):
    max_tokens: int
    temperature: float
    tool_choice: str

    def forced(self, request: Request) -> tuple[ToolSpec, ...]:
        """The tools of which one must be called. Empty if the model may choose."""
        if self.tool_choice in ("auto", "none") or not request.may_force:
            return ()
        tools = self.offered(request)
        if self.tool_choice == "required":
            return tools
        if named := tuple(tool for tool in tools if tool.name == self.tool_choice):
            return named
        names = ", ".join(["auto", "none", "required", *(tool.name for tool in tools)])
        raise ModelError(f"tool_choice={self.tool_choice!r} names no tool. Use one of: {names}.")

    def offered(self, request: Request) -> tuple[ToolSpec, ...]:
        return () if self.tool_choice == "none" else request.tools.specs + request.added_tools
