// A run's actions against time. Only the rows in sight exist, so a run of thousands costs what one of forty does.

import { h, patch, percent, set } from "../lib/dom.js";
import { duration, plural } from "../lib/format.js";
import { every, paced } from "../lib/pace.js";
import { actionKind, actionName, extent, hasFailed, isFailure, spansOf, treeOrder } from "../lib/timeline.js";
import { STEPS } from "./shortcuts.js";
import { isRunning, tag } from "./widgets.js";

const ROW = 30; // pixels, as in run.css
const SPARE_ROWS = 10;
const DEEPEST_INDENT = 8;

function flags(action, growing) {
  const error = action.attempts.at(-1).error?.type;
  const outcome = ["cancelled", "deferred", "timeout"].includes(action.outcome) && action.outcome;
  return [
    action.attempts.length > 1 && tag("warn", plural(action.attempts.length, "attempt")),
    action.outcome === "error" && tag("bad", String(error ?? "error")),
    outcome && tag(isFailure(outcome) ? "bad" : "plain", outcome),
    action.start_missing && tag("plain", "start not seen"),
    action.terminal_missing && !growing && tag("plain", "end not seen"),
    action.orphan && tag("plain", "parent not seen"),
    action.truncated && tag("plain", "truncated"),
  ];
}

export class Waterfall {
  selected = null;
  #folded = new Set();
  #all = [];
  #rows = [];
  #extent = null;
  #axis = h("div.axis", { "aria-hidden": "true" });
  #canvas = h("div.canvas", { role: "presentation" });
  #scroller = h("div.rows", { role: "tree", "aria-label": "Actions", tabindex: 0 }, this.#canvas);
  element = h("div.card.waterfall", this.#axis, this.#scroller);

  /** `chosen` hears the id of each action that the reader selects. */
  constructor({ daemon, signal }, feed, chosen) {
    Object.assign(this, { daemon, feed, chosen });
    const drawSoon = paced(() => this.#draw(), 16, { signal });
    this.#scroller.addEventListener("scroll", drawSoon);
    this.#scroller.addEventListener("click", (event) => this.#click(event));
    this.#scroller.addEventListener("keydown", (event) => this.key(event));
    addEventListener("resize", drawSoon, { signal });
    every(100, () => this.#growing && drawSoon(), signal);
  }

  /** Takes in what the feed now holds. */
  update() {
    const { scrollTop, scrollHeight, clientHeight } = this.#scroller;
    const following = scrollTop > 0 && scrollTop + clientHeight >= scrollHeight - 2;
    this.#all = treeOrder(this.feed.actions, this.feed.id);
    this.#extent = extent(this.feed.actions);
    this.#arrange();
    if (following) this.#scroller.scrollTop = this.#scroller.scrollHeight;
  }

  /** Marks an action, and unfolds and scrolls to it. */
  select(id) {
    this.selected = id;
    const row = this.#all.find(({ action }) => action.action_id === id);
    for (let above = row?.parent; above; above = above.parent) this.#folded.delete(above.action.action_id);
    this.#arrange();
    const top = this.#rows.indexOf(row) * ROW;
    const { scrollTop, clientHeight } = this.#scroller;
    if (row) this.#scroller.scrollTop = Math.min(top, Math.max(scrollTop, top + ROW - clientHeight));
    this.#draw();
  }

  nextFailure() {
    const at = this.#all.findIndex(({ action }) => action.action_id === this.selected);
    this.#choose([...this.#all.slice(at + 1), ...this.#all].find(({ action }) => hasFailed(action)));
  }

  key(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const at = this.#rows.findIndex(({ action }) => action.action_id === this.selected);
    const row = this.#rows[at];
    const open = row?.children && !this.#folded.has(this.selected);
    if (STEPS.has(event.key)) this.#choose(this.#rows[at + STEPS.get(event.key)]);
    else if (event.key === "Home") this.#choose(this.#rows[0]);
    else if (event.key === "End") this.#choose(this.#rows.at(-1));
    else if (event.key === "f") this.nextFailure();
    else if (event.key === "ArrowLeft" && !open) this.#choose(row?.parent);
    else if (event.key === "ArrowLeft" || (event.key === "ArrowRight" && !open)) this.#toggle(this.selected);
    else return;
    event.preventDefault();
  }

  get #growing() {
    return this.feed.state === "live" && isRunning(this.feed.run);
  }

  #choose(row) {
    if (row) this.chosen(row.action.action_id);
  }

  #click({ target }) {
    const id = target.closest("[role=treeitem]")?.dataset.key;
    if (id && target.matches(".fold")) this.#toggle(id);
    else if (id) this.chosen(id);
  }

  #toggle(id) {
    if (!this.#folded.delete(id)) this.#folded.add(id);
    this.#arrange();
  }

  #arrange() {
    const hidden = new Set();
    this.#rows = this.#all.filter((row) => {
      if (row.parent && (hidden.has(row.parent) || this.#folded.has(row.parent.action.action_id)))
        hidden.add(row);
      return !hidden.has(row);
    });
    this.#canvas.style.height = `${this.#rows.length * ROW}px`;
    this.#draw();
  }

  #draw() {
    if (!this.#rows.length) return;
    const { from } = this.#extent;
    const to = this.#growing ? Math.max(this.#extent.to, this.daemon.now()) : this.#extent.to;
    const first = Math.max(0, Math.floor(this.#scroller.scrollTop / ROW) - SPARE_ROWS);
    const inSight = this.#rows.slice(first, first + Math.ceil(innerHeight / ROW) + 2 * SPARE_ROWS);
    const tick = (part) => h("span", duration((to - from) * part));
    patch(this.#axis, h("span", "Action"), h("span.ticks", [0, 0.5, 1].map(tick)), h("span.took", "Time"));
    patch(
      this.#canvas,
      inSight.map((row, index) => this.#row(row, first + index, from, to)),
    );
    set(this.#scroller, { "aria-activedescendant": this.#canvas.querySelector("[aria-selected=true]")?.id });
  }

  #row({ action, depth, children }, index, start, end) {
    const id = action.action_id;
    const orphan = action.parent_action_id && !this.feed.actions.has(action.parent_action_id);
    const unfinished = !action.ended_at && this.#growing;
    const bar = ({ from, to, attempt }) =>
      h("span.span", {
        "data-outcome": attempt.outcome ?? (this.#growing ? "running" : "unknown"),
        style: { left: percent(from - start, end - start), width: percent((to ?? end) - from, end - start) },
      });
    return h(
      "div.row",
      {
        id: `row-${id}`,
        role: "treeitem",
        "data-key": id,
        "data-kind": actionKind(action),
        "data-failed": isFailure(action.outcome),
        "aria-level": depth + 1,
        "aria-selected": String(id === this.selected),
        "aria-expanded": children > 0 && String(!this.#folded.has(id)),
        style: { top: `${index * ROW}px` },
      },
      h(
        "span.label",
        { style: { paddingLeft: `${Math.min(depth, DEEPEST_INDENT) * 14}px` } },
        h(children ? "span.fold" : "span.leaf"),
        h("span.kind", actionKind(action)),
        h("span.name", actionName(action)),
        flags({ ...action, orphan }, this.#growing),
      ),
      h("span.track", spansOf(action).map(bar)),
      h("span.took", duration(unfinished ? end - spansOf(action)[0].from : action.duration)),
    );
  }
}
