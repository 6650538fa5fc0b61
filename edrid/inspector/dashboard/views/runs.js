// The live list of runs. While someone is reading it, rows change in place and new ones wait.

import { h, patch } from "../lib/dom.js";
import { UNKNOWN, cost, count, duration, plural, seconds, time, tokens } from "../lib/format.js";
import { every, paced } from "../lib/pace.js";
import { href, remember } from "../lib/route.js";
import { isFailure } from "../lib/timeline.js";
import { filterBar, filtersIn } from "../parts/filters.js";
import { blindSpot, empty, lostActions, retention } from "../parts/notices.js";
import { isRunning, meter, runDuration, runStatus, table, tag } from "../parts/widgets.js";

const PAGE = 50;
const COLUMNS = [
  ["Status", ".state"],
  ["Agent", ".grow"],
  ["Model", ".wide.model"],
  ["Started", ".when"],
  ["Duration", ".number.took"],
  ["", ".wide.bar"],
  ["Actions", ".number.wide"],
  ["Tokens in → out", ".number.wide.tokens"],
  ["Cost", ".number.cost"],
];

/** The list as it was last filtered and paged, for coming back to. */
export let lastListing = href("runs");

function row(run, runs, now, longest) {
  const recovered = run.failed && !isFailure(run.outcome);
  const took = runDuration(run, now);
  const link = { href: href("run", { id: run.root_action_id }), "data-step": true };
  return {
    "data-key": run.root_action_id,
    "data-forgotten": run.forgotten,
    cells: [
      runStatus(run, runs),
      [
        h("a.row-link", link, run.agent ?? "unnamed"),
        h("span.id.wide", (run.edri_event_id ?? run.root_action_id).slice(0, 8)),
        run.error_type && tag("bad", String(run.error_type)),
        recovered &&
          tag("warn", plural(run.failures, "error"), "Attempts that failed without ending the run"),
        run.caused_by && tag("plain", "nested", "Started by a tool of another run"),
        run.truncated && tag("plain", "truncated", "The store has dropped part of this run"),
        run.partial &&
          !run.truncated &&
          !isRunning(run) &&
          tag("plain", "partial", "Part of this run was never seen"),
        run.forgotten && tag("plain", "evicted"),
      ],
      run.model ?? UNKNOWN,
      time(run.first_action_at),
      duration(took),
      meter(took ?? 0, longest, isFailure(run.outcome) ? "bad" : "accent"),
      count(run.action_count),
      tokens(run.usage),
      cost(run.cost),
    ],
  };
}

export function runsView(context) {
  const { daemon, params, signal } = context;
  let filters = filtersIn(params);
  let offset = Math.max(0, parseInt(params.offset, 10) || 0);
  let anchor = params.anchor; // later pages count from the run that then topped the first, so new runs shift none
  let shown = null;
  let latest = null;
  let problem = null;

  const waiting = h("span.waiting");
  const lost = h("div.lost");
  const list = h("div.card.runs");
  const footer = h("div.footer");
  let pointedAt = false;
  const isBeingRead = () => pointedAt || scrollY > 0 || list.matches(":focus-within");
  const catchUp = () => {
    shown = latest;
    draw();
  };

  function learn(run) {
    const index = shown?.runs.findIndex((each) => each.root_action_id === run.root_action_id) ?? -1;
    const held = shown?.runs[index];
    if (held && (held.generation_id !== run.generation_id || held.revision < run.revision))
      shown.runs[index] = run;
  }

  async function load() {
    const asked = filters;
    const fields = { ...asked, errors_only: asked.errors_only === "true", until: anchor ?? asked.until };
    const answer = await daemon.socket.request("agent-inspector-runs", { ...fields, limit: PAGE, offset });
    if (asked !== filters) return;
    [latest, problem] = [answer, null];
    answer.runs.forEach(learn);
    if (shown?.runs.length && isBeingRead()) draw();
    else catchUp();
  }

  function nothing() {
    if (problem) return empty("These filters cannot be used", h("p", problem.message));
    if (Object.keys(filters).length || offset) {
      return empty("No runs match", h("a", { href: href("runs") }, "Show all runs"));
    }
    return empty(
      "No runs yet",
      h("p", "They appear here as they start. The inspector's history begins when the daemon does."),
      daemon.may("run") && h("a.button.primary", { href: href("prompt") }, "Send a prompt"),
    );
  }

  function pager() {
    const { runs, total } = shown;
    const turn = (label, to, possible) => {
      const paging = to > 0 && { offset: to, anchor: anchor ?? runs[0].first_action_at };
      return h(
        "a.button",
        possible ? { href: href("runs", { ...filters, ...paging }) } : { "aria-disabled": "true" },
        label,
      );
    };
    return h(
      "nav.pager",
      { "aria-label": "Pages" },
      h("span", `${count(offset + 1)}–${count(offset + runs.length)} of ${count(total)}`),
      turn("Newer", offset - PAGE, offset > 0),
      turn("Older", offset + PAGE, offset + runs.length < total),
    );
  }

  function draw() {
    const runs = shown?.runs ?? [];
    const now = daemon.now();
    const longest = Math.max(...runs.map((run) => runDuration(run, now) ?? 0));
    const rows =
      runs.length > 0 &&
      table(
        COLUMNS,
        runs.map((run) => row(run, runs, now, longest)),
      );
    patch(list, rows || blindSpot(daemon) || ((shown || problem) && nothing()));
    patch(footer, h("span.muted", daemon.stats && retention(daemon.stats)), runs.length > 0 && pager());
    patch(lost, lostActions(daemon.stats));

    const top = seconds(runs[0]?.first_action_at);
    const fresh =
      shown === latest ? 0 : latest.runs.filter((run) => seconds(run.first_action_at) > top).length;
    const showNew = () => {
      scrollTo(0, 0);
      catchUp();
    };
    const label = fresh === PAGE ? `${PAGE}+ new runs` : plural(fresh, "new run");
    patch(waiting, fresh > 0 && h("button.primary", { type: "button", onclick: showNew }, `↑ ${label}`));
  }

  const refused = (error) => {
    [shown, latest, problem] = [null, null, error];
    draw();
  };
  const paceLoad = paced(load, 250, { signal, refused });
  const refresh = () => document.hidden || paceLoad();
  const heard = ({ response }) => {
    if (response.run) learn(response.run);
    refresh();
  };
  const forget = ({ generation_id }) => {
    const run = shown?.runs.find((each) => each.generation_id === generation_id);
    if (run) run.forgotten = true;
    refresh();
  };
  daemon.socket.subscribe(
    "agent-inspector-update",
    { namespace: "agent" },
    { event: heard, resync: refresh, signal },
  );
  daemon.socket.subscribe("agent-inspector-update", { kind: "invalidated" }, { event: forget, signal });
  daemon.watchStats(refresh, signal);
  every(500, () => shown?.runs.some(isRunning) && draw(), signal);
  list.addEventListener("pointermove", () => (pointedAt = true));
  list.addEventListener("pointerleave", () => {
    pointedAt = false;
    refresh();
  });

  function refilter(chosen) {
    [filters, offset, anchor, shown, latest] = [chosen, 0, undefined, null, null];
    remember(filters);
    lastListing = location.hash;
    paceLoad();
  }

  lastListing = location.hash;
  return h("section", h("h1.unseen", "Runs"), filterBar(context, refilter), waiting, lost, list, footer);
}
