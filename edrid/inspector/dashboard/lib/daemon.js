// What every view shares: the session, the socket, the inspector's stats and the daemon's clock.

import { seconds } from "./format.js";
import { http } from "./http.js";
import { every, paced } from "./pace.js";
import { Socket } from "./socket.js";

const STATS_MS = 2000;

export class Daemon extends EventTarget {
  socket = new Socket();
  stats = null;
  inspectorOff = false;
  #skew = 0;
  #stoppedAt = null;

  constructor(session) {
    super();
    this.session = session;
    this.socket.addEventListener("change", () => this.#checkSession());
    if (!this.may("inspect")) return;
    const poll = paced(() => this.#readStats(), 100, { refused: () => this.#announce(null) });
    every(STATS_MS, poll);
    this.socket.addEventListener("change", () => {
      this.#stoppedAt = this.socket.connected ? null : this.now();
      poll();
    });
  }

  may(scope) {
    return this.session.scopes.includes(scope);
  }

  /** The daemon's time in seconds. It stands still while disconnected, so that no duration is made up. */
  now() {
    return this.#stoppedAt ?? Date.now() / 1000 + this.#skew;
  }

  /** Calls `listener` with the stats (null if the inspector is off) once known, and every few seconds. */
  watchStats(listener, signal) {
    this.addEventListener("stats", () => listener(this.stats), { signal });
    if (this.stats || this.inspectorOff) listener(this.stats);
  }

  /** Calls `changed` whenever the inbox may have. */
  watchApprovals(changed, signal) {
    for (const resource of ["approval-requested", "approval-closed"]) {
      this.socket.subscribe(resource, {}, { event: changed, resync: changed, signal });
    }
  }

  async signOut() {
    await http("DELETE", "/session");
    location.reload();
  }

  /** A refused WebSocket gives no reason, so ask whether the session ended or changed with the daemon's keys. */
  #checkSession() {
    http("GET", "/session").then(
      (current) => JSON.stringify(current) !== JSON.stringify(this.session) && location.reload(),
      (error) => error.kind === "unauthorized" && location.reload(),
    );
  }

  async #readStats() {
    const stats = await this.socket.request("agent-inspector-stats");
    const skew = seconds(stats.now) - Date.now() / 1000;
    this.#skew = Math.abs(skew) < 1 ? 0 : skew; // a smaller difference is the answer's journey
    this.#announce(stats);
  }

  #announce(stats) {
    this.stats = stats;
    this.inspectorOff = !stats;
    this.dispatchEvent(new Event("stats"));
  }
}
