// The view that lists the pending approvals of all agents, and what became of recent ones.

/** @import { Approval } from "../../wire.js" */
/** @import { View } from "../main.js" */
import * as api from "../client/api.js";
import { answers, approvalCard } from "../actions/approval.js";
import { h } from "../ui/dom.js";
import { RejectedError } from "../client/http.js";
import { poll } from "../client/live.js";
import { origin } from "../actions/origin.js";
import { isLeftWaiting, leftWaitingText } from "../actions/run-state.js";
import { steadyButton } from "../actions/steady.js";
import { forTab } from "../client/storage.js";
import { act, emptyState, errorLine } from "../ui/widgets.js";

/** How many approvals the tab remembers, so that it can show their answers on a later visit. */
const REMEMBERED = 20;

/** @typedef {ReturnType<typeof approvalCard> & { rootId: string }} Card */

/**
 * @param {AbortSignal} signal
 * @returns {View}
 */
export function inboxView(signal) {
  const problem = errorLine();
  const list = h("div", { class: "approvals" }, h("p", { class: "muted" }, "Loading…"));
  const earlier = h("section", { class: "earlier", hidden: true }, h("h2", {}, "Earlier"));
  const empty = emptyState(
    "Nothing is waiting",
    "A call that needs your approval will appear here.",
  );
  /**
   * The cards that are still pending. A card stays in place after it is answered.
   * @type {Map<string, Card>}
   */
  const open = new Map();
  /** @type {string[]} */
  let seen = JSON.parse(forTab.get("approvals") ?? "[]");
  let fromEarlierVisit = seen;
  /**
   * The latest answered card of each tree that may need someone to resume it, by root id.
   * @type {Map<string, Card>}
   */
  const answered = new Map();
  /** @type {Map<string, ReturnType<typeof resumeOffer>>} */
  const offers = new Map();

  async function update() {
    const pending = await api.approvals();
    const waiting = new Set(pending.map(({ id }) => id));
    const added = await Promise.all(pending.filter(({ id }) => !open.has(id)).map(cardFor));
    if (signal.aborted) return;
    if (!list.querySelector(".approval")) list.replaceChildren(added.length === 0 ? empty : "");
    for (const card of added) {
      open.set(card.id, card);
      list.append(card.element);
    }
    seen = [...new Set([...seen, ...added.map(({ id }) => id)])].slice(-REMEMBERED);
    forTab.set("approvals", JSON.stringify(seen));

    for (const [id, card] of open) {
      if (waiting.has(id)) continue;
      card.settle((await api.approval(id).catch(ignoreRemoved))?.answer);
      open.delete(id);
      answered.set(card.rootId, card);
    }
    await showEarlier(fromEarlierVisit.filter((id) => !waiting.has(id)));
    for (const [rootId, card] of answered) {
      if (!pending.some((it) => it.rootAgentId === rootId)) await offerToResume(rootId, card);
    }
  }

  /** @param {string[]} ids */
  async function showEarlier(ids) {
    const found = await Promise.all(ids.map((id) => api.approval(id).catch(ignoreRemoved)));
    fromEarlierVisit = [];
    for (const approval of found.toReversed()) {
      if (!approval) continue;
      const card = await cardFor(approval);
      card.settle(approval.answer);
      earlier.append(card.element);
      earlier.hidden = false;
      if (!answered.has(card.rootId)) answered.set(card.rootId, card);
    }
  }

  /**
   * Keeps an offer on `card` for as long as its tree needs someone to resume it.
   * @param {string} rootId
   * @param {Card} card
   */
  async function offerToResume(rootId, card) {
    const agent = await api.agent(rootId).catch(ignoreRemoved);
    // The tree's owner may still be about to release it.
    if (agent?.holder) return;
    if (agent && isLeftWaiting(agent) && (await api.clientCalls(rootId)).length === 0) {
      const offer = offers.get(rootId) ?? resumeOffer(rootId, refresh);
      offers.set(rootId, offer);
      if (!offer.element.isConnected) card.element.append(offer.element);
    } else {
      offers.get(rootId)?.close();
      offers.delete(rootId);
      answered.delete(rootId);
    }
  }

  const refresh = poll(update, { signal, onValue: problem.clear, onError: problem.show });
  answers.addEventListener("answered", refresh, { signal });
  document.title = "Approvals · abide";
  const heading = h("h1", { tabindex: -1 }, "Approvals");
  return { element: h("div", { class: "sheet" }, heading, problem.element, list, earlier) };
}

/** @param {Approval} approval */
async function cardFor(approval) {
  const { element, loaded } = origin(approval);
  await loaded;
  return { ...approvalCard(approval, element), id: approval.id, rootId: approval.rootAgentId };
}

/**
 * @param {string} rootId
 * @param {() => void} onResumed
 */
function resumeOffer(rootId, onResumed) {
  const problem = errorLine();
  const text = h("p", { role: "status", tabindex: -1 }, ...leftWaitingText(rootId));
  const button = steadyButton({
    label: "Resume",
    className: "primary for-editors",
    onPress: () => act(button, problem, () => api.resume(rootId).then(close).then(onResumed)),
  });
  const notice = h("div", { class: "notice offer", "data-tone": "warn" }, text, button);

  function close() {
    if (button === document.activeElement) text.focus();
    text.textContent = "The agent is no longer waiting to be resumed.";
    notice.dataset.tone = "plain";
    button.remove();
  }

  return { element: h("div", {}, notice, problem.element), close };
}

/** @param {unknown} error */
function ignoreRemoved(error) {
  if (error instanceof RejectedError && error.status === 404) return undefined;
  throw error;
}
