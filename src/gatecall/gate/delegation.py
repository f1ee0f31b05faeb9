"""An agent used as a tool. Its calls pass the gate like its caller's, under the rules of both."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

from gatecall.gate.outcome import Outcome
from gatecall.journal.recorder import Recorder

if TYPE_CHECKING:
    from gatecall.gate.rules import Rules


class Delegate(ABC):
    """The function of such a tool. The call itself has no effect: those made for it have."""

    rules: "Rules"

    @abstractmethod
    def require_price(self) -> None:
        """Raise if what it spends could not be counted in dollars."""

    @abstractmethod
    async def work(
        self, call_id: str, task: str, rules: "Rules", recorder: Recorder, context: Any
    ) -> Outcome | None:
        """Start on the call, or go on with it. None means that a person has to decide first."""
