// The frame around every view, and which view an address stands for.
// A view is a function of the address that makes { draw, onKey }, and keeps its own state.

import { h, patch } from "./dom.js";
import { icon } from "./icons.js";
import { inboxView } from "./inbox.js";
import { forgetAllBut, read, redraw, start } from "./live.js";
import { notice, unready } from "./parts.js";
import { runView } from "./run.js";
import { runsView } from "./runs.js";
import { simulatorView } from "./simulator.js";
import { themeButton } from "./theme.js";

const root = document.getElementById("app");
let current = null;

function route(about) {
  const [path, query] = location.hash.slice(2).split("?");
  const [first, id, tab, step] = path.split("/");
  const section = first || (about.is_demo ? "simulator" : "runs");
  return { section, id, tab, step, query: new URLSearchParams(query), about };
}

function viewFor({ section, id }) {
  if (section === "inbox") return inboxView();
  if (section === "simulator") return simulatorView();
  return id ? runView(encodeURIComponent(id)) : runsView();
}

function draw() {
  const answer = read("about");
  const about = answer.data;
  if (!about) return patch(root, [h("main", unready(answer, "The journal cannot be read"))]);
  const where = route(about);
  const key = `${where.section}/${where.id}`;
  const hasMoved = current && current.key !== key;
  if (hasMoved) forgetAllBut("about");
  if (current?.key !== key) current = { key, view: viewFor(where) };
  patch(root, [
    h("button.button.skip", { onclick: focusMain }, "Skip to content"),
    bar(where),
    answer.error && h("div.offline", notice("bad", "alert", answer.error)),
    h("main", { key, tabindex: -1 }, current.view.draw(where)),
  ].filter(Boolean));
  const title = root.querySelector("h1")?.textContent.slice(0, 60) ?? "Run";
  document.title = `${about.pending ? `(${about.pending}) ` : ""}${title} · gatecall`;
  if (hasMoved) {
    scrollTo(0, 0);
    focusMain();
  }
}

function bar({ section, id, about }) {
  const here = id && about.is_demo ? "simulator" : section;
  const link = (name, ...content) =>
    h("a", { href: `#/${name}`, "aria-current": name === here && "page" }, content);
  const count = h("span.count", about.pending, h("span.unseen", " pending"));
  return h("header.bar",
    h("a.brand", { href: "#/", "aria-label": "gatecall, start page" },
      h("span.mark", icon("gate")), h("span.name", "gatecall")),
    h("nav", { "aria-label": "Views" },
      link("runs", "Runs"),
      link("inbox", "Inbox", about.pending > 0 && count),
      link("simulator", "Simulator")),
    h("span.source", { title: about.journal },
      h("bdi", about.journal ?? "Demo, with a scripted model")),
    themeButton());
}

function focusMain() {
  root.querySelector("main").focus({ preventScroll: true });
}

addEventListener("hashchange", redraw);
addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("input, textarea, select");
  const isChord = event.altKey || event.ctrlKey || event.metaKey;
  if (!isTyping && !isChord && current?.view.onKey?.(event.key)) event.preventDefault();
});
start(draw);
