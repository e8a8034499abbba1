// The live view of one root agent and all its subagents.

/** @import { Agent, Delta, Event, Status } from "../../wire.js" */
/** @import { TreeAgent } from "../transcript/journal.js" */
/** @import { View } from "../main.js" */
/** @import { Target, TreeRoute } from "../route.js" */
import * as api from "../client/api.js";
import { changesPanel } from "../tree/changes.js";
import { costPanel } from "../tree/cost.js";
import { h, setAttribute, showDirection } from "../ui/dom.js";
import { Drafts } from "../transcript/drafts.js";
import { RejectedError } from "../client/http.js";
import { Journal } from "../transcript/journal.js";
import { follow, poll } from "../client/live.js";
import { agentsLink, foreignLink, TABS, treeLink } from "../route.js";
import { isLeftWaiting, RunState } from "../actions/run-state.js";
import { sidebar } from "../tree/sidebar.js";
import { TimelineModel } from "../tree/timeline-model.js";
import { timelinePanel } from "../tree/timeline.js";
import { transcriptPanel } from "../transcript/transcript.js";
import { treeComposer } from "../actions/tree-composer.js";
import { treeHeader } from "../tree/tree-header.js";
import { waterfallPanel } from "../tree/waterfall.js";
import { emptyState, errorLine, notFound } from "../ui/widgets.js";
import { Work } from "../tree/work.js";

/**
 * @typedef {object} Tree
 * @property {Journal} journal
 * @property {Drafts} drafts
 * @property {TimelineModel} timeline
 * @property {Work} work
 * @property {Status} status
 * @property {boolean} isOwned
 * @property {RunState} runs
 * @property {boolean} [isLeftWaiting]
 * @property {number | null} [retryAt]
 */
/**
 * @typedef {object} Panel
 * @property {HTMLElement} element
 * @property {() => void} [update]
 * @property {() => void} [toEnd]
 * @property {(target: Target) => void} [reveal]
 */

const TAB_LABELS = {
  transcript: "Transcript",
  timeline: "Timeline",
  waterfall: "Waterfall",
  cost: "Cost",
  changes: "Changes",
};
const CHANGES_STATUS = [
  "runQueued",
  "claimed",
  "suspended",
  "callHeld",
  "holdAnswered",
  "runEnded",
];

/**
 * @param {TreeRoute} route
 * @param {AbortSignal} signal
 * @returns {View}
 */
export function treeView(route, signal) {
  const { rootId } = route;
  const journal = new Journal(rootId);
  /** @type {Tree} */
  const tree = {
    journal,
    drafts: new Drafts(),
    runs: new RunState(rootId),
    timeline: new TimelineModel(journal),
    work: new Work(journal),
    status: "idle",
    isOwned: false,
  };
  const loaded = { agent: false, history: false };
  const gone = new AbortController();
  const listening = AbortSignal.any([signal, gone.signal]);

  const problem = errorLine();
  const refresh = poll(() => api.agent(rootId), { signal: listening, onValue: onAgent, onError });
  follow(rootId, { signal: listening, onValue: onEvents, onError, onClose });

  const header = treeHeader(tree, refresh);
  const agents = sidebar(
    tree,
    ({ id }) => (location.hash = treeLink({ rootId, agentId: id })),
    listening,
  );
  const tabs = TABS.map((tab) => ({ tab, link: h("a", {}, TAB_LABELS[tab]) }));
  const pane = h("section", { class: "pane", tabindex: 0 });
  const box = treeComposer(tree, () => shown?.panel.toEnd?.());
  const nav = h("nav", { class: "tabs", "aria-label": "Views" }, ...tabs.map(({ link }) => link));
  const body = h(
    "div",
    { class: "tree-body", hidden: true },
    agents.element,
    h("div", { class: "stage" }, nav, pane, box.element),
  );
  const element = h("div", { class: "tree-view" }, header.element, problem.element, body);

  /** @typedef {{ subject: unknown, panel: Panel, leave: AbortController, topPx: number }} Shown */
  /** @type {Shown | undefined} */
  let shown;
  /** @type {Map<unknown, Shown>} The tabs that were visited. A transcript keeps its own place. */
  const visited = new Map();
  let frame = 0;

  /** @param {Agent} agent */
  function onAgent(agent) {
    const { name, status, parentId, holder, retryAt } = agent;
    // If the link names a subagent as the root, redirect to its parent.
    if (parentId) return location.replace(treeLink({ ...route, rootId: parentId }));
    if (agent.framework) return location.replace(foreignLink(route));
    journal.root.name = name || "Untitled";
    document.title = `${showDirection(journal.root.name)} · abide`;
    tree.status = status;
    tree.isOwned = holder !== null;
    tree.retryAt = retryAt;
    tree.isLeftWaiting = isLeftWaiting(agent);
    loaded.agent = true;
    if (loaded.history) problem.clear();
    renderSoon();
  }

  /** @param {(Event | Delta)[]} items */
  function onEvents(items) {
    for (const item of items) tree.drafts.apply(item);
    const events = items.filter((it) => "seq" in it);
    for (const event of events) {
      journal.apply(event);
      tree.runs.apply(event);
      tree.timeline.apply(event);
      tree.work.apply(event);
      // Otherwise the new owner would be shown as dead until the next poll.
      if (loaded.history && event.type === "claimed") tree.status = "running";
    }
    loaded.history = true;
    if (events.some(({ type }) => CHANGES_STATUS.includes(type))) {
      tree.isLeftWaiting = false;
      refresh();
    }
    renderSoon();
  }

  function onClose() {
    tree.drafts.clear();
    renderSoon();
  }

  /** @param {unknown} error */
  async function onError(error) {
    if (!(error instanceof RejectedError && error.status === 404)) return problem.show(error);
    gone.abort();
    const [id, other] = await api.idsStartingWith(rootId).catch(() => []);
    if (signal.aborted) return;
    if (id && !other && id !== rootId) {
      const agentId = route.agentId === rootId ? id : route.agentId;
      return location.replace(treeLink({ ...route, rootId: id, agentId }));
    }
    const back = h(
      "a",
      { href: agentsLink(other ? { q: rootId } : {}) },
      other ? "See them" : "See all agents",
    );
    element.replaceChildren(
      other
        ? notFound("Several agents have an id that starts like this", back)
        : notFound("No such agent", "It may have been removed. ", back),
    );
  }

  function renderSoon() {
    frame ||= requestAnimationFrame(render);
  }

  function render() {
    frame = 0;
    if (listening.aborted || !loaded.agent || !loaded.history) return;
    const { target } = route;
    if (target) {
      // Back and a reload must return to where the reader was, and not to the target.
      route = { ...route, target: undefined };
      history.replaceState(null, "", treeLink(route));
    }
    const member = journal.members.get(route.agentId);
    const isTranscript = route.tab === "transcript";
    body.hidden = false;
    box.update(isTranscript ? member : undefined);
    header.update();
    agents.update(member);
    for (const { tab, link } of tabs) {
      setAttribute(link, "href", treeLink({ ...route, tab }));
      setAttribute(link, "aria-current", tab === route.tab && "page");
    }
    const subject = isTranscript ? member : route.tab;
    if (!shown || shown.subject !== subject) {
      const hadFocus = pane.contains(document.activeElement);
      if (shown) shown.topPx = pane.scrollTop;
      shown?.leave.abort();
      const leave = new AbortController();
      const left = AbortSignal.any([listening, leave.signal]);
      shown = visited.get(subject) ?? { subject, panel: panelFor(member, left), leave, topPx: 0 };
      if (!isTranscript) visited.set(subject, shown);
      pane.replaceChildren(shown.panel.element);
      pane.scrollTop = shown.topPx;
      pane.ariaLabel = isTranscript
        ? `Transcript of ${member?.name ?? "an unknown agent"}`
        : TAB_LABELS[route.tab];
      if (hadFocus) pane.focus();
    }
    shown.panel.update?.();
    if (target) shown.panel.reveal?.(target);
  }

  /**
   * @param {TreeAgent | undefined} member
   * @param {AbortSignal} left Fires when a transcript is replaced.
   * @returns {Panel}
   */
  function panelFor(member, left) {
    if (route.tab === "timeline") return timelinePanel(tree);
    if (route.tab === "waterfall") return waterfallPanel(tree);
    if (route.tab === "cost") return costPanel(tree);
    if (route.tab === "changes") return changesPanel(tree);
    if (member) return transcriptPanel(tree, member, pane, left);
    return { element: emptyState("No such subagent", "Pick one from the tree.") };
  }

  return {
    element,
    show(next) {
      if (next.view === "tree") route = next;
      renderSoon();
    },
  };
}
