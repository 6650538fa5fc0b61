// The inbox. New cards join at the end and decided ones stay, so that no button moves under the pointer.

import { fill, h } from "../lib/dom.js";
import { http } from "../lib/http.js";
import { paced } from "../lib/pace.js";
import { href } from "../lib/route.js";
import { ApprovalCard, fetchApproval } from "../parts/approval.js";
import { empty, notice } from "../parts/notices.js";

const STATUSES = ["pending", "approved", "denied", "expired", "withdrawn"];
const PAGE = 50;

const nothing = (status) =>
  status === "pending"
    ? empty("Nothing is waiting", h("p", "A call that needs a person's yes pauses its run and appears here."))
    : empty(`No ${status} approvals`);

export function approvalsView({ daemon, params, signal }) {
  const status = params.status ?? "pending";
  const cards = new Map();
  const list = h("div.stack");
  const end = h("div.stack");
  let pages = 1;

  async function load() {
    const listed = new Set();
    let cursor = null;
    for (let page = 0; page < pages && (cursor || !page); page++) {
      const answer = await http("GET", "/v1/approvals", { query: { status, limit: PAGE, cursor } });
      // What waits is a queue, and the rest a history.
      for (const approval of status === "pending" ? answer.approvals.toReversed() : answer.approvals) {
        listed.add(approval.id);
        if (cards.has(approval.id)) continue;
        cards.set(approval.id, new ApprovalCard(daemon, approval));
        list.append(cards.get(approval.id).element);
      }
      cursor = answer.next;
    }
    const more = () => {
      pages++;
      refresh();
    };
    fill(
      end,
      cursor && h("button", { onclick: more }, "Show more"),
      !cards.size && h("div.card", nothing(status)),
    );
    for (const [id, card] of cards) {
      if (card.approval.status !== "pending" || listed.has(id)) continue;
      try {
        card.update(await fetchApproval(id));
      } catch (error) {
        if (error.kind !== "not-found") throw error;
        card.update({ ...card.approval, status: "withdrawn" }); // it was deleted with its conversation
      }
    }
  }

  const refresh = paced(load, 250, { signal, refused: (error) => fill(end, notice("bad", error.message)) });
  daemon.watchApprovals(refresh, signal);
  const tab = (name) =>
    h(
      "a",
      {
        href: href("approvals", { status: name !== "pending" && name }),
        "aria-current": name === status && "page",
      },
      name,
    );
  return h(
    "section.inbox",
    h("h1.unseen", "Approvals"),
    h("nav.segments", { "aria-label": "Status" }, STATUSES.map(tab)),
    list,
    end,
  );
}
