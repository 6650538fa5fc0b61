// What the page does not know, and what would tell it.

import { h } from "../lib/dom.js";
import { bytes, count, duration, plural } from "../lib/format.js";

export const notice = (tone, title, ...text) =>
  h("div.notice", { "data-tone": tone }, h("strong", title), " ", text);

export const empty = (title, ...text) => h("div.empty", h("h2", title), text);

export const auditLine = (mode) => h("code", `EDRI_PYDANTIC_AI_AUDIT=${mode}`);

export const lacksScope = ({ session }, scope) =>
  empty(
    `This page needs the ${scope} scope`,
    h("p", "The key ", h("code", session.name), ` has ${session.scopes.join(", ") || "no scopes"}.`),
    h(
      "p",
      "Add ",
      h("code", `"${scope}"`),
      " to its ",
      h("code", "scopes"),
      " in the config, or sign in with another.",
    ),
  );

/** Why there can be no runs to show, if there is such a reason. */
export function blindSpot({ stats, inspectorOff }) {
  if (inspectorOff) {
    return empty(
      "The inspector is off",
      h(
        "p",
        "Set ",
        h("code", "enabled = true"),
        " under ",
        h("code", "[inspector]"),
        " and restart the daemon.",
      ),
    );
  }
  if (stats?.audit_mode !== "off" || stats.runs) return null;
  return empty(
    "The audit is off",
    h(
      "p",
      "Agents run as usual, but nothing records what they do. To see their runs, restart the daemon with:",
    ),
    h("pre.command", "EDRI_PYDANTIC_AI_AUDIT=metadata edrid serve config.toml"),
    h(
      "p",
      "That records names, times, tokens and error types. ",
      auditLine("content"),
      " also lets a policy capture messages.",
    ),
  );
}

export const lostActions = (stats) =>
  stats?.lost_actions > 0 &&
  notice(
    "warn",
    `${plural(stats.lost_actions, "event")} lost.`,
    "The inspector fell behind, so some runs are partial or missing.",
  );

/** One line on how much the store holds and how much it has let go. */
export function retention({ runs, bytes: held, evicted_runs, trimmed_runs, audit_mode, limits }) {
  return [
    `Holding ${count(runs)} of at most ${plural(limits.max_runs, "run")} in memory (${bytes(held)})`,
    limits.ttl && `each for ${duration(limits.ttl)}`,
    evicted_runs && `${count(evicted_runs)} evicted`,
    trimmed_runs && `${count(trimmed_runs)} truncated`,
    `audit: ${audit_mode}`,
  ]
    .filter(Boolean)
    .join(" · ");
}
