"""An agent used as a tool. Its calls pass the gate like its caller's, under the rules of both."""

from typing import TYPE_CHECKING, Any

from gatecall.gate.outcome import Outcome
from gatecall.journal.recorder import Recorder

if TYPE_CHECKING:
    from gatecall.gate.rules import Rules


class Delegate:
    """The function of such a tool. The call itself has no effect: those made for it have.

    It is no ABC, because every call is tested against it and that test is slow for one.
    """

    rules: "Rules"

    def require_price(self) -> None:
        """Raise if what it spends could not be counted in dollars."""
        raise NotImplementedError

    async def work(
        self, call_id: str, task: str, rules: "Rules", recorder: Recorder, context: Any
    ) -> Outcome | None:
        """Start on the call, or go on with it. None means that a person has to decide first."""
        raise NotImplementedError
