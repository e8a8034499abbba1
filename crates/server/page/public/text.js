// Showing text that a model or a tool wrote.

/** @import { Input } from "../wire.js" */
import { h } from "./dom.js";
import { counted } from "./format.js";

/** What draws nothing, reorders its neighbours or passes for a space, apart from tab and newline. */
const UNSEEN = /((?:(?![\t\n ])[\p{Cc}\p{Cf}\p{Cs}\p{Z}\p{Default_Ignorable_Code_Point}\u2800])+)/u;

const FIRST_CHARS = 20_000;
const MORE_CHARS = 1_000_000;

/**
 * All of `text`, with each character that could hide or disguise something shown as its code.
 * @param {string} text
 */
export function revealed(text) {
  const fragment = new DocumentFragment();
  text.split(UNSEEN).forEach((part, index) => {
    const isUnseen = index % 2 === 1;
    fragment.append(isUnseen ? h("mark", {}, Array.from(part, codeOf).join(" ")) : part);
  });
  return fragment;
}

/** @param {string} character */
function codeOf(character) {
  return `U+${character.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0")}`;
}

/**
 * Appends the start of `text` to `element`, with a button for more. Laying out megabytes at once
 * would freeze the tab.
 * @param {HTMLElement} element
 * @param {string} text
 */
export function withLongText(element, text, firstChars = FIRST_CHARS) {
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
 * A call's arguments, whole. A string is shown as it is, and any other value as JSON.
 * @param {Input} input
 */
export function argumentList(input) {
  const list = h("dl", { class: "arguments" });
  for (const [name, value] of Object.entries(input)) {
    const isText = typeof value === "string" && value !== "";
    const text = isText ? value : JSON.stringify(value, null, 2);
    list.append(h("dt", {}, revealed(name)), h("dd", { class: !isText && "json" }, revealed(text)));
  }
  return list.hasChildNodes() ? list : h("p", { class: "muted" }, "No arguments");
}
