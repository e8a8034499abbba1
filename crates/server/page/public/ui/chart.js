// Charts and tables of cost and tokens.

import { h, setText } from "./dom.js";
import { compact, cost, counted, dollars, whole } from "./format.js";

/**
 * @typedef {object} Spent
 * @property {number} steps
 * @property {number} unpricedSteps
 * @property {number} knownCostUsd
 * @property {number} inputTokens All of the input, including what was read from a cache.
 * @property {number} cachedTokens
 * @property {number} outputTokens
 */
/** @typedef {{ label: string, spent: Spent }} Share */
/** @typedef {Record<string, (spent: Spent) => number>} Series */

/** @type {Series} */
const COST = { Cost: (it) => it.knownCostUsd };
/** @type {Series} */
const TOKENS = {
  "Cached input": (it) => it.cachedTokens,
  "Other input": (it) => it.inputTokens - it.cachedTokens,
  Output: (it) => it.outputTokens,
};

/** Shows the totals, and charts of cost and tokens over consecutive periods. */
export function overTime() {
  const [totals, unknown] = [h("dl", { class: "totals" }), h("p", { class: "facts" })];
  const [charts, table] = [h("div", { class: "charts" }), h("div")];
  const numbers = h("details", { class: "numbers" }, h("summary", {}, "Show as a table"), table);
  return {
    element: h("div", {}, totals, unknown, charts, numbers),
    /**
     * @param {Spent} total
     * @param {Share[]} periods
     * @param {string} unit The length of a period, such as "day".
     */
    update(total, periods, unit) {
      const figures = Object.entries({
        Cost: cost(total) || "Unknown",
        Tokens: compact(total.inputTokens + total.outputTokens),
        Steps: whole(total.steps),
      });
      totals.replaceChildren(
        ...figures.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))),
      );
      unknown.hidden = total.unpricedSteps === 0;
      setText(unknown, `The cost of ${counted(total.unpricedSteps, "step")} is unknown.`);
      charts.replaceChildren(barChart(`Tokens per ${unit}`, periods, TOKENS, compact));
      if (total.knownCostUsd > 0)
        charts.prepend(barChart(`Cost per ${unit}`, periods, COST, dollars));
      table.replaceChildren(
        shareTable(
          "Time",
          periods.filter(({ spent }) => spent.steps > 0),
        ),
      );
    },
  };
}

/**
 * @param {string} title
 * @param {Share[]} periods
 * @param {Series} series The parts of each bar, from the bottom up.
 * @param {(value: number) => string} format
 */
function barChart(title, periods, series, format) {
  const parts = Object.entries(series);
  const sumOf = (/** @type {Spent} */ spent) => parts.reduce((sum, [, of]) => sum + of(spent), 0);
  const peak = Math.max(0, ...periods.map(({ spent }) => sumOf(spent)));
  const bars = periods.map(({ label, spent }) => {
    const pieces = parts.map(([name, of]) => {
      const piece = h("span", { "data-series": name });
      piece.style.height = `${(100 * of(spent)) / (peak || 1)}%`;
      return piece;
    });
    return h("div", { title: `${label}: ${format(sumOf(spent))}` }, ...pieces);
  });
  const ends = [...new Set([periods[0]?.label, periods.at(-1)?.label])];
  const summary = `${title} from ${ends.join(" to ")}. The highest is ${format(peak)}.`;
  const names = parts.map(([name]) => h("li", { "data-series": name }, name));
  return h(
    "figure",
    { class: "chart" },
    h("figcaption", {}, h("strong", {}, title)),
    h(
      "div",
      { role: "img", "aria-label": summary },
      h("small", {}, format(peak)),
      h("div", { class: "bars" }, ...bars),
      h("div", { class: "ends" }, ...ends.map((label) => h("small", {}, label))),
    ),
    names.length > 1 && h("ul", { class: "legend" }, ...names),
  );
}

/**
 * @param {string} heading What the rows are.
 * @param {Share[]} shares
 */
export function shareTable(heading, shares) {
  const columns = [heading, "Steps", "Tokens", "Cost"].map((it) => h("th", { scope: "col" }, it));
  const rows = shares.map(({ label, spent }) => {
    const cells = [
      whole(spent.steps),
      whole(spent.inputTokens + spent.outputTokens),
      cost(spent) || "unknown",
    ];
    return h(
      "tr",
      {},
      h("th", { scope: "row" }, h("bdi", {}, label)),
      ...cells.map((it) => h("td", {}, it)),
    );
  });
  return h(
    "table",
    { class: "shares" },
    h("thead", {}, h("tr", {}, ...columns)),
    h("tbody", {}, ...rows),
  );
}
