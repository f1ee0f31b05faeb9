// Line icons on a grid of 24. Each stands beside words or a label, so none is read aloud.

import { h } from "./dom.js";

const RING = "M12 3a9 9 0 1 0 0 18a9 9 0 0 0 0-18";
const PATHS = {
  alert: "M12 4 2.5 20h19zM12 10v4M12 17v.1",
  answer: "M4 5h16v11h-9l-4 4v-4H4z",
  arguments: "M9 4C5 4 8 12 4 12c4 0 1 8 5 8M15 4c4 0 1 8 5 8c-4 0-1 8-5 8",
  check: "M5 12.5l4.5 4.5L19 7",
  clock: `${RING}M12 7v5l3 2`,
  copy: "M9 9h11v11H9zM5 15H4V4h11v1",
  cross: "M6 6l12 12M18 6 6 18",
  dash: "M6 12h12",
  execute: "M7 4.5v15L19 12z",
  gate: "M5 20v-9a7 7 0 0 1 14 0v9M12 14v2",
  inbox: "M3 13l3-8h12l3 8v6H3zM3 13h5l1.5 3h5l1.5-3h5",
  left: "M14.5 6l-6 6 6 6",
  list: "M4 6h16M4 12h16M4 18h10",
  model: "M12 3c1 6 3 8 9 9c-6 1-8 3-9 9c-1-6-3-8-9-9c6-1 8-3 9-9",
  question: "M8.5 9a3.5 3.5 0 1 1 5 3.2c-1 .5-1.5 1.2-1.5 2.3M12 19v.1",
  request: "M21 3 3 10l7 4 4 7zM10 14l5-5",
  restart: "M4 12a8 8 0 1 0 2.5-5.8L4 8.5M4 4v4.5h4.5",
  result: "M20 5v6a4 4 0 0 1-4 4H4M9 10l-5 5 5 5",
  right: "M9.5 6l6 6-6 6",
  search: "M11 4a7 7 0 1 0 0 14a7 7 0 0 0 0-14M16 16l5 5",
  selection: "M5 4l6 16 2.5-6.5L20 11z",
  stop: "M7 7h10v10H7z",
  theme: `${RING}v18M12 8h7M12 12h9M12 16h7`,
  validate: "M12 3l8 3v6c0 4-3 7.5-8 9c-5-1.5-8-5-8-9V6zM8.5 12l2.5 2.5 4.5-5",
};

export function icon(name) {
  return h("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": true },
    h("path", { d: PATHS[name] }));
}
