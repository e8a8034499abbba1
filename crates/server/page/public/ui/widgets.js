// Small components that several views share.

/** @import { Child } from "./dom.js" */
import { h, setAttribute, setText } from "./dom.js";
import { clock, date } from "./format.js";

/** @typedef {"plain" | "busy" | "good" | "warn" | "bad"} Tone */

/** @type {Record<string, Tone>} */
const TONES = {
  running: "busy",
  finished: "good",
  done: "good",
  waiting: "warn",
  suspended: "warn",
  interrupted: "warn",
  failed: "bad",
  error: "bad",
  invalid: "bad",
  denied: "bad",
};

/**
 * Creates a badge for the status of an agent or a call.
 * @param {string} status
 */
export function badge(status) {
  return h("span", { class: "badge", "data-tone": TONES[status] ?? "plain" }, status);
}

/** @param {number} at */
export function time(at) {
  return h("time", { title: date(at) }, clock(at));
}

/**
 * Creates the placeholder for a view that has nothing to show.
 * @param {string} title
 * @param {Child[]} hint
 */
export function emptyState(title, ...hint) {
  return h("div", { class: "blank" }, h("strong", {}, title), h("p", {}, ...hint));
}

/**
 * Creates the whole view for a link that leads nowhere.
 * @param {string} title
 * @param {Child[]} hint
 */
export function notFound(title, ...hint) {
  return h("div", { class: "blank" }, h("h1", { tabindex: -1 }, title), h("p", {}, ...hint));
}

/** Creates an element for an error message. It takes no space while it is empty. */
export function errorLine() {
  const element = h("p", { class: "problem", role: "alert" });
  return {
    element,
    /** @param {unknown} error */
    show: (error) => setText(element, error instanceof Error ? error.message : String(error)),
    clear: () => setText(element, ""),
  };
}

/**
 * Runs a control's action unless it is already running, and shows the error if it fails.
 *
 * The control is marked as busy instead of disabled, because disabling it would remove its keyboard
 * focus.
 * @param {HTMLElement} control
 * @param {ReturnType<typeof errorLine>} problem
 * @param {() => Promise<unknown>} action
 */
export async function act(control, problem, action) {
  if (control.hasAttribute("aria-busy")) return;
  setAttribute(control, "aria-busy", "true");
  problem.clear();
  await action().catch(problem.show);
  setAttribute(control, "aria-busy", null);
}
