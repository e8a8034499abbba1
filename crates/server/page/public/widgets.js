// Small parts that several views share.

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
 * The status of an agent or of a call.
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
 * What stands in for a view with nothing to show.
 * @param {string} title
 * @param {Child[]} hint
 */
export function blank(title, ...hint) {
  return h("div", { class: "blank" }, h("strong", {}, title), h("p", {}, ...hint));
}

/** A place for an error's message, which takes no room until there is one. */
export function problemLine() {
  const element = h("p", { class: "problem", role: "alert" });
  return {
    element,
    /** @param {unknown} error */
    show: (error) => setText(element, error instanceof Error ? error.message : String(error)),
    clear: () => setText(element, ""),
  };
}

/**
 * Runs what a control does, once at a time, and shows why if it fails.
 *
 * The control is marked busy and not disabled, which would take the keyboard's focus from it.
 * @param {HTMLElement} control
 * @param {ReturnType<typeof problemLine>} problem
 * @param {() => Promise<unknown>} action
 */
export async function act(control, problem, action) {
  if (control.hasAttribute("aria-busy")) return;
  setAttribute(control, "aria-busy", "true");
  problem.clear();
  await action().catch(problem.show);
  setAttribute(control, "aria-busy", null);
}
