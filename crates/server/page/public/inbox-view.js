// The view that lists the pending approvals of all agents.

/** @import { Approval } from "../wire.js" */
/** @import { View } from "./main.js" */
import * as api from "./api.js";
import { approvalCard } from "./approval.js";
import { h } from "./dom.js";
import { poll } from "./live.js";
import { treeLink } from "./route.js";
import { emptyState, errorLine } from "./widgets.js";

/**
 * @param {AbortSignal} signal
 * @returns {View}
 */
export function inboxView(signal) {
  const problem = errorLine();
  const list = h("div", { class: "approvals" }, h("p", { class: "muted" }, "Loading…"));
  const empty = emptyState(
    "Nothing is waiting",
    "A call that needs your approval will appear here.",
  );
  /**
   * A card stays in place after it is answered. Otherwise the next card would move under the
   * pointer, and a second click would approve a call that nobody has read.
   * @type {Map<string, ReturnType<typeof approvalCard>>}
   */
  const cards = new Map();

  /** @param {Approval[]} approvals */
  function onValue(approvals) {
    problem.clear();
    if (cards.size === 0) list.replaceChildren(approvals.length === 0 ? empty : "");
    const waiting = new Set(approvals.map(({ id }) => id));
    for (const [id, card] of cards) if (!waiting.has(id)) card.withdraw();
    for (const approval of approvals.filter(({ id }) => !cards.has(id))) {
      const card = approvalCard(approval, origin(approval));
      cards.set(approval.id, card);
      list.append(card.element);
    }
  }

  poll(api.approvals, { signal, onValue, onError: problem.show });
  document.title = "Approvals · abide";
  const heading = h("h1", { tabindex: -1 }, "Approvals");
  return { element: h("div", { class: "sheet" }, heading, problem.element, list) };
}

/** @param {Approval} approval */
function origin({ rootAgentId, agentId }) {
  const link = h("a", { href: treeLink({ rootId: rootAgentId, agentId }) }, agentId);
  Promise.all([...new Set([rootAgentId, agentId])].map((id) => api.agent(id))).then(
    (agents) => (link.textContent = agents.map((it) => it.name || it.agentId).join(" › ")),
    () => {}, // If the names cannot be loaded, the link keeps showing the id.
  );
  return link;
}
