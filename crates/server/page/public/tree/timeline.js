// The tab that shows when a tree stopped, crashed and resumed.

/** @import { TimelineItem, Span } from "./timeline-model.js" */
/** @import { Panel, Tree } from "../views/tree-view.js" */
import { gistOf } from "../ui/brief.js";
import { h, slot } from "../ui/dom.js";
import { date, duration } from "../ui/format.js";
import { pager } from "../ui/pager.js";
import { treeLink } from "../route.js";
import { SPAN_LABELS } from "./timeline-model.js";
import { emptyState, time } from "../ui/widgets.js";

const MAX_SPANS = 100;
const CAVEATS = {
  unknown:
    "A process records nothing when it dies. It may have worked for any part of the time after its last event.",
  unrecorded: "The journal does not say whether the process was alive until the run was cancelled.",
};

/**
 * @param {Tree} tree
 * @returns {Panel}
 */
export function timelinePanel(tree) {
  const { timeline } = tree;
  const overview = h("div");
  const setOverview = slot(overview);
  const list = pager({
    className: "moments",
    create: (/** @type {TimelineItem} */ item) => ({ element: itemRow(item, tree) }),
    size: 200,
    startAt: "last",
  });
  return {
    element: h("div", { class: "timeline" }, overview, list.element),
    update() {
      const death = tree.status === "interrupted" ? timeline.death() : undefined;
      const items = death ? [...timeline.items, death] : timeline.items;
      const spans = timeline.spansUntilNow(tree.status);
      setOverview([items.length, spans.at(-1)?.to], () =>
        items.length > 0
          ? [spans.length > 0 && strip(spans)]
          : [
              emptyState(
                "Nothing has happened yet",
                "Each start, stop and resume will be listed here.",
              ),
            ],
      );
      list.update(items);
    },
  };
}

/** @param {Required<Span>[]} spans */
function strip(spans) {
  const bars = spans.slice(-MAX_SPANS).map(({ state, from, to }) => {
    const title = `${SPAN_LABELS[state]} for ${duration(to - from)}, from ${date(from)}`;
    const bar = h("span", { "data-state": state, title });
    bar.style.flexGrow = String(Math.max(1, to - from));
    return bar;
  });
  const totals = Object.entries(SPAN_LABELS).map(([state, label]) => {
    const own = spans.filter((span) => span.state === state);
    const ms = own.reduce((sum, { from, to }) => sum + to - from, 0);
    return own.length > 0 && h("li", { "data-state": state }, `${label} ${duration(ms)}`);
  });
  return h(
    "div",
    { class: "overview" },
    h("div", { class: "strip", "aria-hidden": "true" }, ...bars),
    h("ul", { class: "legend" }, ...totals),
    ...Object.entries(CAVEATS).map(
      ([state, text]) => spans.some((it) => it.state === state) && h("p", { class: "facts" }, text),
    ),
  );
}

/**
 * @param {TimelineItem} item
 * @param {Tree} tree
 */
function itemRow({ at, tone, title, detail, agentId }, { journal }) {
  const member = journal.members.get(agentId ?? "");
  return h(
    "li",
    { "data-tone": tone },
    time(at),
    h(
      "div",
      {},
      h("strong", {}, title),
      member && " · ",
      member &&
        h("a", { href: treeLink({ rootId: journal.root.id, agentId }) }, h("bdi", {}, member.name)),
      detail && h("p", {}, gistOf(detail)),
    ),
  );
}
