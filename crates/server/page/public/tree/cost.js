// The tab that shows a tree's cost and tokens, over time and by kind of agent.

/** @import { Event, Usage } from "../../wire.js" */
/** @import { Share } from "../ui/chart.js" */
/** @import { Panel, Tree } from "../views/tree-view.js" */
import { overTime, shareTable } from "../ui/chart.js";
import { h, slot } from "../ui/dom.js";
import { clock } from "../ui/format.js";
import { Tally } from "../transcript/journal.js";
import { emptyState } from "../ui/widgets.js";

/** @typedef {Event & { usage: Usage }} Step */

const MAX_BARS = 60;
const DAY_SECONDS = 24 * 3600;
/** @type {[string, number][]} The lengths that a bar can have, in seconds. */
const UNITS = [
  ["second", 1],
  ["5 seconds", 5],
  ["15 seconds", 15],
  ["minute", 60],
  ["5 minutes", 300],
  ["15 minutes", 900],
  ["hour", 3600],
  ["6 hours", 6 * 3600],
  ["day", DAY_SECONDS],
  ["week", 7 * DAY_SECONDS],
];

/**
 * @param {Tree} tree
 * @returns {Panel}
 */
export function costPanel({ journal, work: { steps } }) {
  const nothing = emptyState("Nothing is spent yet", "No model has replied.");
  const [charts, kinds] = [overTime(), h("div")];
  const setKinds = slot(kinds);
  /** @param {Step} step */
  const kindOf = ({ agentId }) =>
    agentId === journal.root.id ? "The root agent" : (journal.members.get(agentId)?.name ?? "");
  return {
    element: h("div", { class: "usage" }, nothing, charts.element, kinds),
    update() {
      nothing.hidden = steps.length > 0;
      charts.element.hidden = steps.length === 0;
      if (steps.length === 0) return;
      setKinds([steps.length], () => {
        const { unit, periods } = byTime(steps);
        charts.update(journal.tally, periods, unit);
        return [shareTable("Agent", by(steps, kindOf))];
      });
    },
  };
}

/** @param {Step[]} steps */
function byTime(steps) {
  // The clocks of two owners can disagree, so the steps may be out of order.
  const start = steps.reduce((least, { at }) => Math.min(least, at), Infinity);
  const seconds = steps.reduce((most, { at }) => Math.max(most, at - start), 0) / 1000;
  const days = Math.ceil(seconds / DAY_SECONDS / (MAX_BARS - 1));
  const [unit, length] = UNITS.find(([, it]) => seconds < it * MAX_BARS) ?? [
    `${days} days`,
    days * DAY_SECONDS,
  ];
  const periods = Array.from({ length: Math.floor(seconds / length) + 1 }, (_, index) => ({
    label: clock(start + index * length * 1000),
    spent: new Tally(),
  }));
  for (const { at, usage } of steps) {
    periods[Math.floor((at - start) / 1000 / length)]?.spent.addStep(usage);
  }
  return { unit, periods };
}

/**
 * Adds up the steps that have the same label. The most expensive come first.
 * @param {Step[]} steps
 * @param {(step: Step) => string} labelOf
 * @returns {Share[]}
 */
function by(steps, labelOf) {
  /** @type {Map<string, Tally>} */
  const tallies = new Map();
  for (const step of steps) {
    const tally = tallies.get(labelOf(step)) ?? new Tally();
    tally.addStep(step.usage);
    tallies.set(labelOf(step), tally);
  }
  return [...tallies]
    .sort(([, a], [, b]) => b.knownCostUsd - a.knownCostUsd || b.tokens - a.tokens)
    .map(([label, spent]) => ({ label, spent }));
}
