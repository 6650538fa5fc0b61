// One action in full: its attempts, usage, error and content, and which switch would open what is missing.

import { h } from "../lib/dom.js";
import { cost, count, duration, time } from "../lib/format.js";
import { actionKind, actionName, isFailure } from "../lib/timeline.js";
import { conversation, prompt, turn } from "./conversation.js";
import { auditLine, notice } from "./notices.js";
import { gap, value } from "./values.js";
import { figure, status } from "./widgets.js";

// For each namespace, the two sides of an attempt: `[heading, switch, how to draw it]`.
const SIDES = new Map(
  Object.entries({
    agent: [
      ["Prompt", "include_model_requests", (content) => turn("user", "User", prompt(content))],
      ["Output", "include_model_responses", (content) => turn("assistant", "Agent", value(content))],
    ],
    model: [
      ["Request", "include_model_requests", conversation],
      ["Response", "include_model_responses", conversation],
    ],
    tool: [
      ["Arguments", "include_tool_arguments"],
      ["Result", "include_tool_results"],
    ],
    mcp: [
      ["Request", "include_mcp_requests"],
      ["Response", "include_mcp_responses"],
    ],
    edri: [
      ["Event", "include_dispatch_requests"],
      ["Response", "include_dispatch_responses"],
    ],
  }),
);
const OTHER_SIDES = [["Request"], ["Response"]];

/** What it takes to capture this, or null if the switch is on already. */
function closed(name, { agent }, stats) {
  if (stats?.policies[agent]?.includes?.(name)) return null;
  const mode = stats?.audit_mode !== "content" && [" and start the daemon with ", auditLine("content")];
  return gap("Not captured. Set ", h("code", `${name} = true`), " in this agent's policy", mode, ".");
}

export function describeError({ type, status_code, cause }) {
  return [type, status_code && `HTTP ${status_code}`, cause && `caused by ${cause}`]
    .filter(Boolean)
    .join(" · ");
}

function failure({ error, outcome }, action, stats) {
  if (!error) return isFailure(outcome) && notice("bad", outcome === "timeout" ? "Timed out." : "Failed.");
  const message = "message" in error ? value(error.message) : closed("include_error_messages", action, stats);
  return notice("bad", describeError(error), message);
}

function attemptBody(attempt, action, stats) {
  const [request, response] = SIDES.get(action.namespace) ?? OTHER_SIDES;
  const side = ([heading, name, draw = value], content, expected) => {
    const missing = () =>
      (action.truncated && gap("The store may have dropped this.")) || (name && closed(name, action, stats));
    const body = content === null ? expected && missing() : draw(content);
    return body && h("div.side", h("h3", heading), body);
  };
  const answers = attempt.outcome === "success" && action.operation !== "validate";
  const counters = Object.entries(attempt.usage ?? {}).filter(([, amount]) => amount);
  return [
    failure(attempt, action, stats),
    h(
      "dl.figures.small",
      figure("Started", attempt.start_missing ? "not seen" : time(attempt.started_at)),
      figure("Duration", duration(attempt.duration)),
      counters.map(([name, amount]) => figure(name.replaceAll("_", " "), count(amount))),
      "cost" in attempt.metadata && figure("Cost", cost(attempt.metadata.cost)),
    ),
    side(request, attempt.request, !attempt.start_missing),
    side(response, attempt.response_data, answers),
  ];
}

export const identifiers = (named) =>
  h(
    "dl.identifiers",
    Object.entries(named)
      .filter(([, each]) => each !== null && each !== undefined)
      .map(([name, each]) => [
        h("dt", name),
        h("dd", each instanceof Node || typeof each === "string" ? each : JSON.stringify(each)),
      ]),
  );

/** `running` says whether an attempt without an end may still get one. `links` are to the runs it started. */
export function actionDetail(action, { stats, running, links, ids }) {
  const state = (outcome) => status(outcome ?? (running ? "running" : "end not seen"));
  const attempt = (each, index) =>
    h(
      "details.attempt",
      { open: index === action.attempts.length - 1, "data-key": each.attempt },
      h(
        "summary",
        h("strong", `Attempt ${each.attempt}`),
        state(each.outcome),
        h(
          "span.muted",
          [action.namespace === "model" && each.model, each.error && describeError(each.error)]
            .filter(Boolean)
            .join(" · "),
        ),
      ),
      attemptBody(each, action, stats),
    );
  const { cost: _, ...metadata } = action.metadata;
  return h(
    "div",
    { "data-key": action.action_id, "data-kind": actionKind(action) },
    h("header", h("span.kind", actionKind(action)), h("h2", actionName(action)), state(action.outcome)),
    action.truncated &&
      notice(
        "plain",
        "Truncated.",
        "The store dropped some of its attempts or content to stay within its limits.",
      ),
    links,
    action.attempts.length > 1
      ? action.attempts.map(attempt)
      : attemptBody(action.attempts[0], action, stats),
    h("div.side", h("h3", "Details")),
    identifiers({
      ...metadata,
      operation: `${action.namespace}.${action.operation}`,
      model: action.model,
      provider: action.provider,
      action_id: action.action_id,
      ...ids,
    }),
  );
}
