// Shows the view that the URL selects, and keeps the top bar up to date.

/** @import { Route } from "./route.js" */
import { agentsView } from "./views/agents-view.js";
import * as api from "./client/api.js";
import { answers } from "./actions/approval.js";
import { byId, h, setAttribute, setText } from "./ui/dom.js";
import { foreignView } from "./views/foreign-view.js";
import { connection } from "./client/http.js";
import { inboxView } from "./views/inbox-view.js";
import { poll } from "./client/live.js";
import { agentsLink, parseRoute } from "./route.js";
import { searchView } from "./views/search-view.js";
import { startTheme } from "./ui/theme.js";
import { takeTokenFromLink } from "./client/token.js";
import { treeView } from "./views/tree-view.js";
import { usageView } from "./views/usage-view.js";
import { notFound } from "./ui/widgets.js";
import { workersView } from "./views/workers-view.js";

/**
 * @typedef {object} View
 * @property {HTMLElement} element
 * @property {(route: Route) => void} [show] Called for every route that uses this view.
 */

/** @type {{ key: string, view: View, leave: AbortController } | undefined} */
let current;

function navigate() {
  takeTokenFromLink();
  const route = parseRoute(location.hash);
  const key = keyOf(route);
  if (current?.key !== key) {
    const previous = current;
    const leave = new AbortController();
    previous?.leave.abort();
    current = { key, view: open(route, leave.signal), leave };
    byId("view", HTMLElement).replaceChildren(current.view.element);
    if (previous) current.view.element.querySelector("h1")?.focus();
  }
  current.view.show?.(route);
  const section = document.getElementById(`to-${route.view}`) ?? byId("to-agents", HTMLElement);
  for (const link of document.querySelectorAll(".top-bar nav a")) {
    setAttribute(link, "aria-current", link === section && "page");
  }
}

/**
 * Routes that have the same key share one view.
 * @param {Route} route
 */
function keyOf(route) {
  if (route.view === "foreign") return `foreign ${route.rootId} ${route.agentId}`;
  return route.view === "tree" ? `tree ${route.rootId}` : route.view;
}

/**
 * @param {Route} route
 * @param {AbortSignal} signal Fires when the user leaves the view.
 * @returns {View}
 */
function open(route, signal) {
  document.title = "abide";
  switch (route.view) {
    case "agents":
      return agentsView(signal);
    case "search":
      return searchView(signal);
    case "inbox":
      return inboxView(signal);
    case "tree":
      return treeView(route, signal);
    case "foreign":
      return foreignView(route, signal);
    case "usage":
      return usageView();
    case "workers":
      return workersView(signal);
    case "unknown":
      return {
        element: notFound("No such page", h("a", { href: agentsLink() }, "See all agents")),
      };
  }
}

function startTopBar() {
  const banner = byId("offline", HTMLElement);
  connection.addEventListener("offline", () =>
    setText(banner, "Cannot reach the server. Reconnecting…"),
  );
  connection.addEventListener("online", () => setText(banner, ""));

  const recount = poll(() => Promise.all([api.info(), api.approvals()]), {
    signal: new AbortController().signal,
    onValue([{ project, caller, role }, { length }]) {
      setText(byId("project", HTMLElement), project);
      setText(byId("caller", HTMLElement), caller === null ? "" : `${caller} (${role})`);
      document.body.dataset.role = role;
      setText(byId("pending", HTMLElement), length > 0 ? String(length) : "");
    },
  });
  answers.addEventListener("answered", recount);
  startTheme(byId("theme", HTMLElement));
}

addEventListener("hashchange", navigate);
navigate();
startTopBar();
