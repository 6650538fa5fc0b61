// Captured values: prose as prose, data as indented JSON, and the audit's markers in words.

import { h } from "../lib/dom.js";
import { pretty } from "../lib/json.js";

const TRUNCATED = "<truncated>";
const MARKERS = new Map([
  [TRUNCATED, "Cut here by the policy's limits."],
  ["<redaction-failed>", "The policy's redactor raised, so nothing was kept."],
  ["<unsupported>", "A value of a type that the audit does not read."],
  ["<binary>", "Binary data, which is never captured."],
  ["<max-depth>", "Nested deeper than the policy's max_depth."],
]);
const TOKEN = /("(?:[^"\\]|\\.)*":?)/;

export const gap = (...text) => h("p.gap", text);

export function json(value) {
  const token = (text, index) => (index % 2 ? h(text.endsWith(":") ? "span.key" : "span.string", text) : text);
  return h("pre.json", pretty(value).split(TOKEN).map(token));
}

export function value(captured) {
  if (typeof captured !== "string") return json(captured);
  if (MARKERS.has(captured)) return gap(MARKERS.get(captured));
  if (!captured.endsWith(TRUNCATED)) return h("p.prose", captured);
  return [h("p.prose", `${captured.slice(0, -TRUNCATED.length)}…`), gap(MARKERS.get(TRUNCATED))];
}
