"""What the gate said about a call, and why.

The journal records questions, decisions and refusals. It has no event for a call that was simply
allowed, so that reason is worked out from the rules that must have held for the call to start.
"""

from typing import Literal, NamedTuple

from gatecall.gate.large import READER
from gatecall.gate.search import SEARCH
from gatecall.state import events
from gatecall.viewer.story import CallStory

Word = Literal["allowed", "approved", "waiting", "denied", "skipped", "invalid", "queued"]


class Verdict(NamedTuple):
    word: Word
    reason: str


def verdict(story: CallStory) -> Verdict:
    call, finished = story.call, story.finished
    decided = _last_decision(story)
    asked = next((e.reason for e in story.history if isinstance(e, events.CallWaiting)), None)
    why_asked = f" A decision was needed: {asked}" if asked else ""
    if finished and finished.status == "invalid":
        return Verdict("invalid", "It failed validation, so it was never judged.")
    if decided and not decided.approved:
        again = "A second attempt was denied" if call.interrupted else "Denied"
        said = f": “{decided.reason}”" if decided.reason else "."
        return Verdict("denied", f"{again} by {decided.by}{said}{why_asked}")
    if finished and finished.status == "denied":
        late = f", although {decided.by} had approved it" if decided else ""
        return Verdict("denied", f"Denied by the policy{late}: {finished.error}")
    if finished and finished.status == "skipped":
        return Verdict("skipped", finished.result)
    if call.awaits_decision:
        return Verdict("waiting", call.reason or "")
    if decided:
        return Verdict("approved", f"Approved by {decided.by}.{why_asked}")
    if started := story.started:
        return Verdict("allowed", _why_allowed(story, started))
    return Verdict(
        "queued", "It has not had its turn: calls wait for the side effects before them."
    )


def _last_decision(story: CallStory) -> events.CallDecided | None:
    return next((e for e in reversed(story.history) if isinstance(e, events.CallDecided)), None)


def _why_allowed(story: CallStory, started: events.CallStarted) -> str:
    if started.effect != "read" and story.after_untrusted:
        return "The policy allowed it, even though untrusted content had been read."
    if started.effect == "irreversible":
        return "It cannot be undone, but the policy allowed it without approval."
    if story.delegate:
        reason = "It hands a task to another agent, whose own calls pass the gate."
    elif started.effect == "read":
        reason = "It only reads, which needs no approval."
    else:
        reason = "It writes, which needs no approval unless untrusted content has been read."
    # The gate's own tools are not put to the policy.
    was_consulted = story.round.part.start.has_policy and story.call.name not in (READER, SEARCH)
    return reason + " No policy objected." * was_consulted
