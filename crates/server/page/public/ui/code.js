// Renders source code and terminal output in colour.

import { h, showDirection } from "./dom.js";
import { copyButton } from "./download.js";
import { Anser, lowlight } from "../vendor/libraries.js";

const MAX_HIGHLIGHTED_CHARS = 30_000;
const MAX_COLOURED_PARTS = 5000;
/** Indexed by which of red (1), green (2) and blue (4) are bright. */
const HUES = ["grey", "red", "green", "yellow", "blue", "magenta", "cyan"];
const STYLES = ["bold", "dim", "italic", "underline"];
/** Matches the escape sequences that set a title, a link or a character set. */
// eslint-disable-next-line no-control-regex
const OTHER_ESCAPES = /\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b[()][0-9A-B]/g;

/** @typedef {ReturnType<typeof lowlight.highlight>["children"][number]} Highlighted */

/**
 * @param {string} code
 * @param {string} [language]
 */
export function codeBlock(code, language = "") {
  const isKnown = lowlight.registered(language) && code.length <= MAX_HIGHLIGHTED_CHARS;
  const parts = isKnown
    ? lowlight.highlight(language, code).children.map(nodeOf)
    : [coloured(code)];
  const content = h("code");
  for (const part of parts) content.append(part);
  const pre = h("pre", { class: "scrolls", tabindex: 0 }, content);
  // Escape sequences can hide text, which must not end up in the user's shell.
  const copy = copyButton("Copy", () => content.textContent ?? "");
  return h("div", { class: "code" }, pre, copy);
}

/**
 * @param {Highlighted} part
 * @returns {Node | string}
 */
function nodeOf(part) {
  if (part.type !== "element") return showDirection("value" in part ? part.value : "");
  const names = [part.properties.className].flat().join(" ");
  return h("span", { class: names }, ...part.children.map(nodeOf));
}

/**
 * Renders text that may have a terminal's colour codes. Codes that would hide text are ignored.
 * @param {string} text
 */
export function coloured(text) {
  const lines = text.replace(/\r\n?/g, "\n");
  if (!lines.includes("\x1b")) return showDirection(lines);
  const parts = Anser.ansiToJson(lines.replace(OTHER_ESCAPES, ""), { remove_empty: true });
  const fragment = new DocumentFragment();
  for (const { content, fg, bg, decorations } of parts.slice(0, MAX_COLOURED_PARTS)) {
    const styles = decorations.filter((it) => STYLES.includes(it));
    const names = [hueOf(bg) ?? hueOf(fg), hueOf(bg) && "filled", ...styles].filter(Boolean);
    const [node, classes] = [showDirection(content), names.map((it) => `ansi-${it}`).join(" ")];
    fragment.append(classes ? h("span", { class: classes }, node) : node);
  }
  const rest = parts.slice(MAX_COLOURED_PARTS).map(({ content }) => content);
  fragment.append(showDirection(rest.join("")));
  return fragment;
}

/**
 * Returns the nearest of the colours that are readable in both themes. White has none.
 * @param {string | null} rgb Three numbers, such as "187, 0, 0".
 */
function hueOf(rgb) {
  if (!rgb) return undefined;
  const levels = rgb.split(",").map(Number);
  const [low, high] = [Math.min(...levels), Math.max(...levels)];
  if (high - low < 32) return high < 160 ? "grey" : undefined;
  return HUES[levels.reduce((sum, it, n) => sum + (it > (low + high) / 2 ? 2 ** n : 0), 0)];
}
