// The theme is the system's until the person picks the other one.

import { h } from "./dom.js";
import { icon } from "./icons.js";
import { redraw } from "./live.js";

const system = matchMedia("(prefers-color-scheme: dark)");
const { dataset } = document.documentElement;

dataset.theme = stored((storage) => storage.getItem("theme")) ?? "";
system.addEventListener("change", redraw);

export function themeButton() {
  const isDark = dataset.theme ? dataset.theme === "dark" : system.matches;
  const other = isDark ? "light" : "dark";
  const onclick = () => {
    dataset.theme = isDark === system.matches ? other : "";
    stored((storage) => storage.setItem("theme", dataset.theme));
    redraw();
  };
  const label = `Use the ${other} theme`;
  return h("button.button.quiet", { onclick, "aria-label": label, title: label }, icon("theme"));
}

function stored(use) {
  try {
    return use(localStorage);
  } catch {
    return null; // A browser that blocks site data throws on the mere mention.
  }
}
