// Explains why a run has stopped at a limit, and lets an editor raise that limit.

/** @import { Wire } from "../../wire.js" */
/** @import { OpenRun } from "./run-state.js" */
import * as api from "../client/api.js";
import { h } from "../ui/dom.js";
import { whole } from "../ui/format.js";
import { act, errorLine } from "../ui/widgets.js";

const NANOS_PER_DOLLAR = 1e9;

/**
 * @param {OpenRun} run
 * @param {HTMLElement} resume A plain resume can remove the limit, so this button is shown only if
 *   there is no new limit to enter.
 * @param {() => void} onRaised
 */
export function limitNotice(run, resume, onRaised) {
  const problem = errorLine();
  const isRepeat = run.idleStops > 1;
  const what = isRepeat ? "Resumed, but stopped again at once" : "Suspended";
  const element = h(
    "div",
    { class: "notice limit", "data-tone": "warn" },
    h("p", { role: isRepeat && "alert" }, `${what}: ${run.suspension?.reason}`),
  );

  /** @param {ReturnType<typeof limitsOf>} reached */
  function offer(reached) {
    const blocking = reached.find(({ cap, used }) => cap !== null && cap <= used);
    if (blocking) {
      const { cap, unit, flag } = blocking;
      const text = `This server allows a run no more than ${whole(cap ?? 0)} ${unit}, so it cannot continue this one until it is restarted with a higher `;
      return element.append(h("p", {}, text, h("code", {}, flag), "."), resume);
    }
    const fields = reached.map(limitField);
    if (fields.length === 0) {
      const text = "Resume replaces this limit with the server's own, which may be none.";
      return element.append(h("p", { class: "for-editors" }, text), resume);
    }
    const button = h("button", { class: "primary" }, "Raise and resume");
    /** @param {Event} event */
    function onsubmit(event) {
      event.preventDefault();
      const limits = Object.fromEntries(fields.map(({ input }) => [input.name, +input.value]));
      act(button, problem, () => api.raiseLimits(run.id, limits).then(onRaised));
    }
    const labels = fields.map(({ label }) => label);
    element.append(h("form", { class: "for-editors", onsubmit }, ...labels, button));
  }

  async function load() {
    const [used, { limits: caps }] = await Promise.all([api.run(run.id), api.info()]);
    offer(limitsOf(run, used, caps).filter((it) => it.limit !== undefined && it.used >= it.limit));
  }

  if (!run.needsProgram) load().catch(problem.show);
  return h("div", {}, element, problem.element);
}

/**
 * @param {OpenRun} run
 * @param {Wire["Run"]} used
 * @param {Wire["Caps"]} caps
 */
function limitsOf({ limits: { maxSteps, maxTokens, maxCostNanoUsd } }, used, caps) {
  const maxCostUsd = maxCostNanoUsd && maxCostNanoUsd / NANOS_PER_DOLLAR;
  return [
    { name: "maxSteps", unit: "steps", flag: "--max-steps", limit: maxSteps, used: used.steps },
    {
      ...{ name: "maxTokens", unit: "tokens", flag: "--max-tokens", limit: maxTokens },
      used: used.usage.totalTokens,
    },
    {
      ...{ name: "maxCostUsd", unit: "US dollars", flag: "--max-cost", limit: maxCostUsd },
      used: used.costUsd ?? 0,
    },
  ].map((it) => ({ ...it, cap: caps[/** @type {keyof Wire["Caps"]} */ (it.name)] ?? null }));
}

/** @param {ReturnType<typeof limitsOf>[number]} limit */
function limitField({ name, unit, used, cap }) {
  const isMoney = name === "maxCostUsd";
  const suggested = isMoney ? Math.ceil(used * 200) / 100 : Math.max(1, used * 2);
  const input = h("input", {
    ...{ type: "number", name, required: true, step: isMoney ? "any" : 1 },
    ...{ min: isMoney ? used : used + 1, max: cap, value: Math.min(suggested, cap ?? Infinity) },
  });
  const most = cap === null ? "" : ` (at most ${whole(cap)})`;
  return { input, label: h("label", {}, `New limit in ${unit}${most}`, input) };
}
