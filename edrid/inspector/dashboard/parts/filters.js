// The run list's filters. Their names, here and in the URL, are the listing's own parameters.

import { h } from "../lib/dom.js";
import { agentChoice } from "./widgets.js";

const IDS = [
  ["edri_event_id", "Run or event id"],
  ["run_id", "Pydantic AI run id"],
  ["conversation_id", "Conversation id"],
];
const TIMES = [
  ["since", "Started since"],
  ["until", "Started until"],
];
const EXTRA = [...IDS, ...TIMES].map(([name]) => name);

export const filtersIn = (params) =>
  Object.fromEntries(
    ["agent", "errors_only", ...EXTRA].filter((name) => params[name]).map((name) => [name, params[name]]),
  );

function localInput(iso) {
  const date = new Date(iso);
  return Number.isNaN(date.getTime())
    ? ""
    : new Date(date - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 19);
}

/** `changed` gets the new filters. */
export function filterBar(context, changed) {
  const { params } = context;
  const more = h(
    "div.more-filters",
    { hidden: !EXTRA.some((name) => params[name]) },
    IDS.map(([name, label]) =>
      h("label", label, h("input", { name, value: params[name], spellcheck: "false" })),
    ),
    TIMES.map(([name, label]) =>
      h(
        "label",
        label,
        h("input", { name, type: "datetime-local", step: 1, value: localInput(params[name]) }),
      ),
    ),
  );
  const toggle = h("button", { type: "button", "aria-expanded": String(!more.hidden) }, "More filters");
  toggle.addEventListener("click", () => {
    more.hidden = !more.hidden;
    toggle.ariaExpanded = String(!more.hidden);
  });
  const errors = h("input", {
    type: "checkbox",
    name: "errors_only",
    value: "true",
    checked: params.errors_only === "true",
  });
  const form = h(
    "form",
    { "aria-label": "Filters", onsubmit: (event) => event.preventDefault() },
    h("div.toolbar", agentChoice(context), h("label.check", errors, "Errors only"), toggle),
    more,
  );
  form.addEventListener("change", () => {
    const filters = Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, value.trim()]));
    for (const [name] of TIMES) filters[name] &&= new Date(filters[name]).toISOString();
    changed(filtersIn(filters));
  });
  return form;
}
