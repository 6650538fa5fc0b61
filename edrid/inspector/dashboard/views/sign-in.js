// Trades a key for the session's cookie, which scripts cannot read. The key itself is kept nowhere.

import { fill, h } from "../lib/dom.js";
import { http } from "../lib/http.js";
import { empty } from "../parts/notices.js";
import { brand } from "../parts/widgets.js";

const RETRY_MS = 2000;

/** Resolves with the session, asking for a key first if the daemon wants one. */
export async function signIn() {
  for (;;) {
    try {
      return await http("GET", "/session");
    } catch (error) {
      if (error.kind === "unauthorized") {
        await askForKey();
      } else {
        fill(document.body, empty(error.message, "Trying again…"));
        await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
      }
    }
  }
}

function askForKey() {
  // The field has no name, so that no submission of the form can put the key in a URL.
  const key = h("input", { type: "password", required: true, autocomplete: "off" });
  const problem = h("p.problem", { role: "alert" });
  const form = h(
    "form.card.sign-in",
    brand(),
    h("h1", "Sign in"),
    h(
      "p.muted",
      "Use a key from ",
      h("code", "[auth.keys]"),
      " in the config, or ",
      h("code", "EDRID_API_KEY"),
      ".",
    ),
    h("label", "API key", key),
    problem,
    h("button.primary", "Sign in"),
  );
  fill(document.body, h("main", form));
  document.title = "Sign in · edrid";
  key.focus();
  return new Promise((resolve) => {
    form.addEventListener("submit", async (event) => {
      event.preventDefault();
      try {
        await http("POST", "/session", { headers: { Authorization: `Bearer ${key.value.trim()}` } });
        resolve();
      } catch (error) {
        fill(problem, error.kind === "unauthorized" ? "The daemon does not know this key." : error.message);
        key.select();
      }
    });
  });
}
