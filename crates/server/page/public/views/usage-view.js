// The view that shows the whole project's cost and tokens by day, model and person.

/** @import { Wire } from "../../wire.js" */
/** @import { Share, Spent } from "../ui/chart.js" */
/** @import { View } from "../main.js" */
import * as api from "../client/api.js";
import { overTime, shareTable } from "../ui/chart.js";
import { h } from "../ui/dom.js";
import { emptyState, errorLine } from "../ui/widgets.js";

const PERIODS_IN_DAYS = [7, 30, 90];

/** @returns {View} */
export function usageView() {
  const problem = errorLine();
  const content = h("div", { class: "usage" }, h("p", { class: "muted" }, "Loading…"));
  const choices = PERIODS_IN_DAYS.map((days) => {
    const props = { type: "radio", name: "days", checked: days === 30, onclick: () => load(days) };
    return h("label", {}, h("input", props), `${days} days`);
  });
  const charts = overTime();
  let requests = 0;

  /**
   * A report reads the journals of the whole period, so it is not refreshed automatically.
   * @param {number} count The number of days, including today.
   */
  async function load(count) {
    const request = ++requests;
    const now = new Date();
    const days = Array.from(
      { length: count },
      (_, index) => new Date(now.getFullYear(), now.getMonth(), now.getDate() + index + 1 - count),
    );
    const report = (/** @type {string} */ by) => api.usage(Number(days[0]), by);
    try {
      const [byDay, byModel, byPerson] = await Promise.all([
        report("day"),
        report("model"),
        report("person"),
      ]);
      if (request !== requests) return;
      problem.clear();
      charts.update(
        spentOf(byDay.total),
        days.map((day) => shareOn(day, byDay.rows)),
        "day",
      );
      const parts =
        byDay.total.steps === 0
          ? [emptyState("Nothing was spent", `No model has replied in the last ${count} days.`)]
          : [
              charts.element,
              shareTable("Model", byModel.rows.map(shareOf)),
              shareTable("Started by", byPerson.rows.map(shareOf)),
            ];
      content.replaceChildren(...parts);
    } catch (error) {
      if (request === requests) problem.show(error);
    }
  }

  load(30);
  document.title = "Usage · abide";
  const group = h(
    "div",
    { class: "choices", role: "radiogroup", "aria-label": "Period" },
    ...choices,
  );
  const heading = h("div", { class: "toolbar" }, h("h1", { tabindex: -1 }, "Usage"), group);
  return { element: h("div", { class: "sheet" }, heading, problem.element, content) };
}

/**
 * @param {Date} day
 * @param {Wire["UsageRow"][]} rows
 * @returns {Share}
 */
function shareOn(day, rows) {
  const parts = [day.getFullYear(), day.getMonth() + 1, day.getDate()];
  const key = parts.map((part) => String(part).padStart(2, "0")).join("-");
  const label = day.toLocaleDateString(undefined, { month: "short", day: "numeric" });
  return { label, spent: spentOf(rows.find((row) => row.key === key)) };
}

/** @type {(row: Wire["UsageRow"]) => Share} */
const shareOf = (row) => ({ label: row.key ?? "Not recorded", spent: spentOf(row) });

/**
 * @param {Partial<Wire["UsageRow"]>} row
 * @returns {Spent}
 */
function spentOf({ steps = 0, unpricedSteps = 0, knownCostUsd = 0, usage } = {}) {
  const { totalTokens = 0, outputTokens = 0, cacheReadTokens: cachedTokens = 0 } = usage ?? {};
  const inputTokens = totalTokens - outputTokens;
  return { steps, unpricedSteps, knownCostUsd, inputTokens, cachedTokens, outputTokens };
}
