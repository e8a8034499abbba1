// The view that lists the project's live workers and the trees that each one is running.

/** @import { Agent, Wire } from "../../wire.js" */
/** @import { Row } from "../ui/dom.js" */
/** @import { View } from "../main.js" */
import { agentRow } from "./agent-row.js";
import * as api from "../client/api.js";
import { h, keyedList, setText, slot } from "../ui/dom.js";
import { ago, joined } from "../ui/format.js";
import { poll } from "../client/live.js";
import { emptyState, errorLine } from "../ui/widgets.js";

/** @typedef {Wire["Worker"] & { trees: Agent[] }} Worker */

/**
 * @param {AbortSignal} signal
 * @returns {View}
 */
export function workersView(signal) {
  const problem = errorLine();
  const [list, foot] = [h("div", { class: "workers" }), h("div", {}, "Loading…")];
  const [setRows, setFoot] = [
    keyedList(list, workerRow, (it) => `${it.name} ${it.startedAt}`),
    slot(foot),
  ];
  const busy = { status: "queued,running,waiting,suspended", limit: "200" };
  poll(() => Promise.all([api.workers(), api.agents(busy)]), {
    signal,
    onError: problem.show,
    onValue([workers, { agents }]) {
      problem.clear();
      setRows(
        workers.map((it) => ({
          ...it,
          trees: agents.filter(({ agentId }) => it.agents.includes(agentId)),
        })),
      );
      setFoot([workers.length === 0], () => [
        workers.length === 0 &&
          emptyState(
            "No worker is running",
            "Prompts wait in the queue until you start ",
            h("code", {}, "abide worker"),
            ".",
          ),
      ]);
    },
  });
  document.title = "Workers · abide";
  const heading = h("h1", { tabindex: -1 }, "Workers");
  return { element: h("div", { class: "sheet" }, heading, problem.element, list, foot) };
}

/**
 * @param {Worker} worker
 * @returns {Row<Worker>}
 */
function workerRow({ name }) {
  const [facts, list] = [h("p", { class: "facts" }), h("ul", { class: "agents" })];
  const setTrees = keyedList(list, agentRow, (agent) => agent.agentId);
  return {
    element: h("section", {}, h("h2", {}, name), facts, list),
    update({ agents, concurrency, startedAt, trees }) {
      const load = `Running ${agents.length} of at most ${concurrency} trees`;
      setText(facts, joined(load, `started ${ago(startedAt)}`));
      setTrees(trees);
    },
  };
}
