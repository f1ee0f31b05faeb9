"""For testing your tools, policies and agents without a provider."""

from gatecall.models.scripted import ScriptedModel, call
from gatecall.state.values import Reply, ToolCall

__all__ = ["Reply", "ScriptedModel", "ToolCall", "call"]
