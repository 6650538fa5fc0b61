// Signs in, builds the frame, and shows the view that the URL names.

import { Daemon } from "./lib/daemon.js";
import { fill, h } from "./lib/dom.js";
import { currentRoute, href } from "./lib/route.js";
import { frame } from "./parts/frame.js";
import { listenForShortcuts } from "./parts/shortcuts.js";
import { empty, lacksScope } from "./parts/notices.js";
import { applyTheme } from "./parts/theme.js";
import { approvalsView } from "./views/approvals.js";
import { overviewView } from "./views/overview.js";
import { promptView } from "./views/prompt.js";
import { runView } from "./views/run.js";
import { runsView } from "./views/runs.js";
import { signIn } from "./views/sign-in.js";

// A view is `({daemon, params, signal}) => element`. The signal aborts when the reader leaves.
const VIEWS = new Map([
  ["runs", { title: "Runs", key: "r", scope: "inspect", build: runsView }],
  ["run", { title: "Run", under: "runs", scope: "inspect", build: runView }],
  ["overview", { title: "Overview", key: "o", scope: "inspect", build: overviewView }],
  ["approvals", { title: "Approvals", key: "a", scope: "approve", build: approvalsView }],
  ["prompt", { title: "Prompt", key: "p", scope: "run", build: promptView }],
]);
const TABS = [...VIEWS].filter(([, view]) => !view.under).map(([name, view]) => ({ name, ...view }));

applyTheme();
const daemon = new Daemon(await signIn());
const page = frame(daemon, TABS);
let leave = new AbortController();

function show() {
  leave.abort();
  leave = new AbortController();
  const route = currentRoute();
  const name = route.view || (TABS.find((tab) => daemon.may(tab.scope)) ?? TABS[0]).name;
  const view = VIEWS.get(name);
  if (!route.view) history.replaceState(null, "", href(name, route.params));
  page.enter(view?.under ?? name, view?.title ?? "Not found");
  if (!view)
    fill(page.main, empty("There is no such page", h("a", { href: href("runs") }, "Go to the runs")));
  else if (!daemon.may(view.scope)) fill(page.main, lacksScope(daemon, view.scope));
  else fill(page.main, view.build({ daemon, params: route.params, signal: leave.signal }));
  scrollTo(0, 0);
  (page.main.querySelector("[data-focus]") ?? page.main).focus({ preventScroll: true });
}

listenForShortcuts(TABS);
addEventListener("hashchange", show);
show();
