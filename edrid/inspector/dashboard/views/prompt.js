// A box that sends a prompt to an agent, beside the waterfall of the run that it starts.

import { fill, h, patch } from "../lib/dom.js";
import { http } from "../lib/http.js";
import { parse } from "../lib/json.js";
import { paced } from "../lib/pace.js";
import { href, remember } from "../lib/route.js";
import { RunFeed } from "../lib/run-feed.js";
import { turn } from "../parts/conversation.js";
import { blindSpot, empty, lacksScope, notice } from "../parts/notices.js";
import { json } from "../parts/values.js";
import { Waterfall } from "../parts/waterfall.js";
import { status } from "../parts/widgets.js";

const hasEnded = (run) => ["succeeded", "failed", "cancelled"].includes(run.status);

/** The conversation so far, as `{prompt, run}`. It outlives the view, since its runs may need a visit elsewhere. */
const exchanges = [];

function exchange(current, daemon, cancel) {
  const { prompt, run } = current;
  const waitingFor = run.approvals.map((approval) => approval.tool).join(", ");
  return h(
    "div.conversation",
    { "data-key": run.id },
    turn("user", "You", h("p.prose", prompt)),
    turn(
      "assistant",
      [
        run.agent,
        status(run.status),
        !hasEnded(run) && h("button.link", { onclick: () => cancel(current) }, "Cancel"),
      ],
      run.status === "succeeded" &&
        (typeof run.output === "string" ? h("p.prose", run.output) : json(run.output)),
      run.error && h("p.problem", run.error.message),
      waitingFor &&
        h(
          "p",
          `Waiting for a decision on ${waitingFor}. `,
          daemon.may("approve") && h("a", { href: href("approvals") }, "Open the inbox"),
        ),
    ),
  );
}

/** Keeps `pane` showing the waterfall of a run, or of its latest resume. */
function watch(context, runId, pane) {
  const { daemon, signal } = context;
  if (!daemon.may("inspect")) return fill(pane, h("div.card", lacksScope(daemon, "inspect")));
  let feed = null;
  let replaced = new AbortController();
  const find = paced(
    async () => {
      const { runs } = runId
        ? await daemon.socket.request("agent-inspector-runs", { edri_event_id: runId })
        : { runs: [] };
      const id = (runs.find((run) => !run.caused_by) ?? runs.at(-1))?.root_action_id;
      if (signal.aborted || (feed && (!id || id === feed.id))) return;
      if (!id)
        return patch(
          pane,
          h(
            "div.card",
            blindSpot(daemon) ??
              empty("The run appears here", h("p", "Each model request and tool call shows as it happens.")),
          ),
        );
      replaced.abort();
      replaced = new AbortController();
      const own = { daemon, signal: AbortSignal.any([signal, replaced.signal]) };
      feed = new RunFeed(daemon, id, {
        changed: paced(() => waterfall.update(), 100, own),
        signal: own.signal,
      });
      const waterfall = new Waterfall(own, feed, (action) => location.assign(href("run", { id, action })));
      fill(pane, waterfall.element, h("a", { href: href("run", { id }) }, "Open this run"));
    },
    100,
    { signal, refused: () => patch(pane, h("div.card", blindSpot(daemon))) },
  );
  daemon.watchStats(find, signal);
  if (runId)
    daemon.socket.subscribe(
      "agent-inspector-update",
      { edri_event_id: runId, namespace: "agent" },
      { event: find, resync: find, signal },
    );
}

export function promptView({ daemon, params, signal }) {
  const agents = h("select", {
    "aria-label": "Agent",
    required: true,
    onchange: () => remember({ agent: agents.value }),
  });
  const text = h("textarea", {
    "aria-label": "Prompt",
    placeholder: "Write a prompt",
    rows: 3,
    required: true,
    "data-focus": true,
  });
  const send = h("button.primary", "Send");
  const thread = h("div.stack", { "aria-live": "polite" });
  const problem = h("div", { role: "alert" });
  const pane = h("div.stack");
  const refused = (error) => fill(problem, notice("bad", error.message));
  let watching = new AbortController();
  let events = null;

  const draw = () =>
    patch(
      thread,
      exchanges.map((each) => exchange(each, daemon, cancel)),
    );

  function learn(current, run) {
    current.run = run;
    if (hasEnded(run)) followNext();
    draw();
  }

  function cancel(current) {
    http("POST", `/v1/runs/${current.run.id}/cancel`, { body: "{}" }).then(
      (run) => learn(current, run),
      refused,
    );
  }

  /** A conversation's runs take turns, so one stream is enough, and a browser allows only a few. */
  function followNext() {
    events?.close();
    const current = exchanges.find(({ run }) => !hasEnded(run));
    if (!current || signal.aborted) return;
    events = new EventSource(`/v1/runs/${current.run.id}/events`);
    events.addEventListener("status", ({ data }) => learn(current, parse(data)));
  }

  function showLatest() {
    watching.abort();
    watching = new AbortController();
    watch({ daemon, signal: AbortSignal.any([signal, watching.signal]) }, exchanges.at(-1)?.run.id, pane);
    followNext();
    draw();
  }

  async function submit(event) {
    event.preventDefault();
    if (send.disabled) return;
    const prompt = text.value;
    const body = JSON.stringify({
      prompt,
      mode: "background",
      conversation_id: exchanges[0]?.run.conversation_id,
    });
    send.disabled = true;
    try {
      exchanges.push({
        prompt,
        run: await http("POST", `/v1/agents/${encodeURIComponent(agents.value)}/runs`, { body }),
      });
      if (signal.aborted) return;
      text.value = "";
      fill(problem);
      showLatest();
      form.scrollIntoView({ block: "nearest" });
    } catch (error) {
      refused(error);
    } finally {
      send.disabled = false;
    }
  }

  function startOver() {
    exchanges.length = 0;
    showLatest();
    text.focus();
  }

  const restart = h("button", { type: "button", onclick: startOver }, "New conversation");
  const form = h(
    "form.card.composer",
    { onsubmit: submit },
    text,
    h("div.toolbar", agents, restart, h("span.grow"), send),
  );
  text.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    form.requestSubmit();
  });

  const listAgents = paced(
    async () => {
      const listing = await http("GET", "/v1/agents");
      const wanted = agents.value || (params.agent ?? exchanges.at(-1)?.run.agent);
      fill(
        agents,
        listing.agents.map(({ name, description }) =>
          h("option", { value: name, title: description, selected: name === wanted }, name),
        ),
      );
      if (!listing.agents.length) fill(problem, notice("warn", "This key has no agents to run."));
    },
    0,
    { signal, refused },
  );
  daemon.socket.addEventListener("change", listAgents, { signal });
  listAgents();
  daemon.socket.addEventListener("change", followNext, { signal });
  signal.addEventListener("abort", followNext);
  showLatest();
  return h("section.prompt", h("h1.unseen", "Prompt"), h("div.stack", thread, problem, form), pane);
}
