// The daemon's WebSocket. It reconnects by itself and renews its subscriptions.

import { Refusal, disconnected, withoutBlanks } from "./http.js";

const ANSWER_MS = 20_000;
const LONGEST_RETRY_MS = 3000;

/** Fires `change` each time that a connection opens, ends or fails. */
export class Socket extends EventTarget {
  connected = false;
  #link;
  #lastId = 0;
  #failures = 0;
  #requests = new Map();
  #subscriptions = new Map();

  constructor() {
    super();
    this.#connect();
  }

  request(resource, fields = {}) {
    if (!this.connected) return Promise.reject(disconnected());
    return new Promise((resolve, reject) => {
      const id = ++this.#lastId;
      // A dead network closes nothing, so silence has to count as a lost connection.
      const timer = setTimeout(() => this.#drop(), ANSWER_MS);
      this.#requests.set(id, { resolve, reject, timer });
      this.#send({ id, request: resource, fields: withoutBlanks(fields) });
    });
  }

  /** `resync` runs whenever events may have been missed: once subscribed, after a reconnect, after a loss. */
  subscribe(resource, where, { event, resync, signal }) {
    const message = { id: ++this.#lastId, subscribe: resource, where };
    this.#subscriptions.set(message.id, { message, event, resync });
    this.#send(message);
    signal?.addEventListener("abort", () => {
      this.#subscriptions.delete(message.id);
      this.#send({ id: message.id, unsubscribe: true });
    });
  }

  #connect() {
    const link = (this.#link = new WebSocket(`${location.origin.replace(/^http/, "ws")}/ws`));
    link.onmessage = ({ data }) => this.#receive(JSON.parse(data));
    link.onclose = () => this.#drop();
    link.onopen = () => {
      this.#failures = 0;
      this.connected = true;
      for (const { message } of this.#subscriptions.values()) this.#send(message);
      this.dispatchEvent(new Event("change"));
    };
  }

  #drop() {
    this.#link.onopen = this.#link.onmessage = this.#link.onclose = null;
    this.#link.close();
    for (const { reject, timer } of this.#requests.values()) {
      clearTimeout(timer);
      reject(disconnected());
    }
    this.#requests.clear();
    this.connected = false;
    this.dispatchEvent(new Event("change"));
    setTimeout(() => this.#connect(), Math.min(250 * 2 ** this.#failures++, LONGEST_RETRY_MS));
  }

  #send(message) {
    if (this.connected) this.#link.send(JSON.stringify(message));
  }

  #receive(message) {
    const request = this.#requests.get(message.id);
    const subscription = this.#subscriptions.get(message.id);
    if (request) {
      this.#requests.delete(message.id);
      clearTimeout(request.timer);
      if (message.error) request.reject(new Refusal(message.error));
      else request.resolve(message.response);
    } else if (message.event) {
      subscription?.event(message.event);
    } else if (message.subscribed || message.lost) {
      subscription?.resync?.();
    }
  }
}
