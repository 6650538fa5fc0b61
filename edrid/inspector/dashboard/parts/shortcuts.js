// Keys that work on every page, and the dialog that lists them. None of them decides an approval.

import { h } from "../lib/dom.js";
import { href } from "../lib/route.js";

const HELP = [
  ["j k ↓ ↑", "Next or previous run, action or approval"],
  ["Enter", "Open the run"],
  ["← →", "Fold or unfold an action"],
  ["f", "Next failure in the run"],
  ["Esc", "Leave a field, or go back to the runs"],
  ["/", "Filters"],
  ["?", "This list"],
];

export const STEPS = new Map([
  ["j", 1],
  ["ArrowDown", 1],
  ["k", -1],
  ["ArrowUp", -1],
]);

/** Whether a key press is a command, rather than typing or one of the browser's own shortcuts. */
export const isCommand = (event) =>
  !(event.ctrlKey || event.metaKey || event.altKey || event.defaultPrevented) &&
  !event.target.closest("input:not([type=checkbox]), textarea, select, dialog");

export const showShortcuts = () => document.querySelector("dialog.shortcuts").showModal();

/** Moves the focus among the elements marked `data-step`. Arrows scroll as usual until one has it. */
function step(event) {
  const stops = [...document.querySelectorAll("[data-step]")];
  const at = stops.findIndex((stop) => stop.contains(document.activeElement));
  if (!stops.length || (at < 0 && event.key.startsWith("Arrow"))) return;
  event.preventDefault();
  stops[at < 0 ? 0 : at + STEPS.get(event.key)]?.focus();
}

export function listenForShortcuts(tabs) {
  const rows = [...tabs.map((tab) => [`g ${tab.key}`, `Go to ${tab.title}`]), ...HELP];
  const entry = ([keys, what]) => [
    h(
      "dt",
      keys.split(" ").map((key) => h("kbd", key)),
    ),
    h("dd", what),
  ];
  const close = h("form", { method: "dialog" }, h("button", "Close"));
  document.body.append(
    h("dialog.shortcuts", { "aria-label": "Keyboard" }, h("h2", "Keyboard"), h("dl", rows.map(entry)), close),
  );

  let previous;
  addEventListener("keydown", (event) => {
    if (!isCommand(event)) {
      if (event.key === "Escape") event.target.blur();
      return;
    }
    const tab = previous === "g" && tabs.find(({ key }) => key === event.key);
    previous = event.key;
    if (tab) location.hash = href(tab.name);
    else if (STEPS.has(event.key)) step(event);
    else if (event.key === "?") showShortcuts();
    else if (event.key === "Escape") document.querySelector("[data-back]")?.click();
    else if (event.key === "/") document.querySelector(".toolbar select")?.focus();
    if (tab || event.key === "/") event.preventDefault();
  });
}
