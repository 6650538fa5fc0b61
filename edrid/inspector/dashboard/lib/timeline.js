// A run's actions laid out in time and in tree order, ready to draw.

import { seconds } from "./format.js";

const spans = new WeakMap(); // a changed action is a new object

/** Each attempt's `from` and `to` in seconds. `to` is null while no end has been seen. */
export function spansOf(action) {
  if (!spans.has(action)) {
    const span = (attempt) => {
      const to = seconds(attempt.ended_at);
      return { from: seconds(attempt.started_at) ?? to - (attempt.duration ?? 0), to, attempt };
    };
    spans.set(action, action.attempts.map(span));
  }
  return spans.get(action);
}

export const isFailure = (outcome) => outcome === "error" || outcome === "timeout";

export const hasFailed = (action) => action.attempts.some((attempt) => isFailure(attempt.outcome));

/** `{action, depth, parent, children}` for every action, each after its parent, even if parents form a cycle. */
export function treeOrder(actions, rootId) {
  const start = (action) => (action.action_id === rootId ? 0 : spansOf(action)[0].from);
  const all = [...actions.values()].sort((a, b) => start(a) - start(b));
  const children = Map.groupBy(all, (action) =>
    actions.has(action.parent_action_id) ? action.parent_action_id : null,
  );
  const rows = new Map();
  const stack = [...(children.get(null) ?? []), ...all].reverse();
  while (stack.length) {
    const action = stack.pop();
    if (rows.has(action.action_id)) continue;
    const parent = rows.get(action.parent_action_id);
    const below = children.get(action.action_id) ?? [];
    rows.set(action.action_id, {
      action,
      parent,
      depth: parent ? parent.depth + 1 : 0,
      children: below.length,
    });
    stack.push(...below.toReversed());
  }
  return [...rows.values()];
}

/** The first and last moments that the actions mention. */
export function extent(actions) {
  let [from, to] = [Infinity, -Infinity];
  for (const action of actions.values()) {
    for (const span of spansOf(action)) {
      from = Math.min(from, span.from);
      to = Math.max(to, span.to ?? span.from);
    }
  }
  return { from, to };
}

/** The failure that ended last below the root, which is the likeliest cause of the root's own. */
export function lastFailure(actions, rootId) {
  const end = (action) => spansOf(action).at(-1).to;
  const failed = [...actions.values()].filter(
    (action) => action.action_id !== rootId && isFailure(action.outcome),
  );
  return failed.sort((a, b) => end(a) - end(b)).at(-1);
}

export const actionName = (action) => action.name ?? action.operation;

/** The word for an action's kind: its namespace, unless that is shared by different things. */
export function actionKind({ namespace, operation }) {
  return namespace === "edri" || (namespace === "tool" && operation !== "execute") ? operation : namespace;
}
