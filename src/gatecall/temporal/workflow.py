"""Keeps a run going until it ends. It sees nothing of the run but its id and its status."""

from contextlib import suppress
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

from gatecall.front.waking import SIGNAL, WORKFLOW

ACTIVITY = "gatecall-advance"
HEARTBEAT_SECONDS = 2

_FIRST_LOOK_SECONDS = 2
_LONGEST_PAUSE_SECONDS = {"running": 10, "waiting": 300}


# The sandbox would import the whole library again for each run, to guard these few lines.
@workflow.defn(name=WORKFLOW, sandboxed=False)
class KeepGoing:
    def __init__(self) -> None:
        self._woken = False

    @workflow.signal(name=SIGNAL)
    def wake(self) -> None:
        self._woken = True

    @workflow.run
    async def run(self, run_id: str) -> str:
        pause = _FIRST_LOOK_SECONDS
        while True:
            if workflow.info().is_continue_as_new_suggested():
                workflow.continue_as_new(run_id)
            self._woken = False
            status: str = await workflow.execute_activity(
                ACTIVITY,
                run_id,
                start_to_close_timeout=timedelta(days=365),
                heartbeat_timeout=timedelta(seconds=5 * HEARTBEAT_SECONDS),
                retry_policy=RetryPolicy(maximum_interval=timedelta(seconds=30)),
            )
            if self._woken:
                continue
            if status not in _LONGEST_PAUSE_SECONDS:
                return status
            pause = min(pause, _LONGEST_PAUSE_SECONDS[status])
            with suppress(TimeoutError):
                await workflow.wait_condition(lambda: self._woken, timeout=pause)
            pause = _FIRST_LOOK_SECONDS if self._woken else 2 * pause
