// The scripted scenarios of `gatecall ui --demo`.

import { h } from "./dom.js";
import { icon } from "./icons.js";
import { post, redraw } from "./live.js";
import { command, empty, tag } from "./parts.js";

let playing = null;
let failed = null;

export function simulatorView() {
  return { draw: ({ about }) => (about.is_demo ? scenarios(about.scenarios) : elsewhere()) };
}

/** Runs the scenario afresh, and goes to its first step. */
export function playButton({ key, title }, style, ...content) {
  const onclick = async () => {
    if (playing) return;
    playing = key;
    redraw();
    try {
      location.hash = `#/runs/${(await post(`scenarios/${key}`)).run}/steps`;
      failed = null;
    } catch (error) {
      failed = { key, message: error.message };
    }
    playing = null;
    redraw();
  };
  const props = {
    class: style, onclick, "aria-disabled": playing === key, "aria-label": `Restart: ${title}`,
    title: "Restart",
  };
  return [
    h("button.button", props, content),
    failed?.key === key && h("span.muted", { role: "alert" }, failed.message),
  ];
}

function scenarios(all) {
  return [
    h("div.heading", h("div.title", h("h1", "Simulator"), tag("scripted model")),
      h("p.lead", "A model only ever asks for a call. See what happens between that request and "
        + "the answer. The replies here are scripted and the tools are pretend, but each run goes "
        + "through the real loop and gate.")),
    h("ol.scenarios", all.map((scenario, index) => h("li.card.scenario", { key: scenario.key },
      h("h2", h("span.ordinal", { "aria-hidden": true }, index + 1), scenario.title),
      h("p.muted", scenario.lesson),
      h("p.quote", scenario.prompt),
      h("div.actions",
        h("a.button", {
          href: `#/runs/${scenario.run}/steps`, "aria-label": `Step through: ${scenario.title}`,
        }, "Step through", icon("right")),
        playButton(scenario, "quiet", icon("restart")))))),
  ];
}

function elsewhere() {
  return [
    h("div.heading", h("h1", "Simulator")),
    empty("execute", "The simulator runs apart from your journal",
      h("p", "It has scripted scenarios to step through, from one weather call to a planted "
        + "instruction held at the gate. It needs no model and no key."),
      command("gatecall ui --demo")),
  ];
}
