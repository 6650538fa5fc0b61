// How the agents are doing, over the runs that the inspector still holds.

import { h, patch } from "../lib/dom.js";
import { UNKNOWN, compact, cost, count, duration, largestUnit, plural, time, tokens } from "../lib/format.js";
import { paced } from "../lib/pace.js";
import { href, remember } from "../lib/route.js";
import { chart } from "../parts/chart.js";
import { blindSpot, empty, lostActions, retention } from "../parts/notices.js";
import { agentChoice, figure, meter, table } from "../parts/widgets.js";

const MOST_TOOLS = 6;

const share = ({ errors, count: all }) => `${((100 * errors) / all).toFixed(1)}%`;
const failures = (row) => (row.errors ? h("span.problem", count(row.errors)) : "0");
const panel = (title, body) => h("div.card.panel", h("h2", title), body);
const named = (row) => row.name ?? "unnamed";

function windowHeld({ count: runs, since }, stats) {
  const evicted =
    stats.evicted_runs > 0 &&
    ` Evicted: ${plural(stats.evicted_runs, "run")}, up to ${time(stats.evicted_until)}. Hatched bars are incomplete.`;
  return [`Based on the ${plural(runs, "run")} held since ${time(since)}.`, evicted];
}

function charts({ buckets, bucket_seconds }, holesUntil) {
  const [amount, unit] = largestUnit(bucket_seconds);
  const per = amount === 1 ? unit : plural(amount, unit);
  const series = (label, tone, value) => ({ label, tone, value });
  return [
    {
      title: `Runs per ${per}`,
      format: count,
      least: 2,
      series: [
        series("not failed", "accent", (b) => b.count - b.errors),
        series("failed", "bad", (b) => b.errors),
      ],
    },
    {
      title: "Duration",
      format: duration,
      least: 0.002,
      overlap: true,
      series: [series("p95", "soft", (b) => b.p95), series("p50", "accent", (b) => b.p50)],
    },
    {
      title: `Tokens per ${per}`,
      format: compact,
      least: 2,
      series: [series("in", "soft", (b) => b.input_tokens), series("out", "accent", (b) => b.output_tokens)],
    },
  ].map((each) => chart({ ...each, buckets, holesUntil }));
}

/** Agents or models: the same figures for each. */
function spending(first, counted, rows, label) {
  const columns = [
    [first, ".grow"],
    [counted, ".number"],
    ["Failed", ".number"],
    ["p50", ".number.medium"],
    ["p95", ".number"],
    ["Tokens in → out", ".number.medium"],
    ["Cost", ".number.medium"],
  ];
  const cells = (row) => [
    label(row),
    count(row.count),
    failures(row),
    duration(row.p50),
    duration(row.p95),
    tokens(row),
    cost(row.cost),
  ];
  return table(
    columns,
    rows.map((row) => ({ cells: cells(row) })),
  );
}

/** The tools that are worst by `measure`, each with a bar. */
function worst(tools, measure, tone, heading, show, none) {
  const rows = tools
    .filter(measure)
    .sort((a, b) => measure(b) - measure(a))
    .slice(0, MOST_TOOLS);
  if (!rows.length) return h("p.muted", none);
  const cells = (row) => [
    row.name ?? "(unknown tool)",
    meter(measure(row), measure(rows[0]), tone),
    show(row),
    count(row.count),
  ];
  const columns = [
    ["Tool", ".grow"],
    ["", ".bar.medium"],
    [heading, ".number"],
    ["Calls", ".number"],
  ];
  return table(
    columns,
    rows.map((row) => ({ cells: cells(row) })),
  );
}

function report(overview, stats, agent) {
  const { totals, agents, tools, models } = overview;
  const agentLink = (row) => h("a", { href: href("overview", { agent: row.name }) }, named(row));
  const failedRuns = h("a", { href: href("runs", { agent, errors_only: "true" }) }, count(totals.errors));
  return [
    h(
      "dl.figures.tiles",
      figure("Runs", h("a", { href: href("runs", { agent }) }, count(totals.count))),
      figure("Failed", failedRuns, share(totals)),
      figure("p50", duration(totals.p50)),
      figure("p95", duration(totals.p95), totals.p99 !== null && `p99 ${duration(totals.p99)}`),
      figure("Tokens in → out", tokens(totals)),
      figure("Cost", cost(totals.cost), totals.cost === null && "no known prices"),
    ),
    h("div.charts", charts(overview, stats.evicted_until)),
    h(
      "div.panels",
      panel(
        "Slowest tools",
        worst(
          tools,
          (row) => row.p95,
          "accent",
          "p95",
          (row) => duration(row.p95),
          "No tool has run.",
        ),
      ),
      panel(
        "Most failing tools",
        worst(
          tools,
          (row) => row.errors,
          "bad",
          "Failed",
          (row) => `${count(row.errors)} (${share(row)})`,
          "No tool has failed.",
        ),
      ),
      panel("Agents", spending("Agent", "Runs", agents, agentLink)),
      panel(
        "Models",
        spending("Model", "Requests", models, (row) => row.name ?? UNKNOWN),
      ),
    ),
  ];
}

export function overviewView(context) {
  const { daemon, params, signal } = context;
  const choice = agentChoice(context);
  const basis = h("span.muted");
  const body = h("div.stack");

  const refresh = paced(
    async () => {
      const agent = choice.value;
      const overview = await daemon.socket.request("agent-inspector-overview", { agent });
      const { stats } = daemon;
      if (!stats) return;
      const any = overview.totals.count > 0;
      patch(basis, any && windowHeld(overview.totals, stats));
      patch(
        body,
        lostActions(stats),
        any
          ? report(overview, stats, agent)
          : h(
              "div.card",
              blindSpot(daemon) ?? empty("No runs to count", h("p", "Figures appear with the first run.")),
            ),
        h("div.footer.muted", retention(stats)),
      );
    },
    250,
    { signal, refused: (error) => patch(body, blindSpot(daemon) ?? empty(error.message)) },
  );

  choice.addEventListener("change", () => {
    remember({ ...params, agent: choice.value });
    refresh();
  });
  daemon.watchStats(refresh, signal);
  return h("section", h("h1.unseen", "Overview"), h("div.toolbar", choice, basis), body);
}
