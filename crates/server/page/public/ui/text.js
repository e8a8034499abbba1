// Displays untrusted text from models and tools.

/** @import { Input } from "../../wire.js" */
import { h, showDirection } from "./dom.js";
import { counted } from "./format.js";

/**
 * Matches characters that are invisible, reorder nearby text or look like a space. Tab, newline and
 * the ordinary space are excluded.
 */
const INVISIBLE =
  /((?:(?![\t\n ])[\p{Cc}\p{Cf}\p{Cs}\p{Z}\p{Default_Ignorable_Code_Point}\u2800])+)/u;

const FIRST_CHARS = 20_000;
const MORE_CHARS = 1_000_000;

/**
 * Renders all of `text`. Each character that could hide or disguise content is shown as its code
 * point.
 * @param {string} text
 */
export function showInvisible(text) {
  const fragment = new DocumentFragment();
  text.split(INVISIBLE).forEach((part, index) => {
    const isInvisible = index % 2 === 1;
    fragment.append(isInvisible ? h("mark", {}, Array.from(part, codeOf).join(" ")) : part);
  });
  return fragment;
}

/** @param {string} character */
function codeOf(character) {
  return `U+${character.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0")}`;
}

/**
 * Appends the start of a text to `element`, with a button that shows more. Laying out megabytes of
 * text in one step would freeze the tab.
 * @param {HTMLElement} element
 * @param {string} original
 */
export function withLongText(element, original, firstChars = FIRST_CHARS) {
  const text = showDirection(original);
  const shown = new Text();
  const more = h("button", { class: "more", onclick: () => grow(MORE_CHARS) });
  /** @param {number} chars */
  function grow(chars) {
    shown.appendData(text.slice(shown.length, shown.length + chars));
    more.textContent = `Show more (${counted(text.length - shown.length, "character")} left)`;
    if (shown.length === text.length) more.remove();
  }
  element.append(shown, more);
  grow(firstChars);
  return element;
}

/**
 * Renders a call's arguments in full. Strings are shown as text, and other values as JSON.
 * @param {Input} input
 */
export function argumentList(input) {
  const list = h("dl", { class: "arguments" });
  for (const [name, value] of Object.entries(input)) {
    const isText = typeof value === "string" && value !== "";
    const text = isText ? value : JSON.stringify(value, null, 2);
    list.append(
      h("dt", {}, showInvisible(name)),
      h("dd", { class: !isText && "json" }, showInvisible(text)),
    );
  }
  return list.hasChildNodes() ? list : h("p", { class: "muted" }, "No arguments");
}
