// One run, kept current: a snapshot, then each update in turn. Any gap is closed by a new snapshot.

import { paced } from "./pace.js";

/** `state` is "loading", "live", "unknown" (never seen here) or "forgotten" (`run` is its last known state). */
export class RunFeed {
  state = "loading";
  run = null;
  related = [];
  actions = new Map();
  #early = null;

  constructor(daemon, id, { changed, refused, signal }) {
    this.daemon = daemon;
    this.id = id;
    this.changed = changed;
    const reload = (this.reload = paced(() => this.#snapshot(), 500, { signal, refused }));
    const event = (update) => (this.#early ? this.#early.push(update) : this.#apply(update));
    daemon.socket.subscribe(
      "agent-inspector-update",
      { root_action_id: id },
      { event, resync: reload, signal },
    );
    daemon.socket.subscribe(
      "agent-inspector-update",
      { namespace: "agent" },
      { event: this.#noticeKin, signal },
    );
    daemon.watchStats((stats) => (this.state === "loading" || !stats?.publish_updates) && reload(), signal);
  }

  async #snapshot() {
    const early = (this.#early = []);
    try {
      const { run } = await this.daemon.socket.request("agent-inspector-run", { root_action_id: this.id });
      const { actions, related, ...summary } = run;
      Object.assign(this, { state: "live", run: summary, related, actions: new Map() });
      const add = (action) => {
        this.actions.set(action.action_id, action);
        action.children.forEach(add);
      };
      actions.forEach(add);
    } catch (error) {
      if (error.kind !== "not-found") throw error;
      this.state = this.run ? "forgotten" : "unknown";
    } finally {
      this.#early = null;
    }
    early.forEach((update) => this.#apply(update));
    this.changed();
  }

  #apply({ kind, generation_id, revision, response }) {
    const held = generation_id === this.run?.generation_id;
    if (kind === "invalidated") {
      if (held) this.state = "forgotten";
    } else if (!held || revision > this.run.revision + 1) {
      this.reload();
    } else if (revision > this.run.revision) {
      this.run = response.run;
      if (response.action) this.actions.set(response.action.action_id, response.action);
      if (this.actions.size !== this.run.action_count) this.reload(); // the store trimmed some
    }
    this.changed();
  }

  // Links come with snapshots, so one is due when a related run starts or ends.
  #noticeKin = ({ root_action_id, edri_event_id, response }) => {
    if (this.state !== "live" || root_action_id === this.id) return;
    const sameEvent = edri_event_id && edri_event_id === this.run.edri_event_id;
    const linked = this.related.some((link) => link.root_action_id === root_action_id);
    if (sameEvent || linked || this.actions.has(response.run?.caused_by)) this.reload();
  };
}
