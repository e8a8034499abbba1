// Shows the arguments of an `edit` call as a diff.

/** @import { Input } from "../wire.js" */
import { h } from "./dom.js";
import { argumentList, showInvisible } from "./text.js";

/**
 * Returns nothing for any other call. Every line of both texts is shown.
 * @param {string} tool
 * @param {Input} input
 */
export function editPreview(tool, { old_string: before, new_string: after, ...others }) {
  if (tool !== "edit" || typeof before !== "string" || typeof after !== "string") return undefined;
  const [removed, added] = [linesOf(before), linesOf(after)];
  const start = removed.splice(0, sharedLines(removed, added));
  added.splice(0, start.length);
  const end = removed.splice(
    removed.length - sharedLines(removed.toReversed(), added.toReversed()),
  );
  added.length -= end.length;
  const diff = h("div", { class: "edit" });
  for (const [tag, lines] of /** @type {const} */ ([
    ["span", start],
    ["del", removed],
    ["ins", added],
    ["span", end],
  ])) {
    for (const line of lines) diff.append(h(tag, {}, showInvisible(line)));
  }
  return h("div", {}, argumentList(others), diff);
}

/** @param {string} text */
function linesOf(text) {
  return text === "" ? [] : text.split("\n");
}

/**
 * Counts the lines at the start of both lists that are the same.
 * @param {string[]} one
 * @param {string[]} other
 */
function sharedLines(one, other) {
  const first = one.findIndex((line, index) => line !== other[index]);
  return first < 0 ? one.length : first;
}
