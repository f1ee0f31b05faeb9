// How a run that has not finished goes on: from here, elsewhere, or by a command.

import { h } from "./dom.js";
import { post, redraw } from "./live.js";
import { command, notice } from "./parts.js";
import { visible } from "./text.js";

const refusals = new Map();

export function outlook(run) {
  const { is_resuming, elsewhere, can_resume, command: line } = run.outlook;
  const failure = run.outlook.failure ?? refusals.get(`${run.id} ${run.version}`);
  if (is_resuming) return notice("busy", "execute", "The run is going on.");
  if (elsewhere) return notice("busy", "clock", elsewhere);
  if (!failure && !can_resume && !line) return null;
  const isLost = run.status === "abandoned";
  return notice(failure ? "bad" : isLost ? "warn" : "plain", failure ? "alert" : "execute",
    isLost && h("p", "No process has this run. The one that was running it has probably died."),
    failure && h("p", h("strong", "Not resumed. "), visible(failure)),
    can_resume && h("p", h("button.button.small", { onclick: () => resume(run) },
      failure ? "Try again" : "Resume")),
    line && [h("p", can_resume ? "Or go on with it yourself:" : "To go on with it:"),
      command(line)],
    line?.includes("MODULE:NAME") && h("p.muted",
      "It was started from Python, so put its Agent in place of MODULE:NAME."));
}

async function resume(run) {
  const key = `${run.id} ${run.version}`;
  refusals.delete(key);
  await post(`runs/${run.id}/resume`).catch((error) => refusals.set(key, error.message));
  redraw();
}
