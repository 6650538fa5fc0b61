// One run: what came of it and why, its waterfall, and the detail of the selected action.

import { h, patch } from "../lib/dom.js";
import { cost, count, duration, plural, time, tokens } from "../lib/format.js";
import { every, paced } from "../lib/pace.js";
import { href, remember } from "../lib/route.js";
import { RunFeed } from "../lib/run-feed.js";
import { actionKind, actionName, isFailure, lastFailure } from "../lib/timeline.js";
import { actionDetail, describeError } from "../parts/action.js";
import { blindSpot, empty, notice } from "../parts/notices.js";
import { isCommand } from "../parts/shortcuts.js";
import { Waterfall } from "../parts/waterfall.js";
import { figure, isRunning, runDuration, runStatus, status } from "../parts/widgets.js";
import { lastListing } from "./runs.js";

const RELATIONS = { parent: "Parent run", child: "Child runs", sibling: "Same run or event" };
const MOST_LINKS = 12;

function runLinks(links, run) {
  const link = (each) =>
    h(
      "a.chip",
      { href: href("run", { id: each.root_action_id, action: each.relation === "parent" && run.caused_by }) },
      each.agent ?? "unnamed",
      h("span.muted", time(each.first_action_at)),
      status(each.outcome ?? "unfinished"),
    );
  const group = ([relation, members]) => [
    h("span.muted", RELATIONS[relation]),
    members.slice(0, MOST_LINKS).map(link),
    members.length > MOST_LINKS && h("span.muted", `and ${members.length - MOST_LINKS} more`),
  ];
  return links.length > 0 && h("div.related", [...Map.groupBy(links, (each) => each.relation)].map(group));
}

function verdict({ run, actions, id }, choose, waterfall) {
  if (!run.failed) return null;
  const next = h("button", { onclick: () => waterfall.nextFailure() }, "Next failure");
  if (!isFailure(run.outcome)) {
    const what = `${plural(run.failures, "attempt")} failed`;
    return notice("warn", `${what}.`, h("span.grow", "The run carried on."), next);
  }
  const error = actions.get(id).attempts.at(-1).error;
  const cause = lastFailure(actions, id);
  const show = cause && { onclick: () => choose(cause.action_id), "data-key": cause.action_id };
  return notice(
    "bad",
    error ? describeError(error) : "The run failed.",
    h(
      "span.grow",
      cause && ["Last failure: ", h("button.link", show, `${actionKind(cause)} ${actionName(cause)}`)],
    ),
    next,
  );
}

function gaps({ run, related, state }) {
  return [
    state === "forgotten" &&
      notice(
        "warn",
        "Evicted.",
        "The inspector no longer holds this run. This is the last that the page saw of it.",
      ),
    run.truncated &&
      notice(
        "plain",
        "Truncated.",
        "The store dropped part of this run. Its limits are under ",
        h("code", "[inspector]"),
        " in the config.",
      ),
    run.partial &&
      !run.truncated &&
      !isRunning(run) &&
      notice(
        "plain",
        "Partial.",
        "The inspector never saw some starts, ends or parents. They are marked below.",
      ),
    run.caused_by &&
      !related.some((link) => link.relation === "parent") &&
      notice("plain", "Nested.", "The run that started this one is no longer held."),
  ];
}

function heading({ run, related }, now) {
  return h(
    "header.run-header",
    h(
      "div.title",
      h("a", { href: lastListing, "data-back": true }, "Runs"),
      h("h1", run.agent ?? "unnamed"),
      runStatus(run, related),
    ),
    h(
      "dl.figures",
      figure("Started", time(run.first_action_at)),
      figure("Duration", duration(runDuration(run, now))),
      figure("Actions", count(run.action_count)),
      figure("Tokens in → out", tokens(run.usage)),
      figure("Cost", cost(run.cost)),
    ),
  );
}

function runIds({ edri_event_id, run_id, conversation_id }) {
  const search = ([name, id]) => [name, id && h("a", { href: href("runs", { [name]: id }) }, id)];
  return Object.fromEntries(Object.entries({ edri_event_id, run_id, conversation_id }).map(search));
}

export function runView(context) {
  const { daemon, params, signal } = context;
  const top = h("div.stack");
  const detail = h("aside.card.detail", { "aria-label": "Action", tabindex: 0 });
  let drawn = null; // the state of the selected action that `detail` shows

  const refused = (error) =>
    patch(top, blindSpot(daemon) ?? empty("This run cannot be shown", h("p", error.message)));
  const changed = paced(draw, 100, { signal });
  const feed = new RunFeed(daemon, params.id ?? "", { changed, refused, signal });
  const waterfall = new Waterfall(context, feed, choose);
  const body = h("div.run-body", { hidden: true }, waterfall.element, detail);

  const loadDetail = paced(
    async () => {
      const id = waterfall.selected;
      const { action } = await daemon.socket.request("agent-inspector-action", { action_id: id });
      if (id !== waterfall.selected) return;
      if (detail.firstChild?.dataset.key !== id) detail.scrollTop = 0;
      const links = runLinks(
        feed.related.filter((link) => link.caused_by === id),
        feed.run,
      );
      const ids = id === feed.id && runIds(feed.run);
      patch(detail, actionDetail(action, { stats: daemon.stats, running: isRunning(feed.run), links, ids }));
    },
    50,
    { signal, refused: (error) => patch(detail, empty("No detail", h("p", error.message))) },
  );

  function choose(id) {
    remember({ id: feed.id, action: id });
    waterfall.select(id);
    drawDetail();
  }

  function drawDetail() {
    const state = [
      waterfall.selected,
      feed.actions.get(waterfall.selected),
      feed.run.completed,
      daemon.socket.connected,
    ];
    if (feed.state === "forgotten" && detail.firstChild?.dataset.key === waterfall.selected) return;
    if (state.some((each, index) => each !== drawn?.[index])) loadDetail();
    drawn = state;
  }

  function drawTop() {
    const { run, related } = feed;
    patch(
      top,
      heading(feed, daemon.now()),
      verdict(feed, choose, waterfall),
      gaps(feed),
      runLinks(related, run),
    );
  }

  function draw() {
    body.hidden = !feed.run;
    if (feed.state === "unknown") {
      const why = "It was evicted, it ran before the daemon last started, or it has not begun.";
      patch(
        top,
        empty(
          "The inspector does not hold this run",
          h("p", why),
          h("a", { href: lastListing }, "Go to the runs"),
        ),
      );
    }
    if (!feed.run) return;
    drawTop();
    waterfall.update();
    if (!waterfall.selected) {
      const cause = isFailure(feed.run.outcome) && lastFailure(feed.actions, feed.id);
      waterfall.select(params.action ?? (cause || feed.actions.values().next().value).action_id);
    }
    drawDetail();
  }

  every(200, () => feed.state === "live" && isRunning(feed.run) && drawTop(), signal);
  const elsewhere = (event) => isCommand(event) && !detail.contains(event.target);
  document.addEventListener("keydown", (event) => elsewhere(event) && waterfall.key(event), { signal });
  return h("section.run", top, body);
}
