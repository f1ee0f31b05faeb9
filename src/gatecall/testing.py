"""For testing your tools, policies and agents without a provider."""

from gatecall.front.replay import ReplayDiffers, replay
from gatecall.models.scripted import ScriptedModel, call
from gatecall.state.values import Reply, ToolCall

__all__ = ["ReplayDiffers", "Reply", "ScriptedModel", "ToolCall", "call", "replay"]
