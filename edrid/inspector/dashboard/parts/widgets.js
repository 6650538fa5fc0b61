// Small pieces that several views share.

import { h, patch, percent } from "../lib/dom.js";
import { seconds } from "../lib/format.js";

// The outcomes of actions, and the statuses of runs and approvals.
const STATUSES = new Map(
  Object.entries({
    success: ["ok", "Succeeded"],
    succeeded: ["ok", "Succeeded"],
    approved: ["ok", "Approved"],
    error: ["bad", "Failed"],
    failed: ["bad", "Failed"],
    timeout: ["bad", "Timed out"],
    denied: ["bad", "Denied"],
    deferred: ["warn", "Paused"],
    paused: ["warn", "Paused"],
    pending: ["warn", "Pending"],
    running: ["busy", "Running"],
    queued: ["busy", "Queued"],
  }),
);

export function status(name) {
  const [tone, label] = STATUSES.get(name) ?? ["plain", name[0].toUpperCase() + name.slice(1)];
  return h("span.status", { "data-tone": tone }, label);
}

export const brand = () =>
  h("span.brand", h("img", { src: "/edri/static/icon.svg", alt: "" }), h("span", "edrid"));

export const isRunning = (run) => !run.completed && Boolean(run.started_at);

/** A pause reads "Resumed" if `others` holds a later leg. A run whose root was never seen may or may not be over. */
export function runStatus(run, others) {
  const isLaterLeg = (other) =>
    other.edri_event_id === run.edri_event_id &&
    other.agent === run.agent &&
    seconds(other.first_action_at) > seconds(run.first_action_at);
  if (run.outcome === "deferred" && run.edri_event_id && others.some(isLaterLeg)) return status("resumed");
  return status(run.outcome ?? (isRunning(run) ? "running" : "unknown"));
}

export const runDuration = (run, now) =>
  isRunning(run) ? Math.max(0, now - seconds(run.started_at)) : run.duration;

export const tag = (tone, text, title) => h("span.tag", { "data-tone": tone, title }, text);

export const figure = (label, value, note) =>
  h("div", h("dt", label), h("dd", value, note && h("small", note)));

export const meter = (part, whole, tone) =>
  h("span.meter", h("span", { "data-tone": tone, style: { width: percent(part, whole) } }));

/** `columns` are `[heading, classes]`, and each row is `{cells, ...attributes}`. */
export function table(columns, rows) {
  const cell = (name, index, content) => h(name + (columns[index][1] ?? ""), [content]);
  const row = ({ cells, ...attributes }) =>
    h(
      "tr",
      attributes,
      cells.map((each, index) => cell("td", index, each)),
    );
  const headings = columns.map(([heading], index) => cell("th", index, heading));
  return h("table", h("thead", h("tr", headings)), h("tbody", rows.map(row)));
}

/** A choice among the agents that the inspector knows of. */
export function agentChoice({ daemon, params, signal }) {
  const select = h("select", { name: "agent", "aria-label": "Agent" });
  const draw = (stats) => {
    const chosen = select.options.length ? select.value : (params.agent ?? "");
    const names = new Set([chosen, ...(stats?.agents ?? []), ...Object.keys(stats?.policies ?? {}), ""]);
    if (names.size === select.options.length) return; // leave an open menu alone
    const option = (name) => h("option", { value: name, "data-key": name }, name || "All agents");
    patch(select, [...names].sort().map(option)).value = chosen;
  };
  draw();
  daemon.watchStats(draw, signal);
  return select;
}
