"""What shapes a request, apart from the conversation and the tools."""

from typing import Any

from msgspec import Struct


class Dialect(Struct, frozen=True):
    """How a server departs from OpenAI's own Chat Completions.

    Attributes:
        strict: It takes strict schemas.
        call_id: The pattern of the ids that it accepts.
        forced_choice: Its word for "call some tool".
        asks_for_usage: A stream has usage only if the request asks. Others reject the question.
        nests_reasoning: The effort goes in a `reasoning` object.
        answers_results: An assistant message must stand between results and a user message.
        reasons_before_calls: A message with calls must have `reasoning_content`.
    """

    strict: bool = True
    max_tokens_field: str = "max_completion_tokens"
    call_id: str = "[A-Za-z0-9_-]{1,40}"
    forced_choice: str = "required"
    asks_for_usage: bool = True
    nests_reasoning: bool = False
    answers_results: bool = False
    reasons_before_calls: bool = False


class Settings(Struct, frozen=True):
    """A model's settings. `origin` names the model and its host: see `Reply.origin`."""

    model: str = ""
    origin: str = ""
    vendor: str = ""
    dialect: Dialect = Dialect()
    max_tokens: int | None = None
    temperature: float | None = None
    reasoning: str | int | None = None
    tool_choice: str = "auto"
    extra_body: dict[str, Any] = {}
    text_calls: bool = False
    max_tools: int | None = None
