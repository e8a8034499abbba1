// The view that lists the project's root agents, with a prompt box that starts a new one.

/** @import { View } from "../main.js" */
/** @import { AgentsRoute } from "../route.js" */
import { agentRow } from "./agent-row.js";
import * as api from "../client/api.js";
import { composer } from "../actions/composer.js";
import { h, keyedList, slot } from "../ui/dom.js";
import { poll } from "../client/live.js";
import { agentsLink, searchLink, treeLink } from "../route.js";
import { startingPoint } from "../actions/starting-point.js";
import { emptyState, errorLine } from "../ui/widgets.js";

const FILTERS = {
  All: "",
  Running: "queued,running",
  Waiting: "waiting",
  Stopped: "suspended,interrupted",
  Finished: "finished",
  Failed: "failed",
  Cancelled: "cancelled",
  Archived: "archived",
};

/**
 * @param {AbortSignal} signal
 * @returns {View}
 */
export function agentsView(signal) {
  const problem = errorLine();
  const filters = filterForm();
  const list = h("ul", { class: "agents", "aria-label": "Agents" });
  const setRows = keyedList(list, agentRow, (agent) => agent.agentId);
  const foot = h("div", { class: "foot", role: "status" }, "Loading…");
  const setFoot = slot(foot);
  const box = composer({
    draftId: "new",
    label: "Start a conversation",
    verb: "Start",
    async send(run) {
      const { agentId } = await api.createAgent(run.key);
      await api.send(agentId, run);
      if (!signal.aborted) location.hash = treeLink({ rootId: agentId });
    },
  });
  const heading = h("h1", { tabindex: -1 }, "Agents");
  let listing = new AbortController();
  document.title = "Agents · abide";

  return {
    element: h(
      "div",
      { class: "sheet" },
      heading,
      box.element,
      startingPoint(box.element, signal),
      filters.element,
      problem.element,
      list,
      foot,
    ),
    show(route) {
      if (route.view !== "agents") return;
      filters.show(route);
      listing.abort();
      listing = new AbortController();
      const { q, status, cursor } = route;
      poll(() => api.agents({ q: q.trim(), status, cursor, frameworks: "true" }), {
        signal: AbortSignal.any([signal, listing.signal]),
        onError: problem.show,
        onValue({ agents, nextCursor }) {
          problem.clear();
          setRows(agents);
          setFoot([route, agents.length === 0, nextCursor], () => [
            agents.length === 0 && !nextCursor && nothingFound(route),
            route.cursor && h("a", { href: agentsLink({ ...route, cursor: "" }) }, "Latest"),
            nextCursor && h("a", { href: agentsLink({ ...route, cursor: nextCursor }) }, "Older"),
          ]);
        },
      });
    },
  };
}

function filterForm() {
  const label = "Filter by name or id";
  const search = h("input", { type: "search", "aria-label": label, placeholder: label });
  const choices = Object.entries(FILTERS).map(([name, value]) => {
    const radio = h("input", { type: "radio", name: "status", value });
    return { radio, element: h("label", {}, radio, name) };
  });
  const oninput = () => {
    const status = choices.find(({ radio }) => radio.checked)?.radio.value;
    location.replace(agentsLink({ q: search.value, status }));
  };
  const group = h(
    "div",
    { class: "choices", role: "radiogroup", "aria-label": "Status" },
    ...choices.map(({ element }) => element),
  );
  return {
    element: h("div", { class: "filters", role: "search", oninput }, search, group),
    /** @param {AgentsRoute} route */
    show({ q, status }) {
      if (search.value !== q) search.value = q;
      for (const { radio } of choices) radio.checked = radio.value === status;
    },
  };
}

/** @param {AgentsRoute} route */
function nothingFound({ q, status }) {
  return q || status
    ? emptyState(
        "No agents match",
        q && h("a", { href: searchLink({ q }) }, "Search what was said"),
        q && " · ",
        h("a", { href: agentsLink() }, "Clear the filters"),
      )
    : emptyState("No agents yet", "Start one above, or with ", h("code", {}, "abide run"), ".");
}
