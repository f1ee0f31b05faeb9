// The round trip, in two lanes: what the model does, and what the application does.

import { h } from "./dom.js";
import { icon } from "./icons.js";

export const ACTORS = { app: "Your application", model: "The model" };

export const STAGES = {
  request: { name: "Request", actor: "app" },
  model: { name: "Model", actor: "model" },
  selection: { name: "Tool selection", actor: "model" },
  arguments: { name: "Arguments", actor: "model" },
  validate: { name: "Validate", actor: "app" },
  gate: { name: "Gate", actor: "app" },
  execute: { name: "Execute", actor: "app" },
  result: { name: "Result", actor: "app" },
  reread: { name: "Model again", actor: "model", sign: "model" },
  answer: { name: "Answer", actor: "model" },
};

const LEGS = [
  ["request"],
  ["model", "selection", "arguments"],
  ["validate", "gate", "execute", "result"],
  ["reread", "answer"],
];

/** A stage that this lap reached leads to its step. */
export function diagram(step, go) {
  return h("div.diagram", { role: "group", "aria-label": "The round trip" },
    ["model", "app"].map((actor) =>
      h("div.lane", { class: actor, "aria-hidden": true }, h("span", ACTORS[actor]))),
    h("div.again", { "aria-hidden": true }, h("span", "← if it asks for more calls")),
    LEGS.map((stages, index) => {
      const { actor } = STAGES[stages[0]];
      return h("div.leg", {
        class: `${actor} leg-${index + 1}`, role: "group", "aria-label": ACTORS[actor],
      }, stages.map((stage) => node(stage, step, go)));
    }));
}

function node(stage, step, go) {
  const { name, sign = stage } = STAGES[stage];
  const number = step.stages[stage];
  const isCurrent = stage === step.stage;
  return h("button.stage", {
    class: isCurrent ? step.ended && "ended" : number < step.number && "passed",
    "aria-current": isCurrent && "step",
    "aria-disabled": !number && !isCurrent,
    onclick: () => number && go(number),
  }, h("span.node", icon(isCurrent && step.ended ? "stop" : sign)), h("span.stage-name", name));
}
