// What surrounds every view: the tabs, the state of the connection, and the count of waiting approvals.

import { fill, h, set } from "../lib/dom.js";
import { http } from "../lib/http.js";
import { paced } from "../lib/pace.js";
import { href } from "../lib/route.js";
import { notice } from "./notices.js";
import { showShortcuts } from "./shortcuts.js";
import { switchTheme } from "./theme.js";
import { brand } from "./widgets.js";

const MOST_COUNTED = 99;

const iconButton = (name, label, onclick) =>
  h(`button.icon.${name}`, { title: label, "aria-label": label, onclick });

export function frame(daemon, tabs) {
  const badge = h("span.badge");
  const links = tabs.map(({ name, title }) =>
    h("a", { href: href(name) }, title, name === "approvals" && badge),
  );
  const connection = h("span.connection", { role: "status" }, "Connecting");
  const banner = h("div.banner");
  const main = h("main", { tabindex: -1 });
  const { keys, name } = daemon.session;
  fill(
    document.body,
    h(
      "header.top",
      brand(),
      h("nav", { "aria-label": "Views" }, links),
      h(
        "div.tools",
        connection,
        iconButton("theme", "Switch between light and dark", switchTheme),
        iconButton("help", "Keyboard shortcuts", showShortcuts),
        keys &&
          h("button.quiet", { onclick: () => daemon.signOut(), title: `Signed in as ${name}` }, "Sign out"),
      ),
    ),
    main,
    banner,
  );

  daemon.socket.addEventListener("change", () => {
    const { connected } = daemon.socket;
    fill(set(connection, { "data-live": connected }), connected ? "Live" : "Disconnected");
    fill(banner, !connected && notice("warn", "Reconnecting.", "What you see may be out of date."));
  });

  let title;
  const retitle = () => {
    document.title = `${badge.textContent && `(${badge.textContent}) `}${title} · edrid`;
  };
  if (daemon.may("approve")) {
    const recount = paced(async () => {
      const { approvals } = await http("GET", "/v1/approvals", { query: { limit: MOST_COUNTED + 1 } });
      fill(badge, approvals.length > MOST_COUNTED ? `${MOST_COUNTED}+` : approvals.length || null);
      retitle();
    }, 500);
    daemon.watchApprovals(recount);
  }

  return {
    main,
    enter(tab, viewTitle) {
      links.forEach((link, index) => set(link, { "aria-current": tabs[index].name === tab && "page" }));
      title = viewTitle;
      retitle();
    },
  };
}
