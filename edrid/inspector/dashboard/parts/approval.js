// One approval: the exact call that is waiting, and the decision on it.

import { fill, h, set } from "../lib/dom.js";
import { fromNow, time } from "../lib/format.js";
import { http } from "../lib/http.js";
import { isRecord, pretty } from "../lib/json.js";
import { href } from "../lib/route.js";
import { notice } from "./notices.js";
import { json } from "./values.js";
import { status } from "./widgets.js";

const ENDINGS = {
  expired: "Nobody decided in time, so the call was denied.",
  withdrawn: "Its run stopped waiting, so the call never ran.",
};

export const fetchApproval = (id) => http("GET", `/v1/approvals/${encodeURIComponent(id)}`);

/** The decision as JSON text. An edit goes in as it was typed, so that no number in it is rounded. */
function decision(approved, reason, edit) {
  const fields = JSON.stringify({ approved, reason: reason || undefined });
  if (edit === null) return fields;
  if (!isRecord(JSON.parse(edit))) throw new SyntaxError("the arguments must be an object");
  return `${fields.slice(0, -1)},"args":${edit}}`;
}

function outcome({ status: name, decided_by, decided_by_user, decided_at, reason }) {
  const decider = decided_by_user ? `${decided_by_user} (${decided_by})` : decided_by;
  const who = `${name === "approved" ? "Approved" : "Denied"} by ${decider} at ${time(decided_at)}.`;
  return h("p.outcome", ENDINGS[name] ?? [who, reason && h("span.muted", ` Reason: ${reason}`)]);
}

/** A card that stays where it is, and keeps what has been typed into it, until `update` brings a decision. */
export class ApprovalCard {
  element = h("article.card.approval", { tabindex: -1, "data-step": true });
  #problem = h("p.problem", { role: "alert" });

  constructor(daemon, approval) {
    this.daemon = daemon;
    this.update(approval);
  }

  update(approval) {
    // A decision is final, so a slower answer from before it changes nothing.
    if (this.approval && (this.approval.status !== "pending" || approval.status === "pending")) return;
    this.approval = approval;
    const { tool, agent, run_id, kind, args, proposed_args, created_at, expires_at } = approval;
    const pending = approval.status === "pending";
    const shown = h("div", json(args));
    this.element.style.minHeight = `${this.element.getBoundingClientRect().height}px`; // or those below would move up
    const hadFocus = this.element.contains(document.activeElement);
    fill(
      set(this.element, { "data-status": approval.status, "aria-label": `${tool} for ${agent}` }),
      h("header", h("h2", tool), status(approval.status)),
      h(
        "p.muted",
        `${agent} · asked at ${time(created_at)}`,
        pending && expires_at && h("span", { title: time(expires_at) }, ` · expires ${fromNow(expires_at)}`),
        this.daemon.may("inspect") && [
          " · ",
          h("a", { href: href("runs", { edri_event_id: run_id }) }, "see the run"),
        ],
      ),
      kind === "recovery" &&
        notice(
          "warn",
          "This call may already have run.",
          "It started and left no result. Approving runs it again.",
        ),
      shown,
      proposed_args &&
        h("details.earlier", h("summary", "Edited. The model had asked for…"), json(proposed_args)),
      pending ? this.#controls(shown) : outcome(approval),
      this.#problem,
    );
    if (hadFocus) this.element.focus({ preventScroll: true });
  }

  #controls(shown) {
    const original = pretty(this.approval.args);
    const rows = original.split("\n").length + 1;
    const editor = h(
      "textarea.json",
      { "aria-label": "Arguments as JSON", spellcheck: "false", rows },
      original,
    );
    const reason = h("input.grow", {
      "aria-label": "Reason",
      placeholder: "Reason (the model sees it on a denial)",
    });
    const edited = () => (editor.isConnected && editor.value !== original ? editor.value : null);
    const approve = h("button.primary", { onclick: () => decide(true, edited()) }, "Approve");
    const relabel = () => fill(approve, edited() === null ? "Approve" : "Approve as edited");
    const edit = h("button", "Edit");
    const controls = h(
      "fieldset.toolbar",
      reason,
      edit,
      h("button.danger", { onclick: () => decide(false, null) }, "Deny"),
      approve,
    );

    editor.addEventListener("input", relabel);
    edit.addEventListener("click", () => {
      editor.value = original;
      fill(shown, editor.isConnected ? json(this.approval.args) : editor);
      fill(edit, editor.isConnected ? "Discard edit" : "Edit");
      relabel();
      editor.focus();
    });

    const decide = async (approved, args) => {
      const { id } = this.approval;
      fill(this.#problem);
      this.element.focus({ preventScroll: true });
      controls.disabled = true;
      try {
        const body = decision(approved, reason.value.trim(), args);
        this.update(await http("POST", `/v1/approvals/${encodeURIComponent(id)}`, { body }));
      } catch (error) {
        fill(
          this.#problem,
          error instanceof SyntaxError ? `The edit is not usable JSON: ${error.message}` : error.message,
        );
      }
      controls.disabled = false;
    };
    return controls;
  }
}
