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
const TOKEN = /("[^"\\]*(?:\\.[^"\\]*)*":?)/;
const ONE_LINE = 64;

export const gap = (...text) => h("p.gap", text);

/** Indented, or on one line if that is `width` characters or fewer. */
export function json(value, width = 0) {
  const indented = pretty(value);
  const line = indented.replace(/\n */g, " ");
  const token = (text, index) =>
    index % 2 ? h(text.endsWith(":") ? "span.key" : "span.string", text) : text;
  return h("pre.json", (line.length <= width ? line : indented).split(TOKEN).map(token));
}

export function value(captured) {
  if (typeof captured !== "string") return json(captured, ONE_LINE);
  if (MARKERS.has(captured)) return gap(MARKERS.get(captured));
  if (!captured.endsWith(TRUNCATED)) return h("p.prose", captured);
  return [h("p.prose", `${captured.slice(0, -TRUNCATED.length)}…`), gap(MARKERS.get(TRUNCATED))];
}
