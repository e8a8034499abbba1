// Shortens errors and notices, so that a long one does not fill the screen.

import { fold, h } from "./dom.js";
import { excerpt } from "./format.js";
import { coloured } from "./code.js";

const MAX_CHARS = 240;
const WEB_PAGE = /<(?:!doctype html|html|head|body)\b/i;

/**
 * Returns a text's start as one line. A web page in it is replaced by the page's title.
 * @param {string} text
 */
export function gistOf(text) {
  const start = text.search(WEB_PAGE);
  if (start < 0) return excerpt(text, MAX_CHARS);
  const title = /<(?:title|h1)>([^<]+)/i.exec(text)?.[1]?.trim();
  return excerpt(`${text.slice(0, start)}${title ?? "a web page"}`, MAX_CHARS);
}

/**
 * Shows a short text in full, and a long one as a line that unfolds.
 * @param {string} text
 */
export function briefly(text) {
  const isShort = text.length <= MAX_CHARS && text.split("\n").length <= 4 && !WEB_PAGE.test(text);
  if (isShort) return h("div", { class: "prose", dir: "auto" }, coloured(text));
  return fold("brief", [h("bdi", {}, coloured(gistOf(text)))], () => [
    h("pre", { class: "output", tabindex: 0 }, coloured(text)),
  ]);
}
