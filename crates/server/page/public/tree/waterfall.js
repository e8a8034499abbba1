// The tab that draws a run's requests, calls and subagents along a time axis.

/** @import { Row } from "../ui/dom.js" */
/** @import { Span } from "./timeline-model.js" */
/** @import { Panel, Tree } from "../views/tree-view.js" */
/** @import { Bar, Run } from "./waterfall-model.js" */
import { h, setAttribute, setText, slot } from "../ui/dom.js";
import { counted, duration, excerpt, joined } from "../ui/format.js";
import { treeLink } from "../route.js";
import { timeScale } from "./time-scale.js";
import { SPAN_LABELS } from "./timeline-model.js";
import { virtualList } from "../ui/virtual-list.js";
import { barsOf } from "./waterfall-model.js";
import { emptyState } from "../ui/widgets.js";

const TICKS = [0, 0.25, 0.5, 0.75, 1];
const KINDS = { request: "Request", call: "Call", subagent: "Subagent", wait: "Not started" };
/** The number of pauses that are shaded. Each one has a row as well. */
const MAX_BANDS = 100;

/**
 * @param {Tree} tree
 * @returns {Panel}
 */
export function waterfallPanel(tree) {
  const { roots } = tree.work.waterfall;
  /** @type {Run | undefined} */
  let chosen;
  let scale = timeScale({ from: 0, to: 0 }, []);
  /** The time at which the bars that have not ended are cut off. */
  let openUntil = 0;
  /** @type {{ key: string, bars: Bar[] }} */
  let listed = { key: "", bars: [] };

  const picker = h("select", { "aria-label": "Run" });
  picker.addEventListener("change", () => {
    chosen = roots[picker.selectedIndex];
    rows.scrollTop = 0;
    update();
  });
  const zoom = h("input", { type: "checkbox", onchange: update });
  const [facts, legend] = [h("p", { class: "facts" }), h("ul", { class: "legend" })];
  const ticks = TICKS.map(() => h("small"));
  const bands = h("div");
  const rows = h("ol", { class: "steps", "aria-label": "Steps", tabindex: 0 });
  const [setLegend, list] = [slot(legend), virtualList(rows, row)];
  rows.addEventListener("scroll", () => zoom.checked && update(), { passive: true });
  const content = h(
    "div",
    { class: "waterfall" },
    h("div", { class: "toolbar" }, picker, h("label", {}, zoom, "Zoom to the rows in view"), facts),
    legend,
    h("div", { class: "axis", "aria-hidden": "true" }, h("div", {}, ...ticks)),
    h("div", { class: "plot" }, h("div", { class: "bands", "aria-hidden": "true" }, bands), rows),
  );
  const nothing = emptyState("No run has started", "Its requests and calls will be drawn here.");

  function update() {
    const run = chosen ?? roots.at(-1);
    [content.hidden, nothing.hidden] = [!run, Boolean(run)];
    if (!run) return;
    for (const [index, { whole }] of [...roots.entries()].slice(picker.length)) {
      picker.append(h("option", {}, `Run ${index + 1}: ${excerpt(whole.detail, 60)}`));
    }
    if (picker.selectedIndex !== roots.indexOf(run)) picker.selectedIndex = roots.indexOf(run);

    const { from, to = Date.now() } = run.whole;
    const spans = tree.timeline
      .spansUntilNow(tree.status)
      .filter((it) => it.from >= from && it.from < to);
    const pauses = spans.filter(({ state }) => state === "stopped" || state === "unknown");
    const last = run.whole.to === undefined ? spans.at(-1) : undefined;
    openUntil = last?.state === "unknown" ? last.from : to;

    const key = [roots.indexOf(run), tree.work.seq, tree.status].join();
    if (listed.key !== key) {
      listed = { key, bars: withOwners(barsOf(run, tree.status === "running"), spans, tree) };
      list.update(listed.bars);
    }
    const period = (zoom.checked && periodOf(list.inView(), openUntil)) || { from, to };
    const shaded = pauses
      .filter((it) => it.to > period.from && it.from < period.to)
      .map((it) => ({
        ...it,
        from: Math.max(it.from, period.from),
        to: Math.min(it.to, period.to),
      }));
    scale = timeScale(period, shaded);

    const count = (/** @type {Bar["kind"]} */ kind) =>
      counted(listed.bars.filter((bar) => bar.kind === kind).length, kind);
    const note = scale.isShortened && "long pauses are drawn shorter";
    setText(
      facts,
      joined(duration(to - from), count("request"), count("call"), count("subagent"), note),
    );
    const states = [...new Set(pauses.map(({ state }) => state))];
    setLegend([states.join()], () => [
      ...Object.entries(KINDS).map(([kind, label]) => h("li", { "data-kind": kind }, label)),
      ...states.map((state) => h("li", { "data-state": state }, SPAN_LABELS[state])),
    ]);
    ticks.forEach((tick, index) => {
      setText(tick, duration(scale.timeAt(TICKS[index] ?? 0) - from));
    });
    bands.replaceChildren(
      ...shaded
        .slice(-MAX_BANDS)
        .map((it) => stretch(h("span", { "data-state": it.state }), it.from, it.to)),
    );
    list.update(listed.bars);
  }

  /**
   * @param {HTMLElement} element
   * @param {number} from
   * @param {number} to
   */
  function stretch(element, from, to) {
    element.style.left = `${100 * scale.place(from)}%`;
    element.style.width = `${100 * Math.max(0, scale.place(to) - scale.place(from))}%`;
    return element;
  }

  /**
   * @param {Bar} bar
   * @returns {Row<Bar>}
   */
  function row(bar) {
    const [label, detail] = [h("bdi"), h("bdi", { class: "muted" })];
    const link = h("a", { class: "name" }, label, " ", detail);
    const [wait, work, took] = [h("span", { "data-kind": "wait" }), h("span"), h("small")];
    const element = h("li", {}, link, h("div", { class: "track" }, wait, work), took);
    element.style.setProperty("--indent", String(Math.min(bar.depth, 6)));
    return {
      element,
      update() {
        const { from, to = openUntil, kind, problem, call } = bar;
        const startedAt = call ? (call.startedAt ?? bar.startedAt) : from;
        const workFrom = Math.min(startedAt ?? to, to);
        const tab = kind === "owner" ? "timeline" : "transcript";
        const target = kind === "call" ? { call: call?.block.id } : { seq: bar.seq };
        setAttribute(
          link,
          "href",
          treeLink({ rootId: tree.journal.root.id, tab, agentId: bar.agentId, target }),
        );
        setText(label, bar.label);
        setText(detail, excerpt(bar.detail));
        setText(took, describeLength(bar, to - workFrom));
        const waited = workFrom > from && `started after ${duration(workFrom - from)}`;
        setAttribute(element, "title", joined(bar.label, excerpt(bar.detail), waited));
        setAttribute(element, "data-problem", Boolean(problem));
        setAttribute(work, "data-kind", kind);
        [wait.hidden, work.hidden] = [
          workFrom <= from,
          startedAt === undefined && bar.to === undefined,
        ];
        stretch(wait, from, workFrom);
        stretch(work, workFrom, to);
      },
    };
  }

  /**
   * @param {Bar} bar
   * @param {number} ms
   */
  function describeLength({ kind, problem, call, to }, ms) {
    if (kind === "owner") return "";
    if (problem) return problem;
    if (to !== undefined) return duration(ms);
    return call && call.startedAt === undefined ? "waiting" : "unfinished";
  }

  return { element: h("div", { class: "fills" }, nothing, content), update };
}

/**
 * Returns the period that some bars cover, if there are any.
 * @param {Bar[]} bars
 * @param {number} openUntil The end of the bars that have none.
 */
function periodOf(bars, openUntil) {
  if (bars.length === 0) return undefined;
  return {
    from: Math.min(...bars.map(({ from }) => from)),
    to: Math.max(...bars.map(({ to }) => to ?? openUntil)),
  };
}

/**
 * Adds a row for each death, stop and resume, before the first step that began after it.
 * @param {Bar[]} steps
 * @param {Required<Span>[]} spans
 * @param {Tree} tree
 */
function withOwners(steps, spans, tree) {
  const titles = { working: "Resumed", stopped: "Stopped", unknown: "Died", unrecorded: "" };
  const changes = spans
    .filter(({ state }) => titles[state])
    .filter(({ state }, index, all) => state !== (all[index - 1]?.state ?? "working"));
  /** @type {Bar[]} */
  const marks = changes.map(({ state, from, owner }) => ({
    kind: "owner",
    label: titles[state],
    detail: owner,
    problem: state === "unknown" ? "died" : undefined,
    ...{ agentId: tree.journal.root.id, depth: 0, from, to: from },
  }));
  /** @type {Bar[]} */
  const bars = [];
  for (const step of steps) {
    const isBefore = (/** @type {Bar} */ mark) =>
      mark.from < step.from + (mark.label === "Resumed" ? 1 : 0);
    while (marks[0] && isBefore(marks[0])) bars.push(...marks.splice(0, 1));
    bars.push(step);
  }
  return bars.concat(marks);
}
