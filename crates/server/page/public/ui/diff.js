// Renders the lines of a diff.

/** @import { Line } from "./patch.js" */
import { h } from "./dom.js";
import { parseHunks } from "./patch.js";
import { showInvisible, withLongText } from "./text.js";
import { structuredPatch } from "../vendor/libraries.js";

const MAX_MARKED_CHARS = 20_000;
/** Finding the smallest diff takes quadratic time, so texts that differ more are shown whole. */
const MAX_EDITED_LINES = 1000;

/**
 * Renders all of both texts as one diff, without line numbers.
 * @param {string} before
 * @param {string} after
 */
export function textDiff(before, after) {
  // With a line break after each text, a final line break in only one of them is a changed line.
  const options = { context: Infinity, maxEditLength: MAX_EDITED_LINES };
  const [old, next] = [before, after].map((text) => (text === "" ? "" : `${text}\n`));
  const hunk = structuredPatch("", "", old ?? "", next ?? "", "", "", options)?.hunks[0];
  const signed = (/** @type {string} */ sign, /** @type {string} */ text) =>
    text === "" ? [] : text.split("\n").map((line) => sign + line);
  const whole = () =>
    before === after ? signed(" ", before) : [...signed("-", before), ...signed("+", after)];
  const list = h("ol", { class: "patch unnumbered" });
  for (const { kind, text } of parseHunks(hunk?.lines ?? whole())) {
    list.append(h("li", { class: kind }, h(tagOf(kind), {}, showInvisible(text))));
  }
  return list;
}

/**
 * Renders one line of a patch as a list item.
 * @param {Line} line
 */
export function lineItem({ kind, text, before, after }) {
  const tag = tagOf(kind);
  const content =
    text.length > MAX_MARKED_CHARS ? withLongText(h(tag), text) : h(tag, {}, showInvisible(text));
  const props = { class: kind, "data-before": before ?? null, "data-after": after ?? null };
  return h("li", props, content);
}

/** @param {Line["kind"]} kind */
function tagOf(kind) {
  return kind === "added" ? "ins" : kind === "removed" ? "del" : "span";
}
