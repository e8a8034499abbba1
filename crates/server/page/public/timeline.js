// The tab that shows where a tree stopped, died and resumed.

/** @import { Moment, Span } from "./chronicle.js" */
/** @import { Panel, Tree } from "./tree-view.js" */
import { h, slot } from "./dom.js";
import { date, duration } from "./format.js";
import { pager } from "./pager.js";
import { treeLink } from "./route.js";
import { blank, time } from "./widgets.js";

const MAX_SPANS = 100;
const MAX_DETAIL_CHARS = 300;
const LABELS = { working: "Working", stopped: "Stopped", dead: "Dead" };

/**
 * @param {Tree} tree
 * @returns {Panel}
 */
export function timelinePanel(tree) {
  const { chronicle } = tree;
  const overview = h("div");
  const setOverview = slot(overview);
  const list = pager({
    className: "moments",
    create: (/** @type {Moment} */ moment) => ({ element: momentRow(moment, tree) }),
    size: 200,
    startAt: "last",
  });
  return {
    element: h("div", { class: "timeline" }, overview, list.element),
    update() {
      const death = tree.status === "interrupted" ? chronicle.death() : undefined;
      const moments = death ? [...chronicle.moments, death] : chronicle.moments;
      const spans = closed(chronicle.spans, death);
      setOverview([moments.length, spans.at(-1)?.to], () =>
        moments.length > 0
          ? [spans.length > 0 && strip(spans)]
          : [blank("Nothing has happened yet", "Each start, stop and resume will be listed here.")],
      );
      list.update(moments);
    },
  };
}

/**
 * The spans up to the present.
 * @param {Span[]} spans
 * @param {Moment | undefined} death One that no later owner has recorded yet.
 * @returns {Required<Span>[]}
 */
function closed(spans, death) {
  const now = Date.now();
  const all = spans.map((span) => ({ ...span, to: span.to ?? death?.at ?? now }));
  return death ? [...all, { state: "dead", from: death.at, to: now }] : all;
}

/** @param {Required<Span>[]} spans */
function strip(spans) {
  const bars = spans.slice(-MAX_SPANS).map(({ state, from, to }) => {
    const title = `${LABELS[state]} for ${duration(to - from)}, from ${date(from)}`;
    const bar = h("span", { "data-state": state, title });
    bar.style.flexGrow = String(Math.max(1, to - from));
    return bar;
  });
  const totals = Object.entries(LABELS).map(([state, label]) => {
    const own = spans.filter((span) => span.state === state);
    const ms = own.reduce((sum, { from, to }) => sum + to - from, 0);
    return own.length > 0 && h("li", { "data-state": state }, `${label} ${duration(ms)}`);
  });
  return h(
    "div",
    { class: "overview" },
    h("div", { class: "strip", "aria-hidden": "true" }, ...bars),
    h("ul", { class: "legend" }, ...totals),
  );
}

/**
 * @param {Moment} moment
 * @param {Tree} tree
 */
function momentRow({ at, tone, title, detail, agentId }, { journal }) {
  const member = journal.members.get(agentId ?? "");
  const short = detail.length > MAX_DETAIL_CHARS ? `${detail.slice(0, MAX_DETAIL_CHARS)}…` : detail;
  return h(
    "li",
    { "data-tone": tone },
    time(at),
    h(
      "div",
      {},
      h("strong", {}, title),
      member && " · ",
      member && h("a", { href: treeLink({ rootId: journal.root.id, agentId }) }, member.name),
      short && h("p", {}, short),
    ),
  );
}
