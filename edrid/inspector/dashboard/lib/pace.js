// Doing work no more often than a person can take in.

import { Refusal } from "./http.js";

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/**
 * A trigger for `work`: it runs at once, and once more after `ms` of rest however often it is pulled meanwhile.
 * `refused` hears the daemon's refusals. A lost connection is not one: the page says so once, at its top.
 */
export function paced(work, ms, { signal, refused } = {}) {
  let busy = false;
  let wanted = false;
  return async () => {
    wanted = true;
    if (busy) return;
    busy = true;
    while (wanted && !signal?.aborted) {
      wanted = false;
      try {
        await work();
      } catch (error) {
        if (!(error instanceof Refusal)) reportError(error);
        else if (error.kind !== "disconnected") refused?.(error);
      }
      await sleep(ms);
    }
    busy = false;
  };
}

/** Runs `work` on an interval while the tab is visible, and as soon as it becomes so. */
export function every(ms, work, signal) {
  const tick = () => document.hidden || work();
  const timer = setInterval(tick, ms);
  document.addEventListener("visibilitychange", tick, { signal });
  signal?.addEventListener("abort", () => clearInterval(timer));
}
