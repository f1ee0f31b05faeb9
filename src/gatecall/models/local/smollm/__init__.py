"""Tool calling for SmolLM2, whose chat template has no place for tools.

The model was trained to turn one question into one list of calls, and no more. Shown tools, it
will not chat; shown results, it repeats its calls. So a reply has two steps with a prompt each:
choose the calls, and if there are none, answer without the tools in view.
"""

import json

from gatecall.models.local import prefixes
from gatecall.models.local.engine import Engine
from gatecall.models.local.settings import Settings
from gatecall.models.local.smollm import prompts
from gatecall.models.local.smollm.draft import Draft, json_grammar
from gatecall.models.local.smollm.planner import Planner
from gatecall.models.local.smollm.turns import ORIGIN, is_notice, split_turns
from gatecall.models.request import Emit, Request
from gatecall.state.values import Reply, ToolCall, Usage


def recognises(engine: Engine) -> bool:
    """By its template, so that the same weights behave alike wherever their file came from.

    SmolLM3's has the name too, but it speaks of tools, and that model calls in another way.
    """
    return "SmolLM" in engine.template and "tools" not in engine.template


async def reply(engine: Engine, request: Request, settings: Settings, emit: Emit | None) -> Reply:
    turns = split_turns(request)
    tools, forced = settings.offered(request), settings.forced(request)
    calls: tuple[ToolCall, ...] = ()
    postponed: list[str] = []
    text, missing, settled, cut_off = "", "", False, False
    drafts, just_read = [], 0
    if tools and not is_notice(request, turns):
        opening = prompts.opening(request.instructions, tools)
        just_read = await prefixes.prepare(engine, opening)
        drafts.append(Draft(engine, opening + prompts.for_calls(turns), settings))
        plan = await Planner(drafts[0], tools, turns, request.instructions).plan(forced)
        calls, missing, cut_off = tuple(plan.calls), plan.missing, plan.cut_off
        postponed, settled = plan.postponed, plan.settled
    if not calls:
        prompt = prompts.for_answer(request.instructions, tools, turns, missing)
        drafts.append(Draft(engine, prompt, settings))
        schema = request.output_schema
        answer = await drafts[-1].write(
            grammar="" if schema is None else json_grammar(schema),
            stop=["<tool_call>"] if schema is None else [],
            emit=emit,
        )
        text, cut_off = answer.text, answer.cut_off
    return Reply(
        text=text,
        calls=calls,
        usage=Usage(
            rounds=1,
            input_tokens=sum(draft.input_tokens for draft in drafts),
            cached_input_tokens=max(0, sum(draft.cached_tokens for draft in drafts) - just_read),
            output_tokens=sum(draft.output_tokens for draft in drafts),
            usd=0.0,
        ),
        stop="cut_off" if cut_off else "complete",
        stop_detail="length" if cut_off else "",
        model=engine.name,
        origin=ORIGIN,
        native=json.dumps([postponed, settled]),
    )
