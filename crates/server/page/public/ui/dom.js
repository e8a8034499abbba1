// Helpers that build and update elements. Strings always become text nodes, never markup.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | null | ((event: never) => unknown)>} Props */

/**
 * Creates an element. Functions in `props`, such as `onclick`, are added as event listeners. Other
 * values are set as attributes.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Props} props
 * @param {Child[]} children
 */
export function h(tag, props = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(props)) {
    if (typeof value === "function") {
      element.addEventListener(name.slice("on".length), /** @type {EventListener} */ (value));
    } else {
      setAttribute(element, name, value);
    }
  }
  element.append(...present(children));
  return element;
}

/** @param {Child[]} children */
function present(children) {
  const all = /** @type {(Node | string)[]} */ (children.filter(Boolean));
  return all.map((child) => (typeof child === "string" ? showDirection(child) : child));
}

/**
 * Replaces each character that would reorder the text after it with its code point.
 * @param {string} text
 */
export function showDirection(text) {
  const codeOf = (/** @type {string} */ it) => `[U+${it.charCodeAt(0).toString(16).toUpperCase()}]`;
  return text.replace(/[\u202a-\u202e\u2066-\u2069]/g, codeOf);
}

/**
 * Sets an attribute, or removes it for `false` and `null`.
 * @param {Element} element
 * @param {string} name
 * @param {string | number | boolean | null} value
 */
export function setAttribute(element, name, value) {
  const text = value === true ? "" : showDirection(String(value));
  if (value === false || value === null) element.removeAttribute(name);
  else if (element.getAttribute(name) !== text) element.setAttribute(name, text);
}

/**
 * Sets a node's text only if it has changed. This preserves the user's selection, and stops screen
 * readers from repeating the text.
 * @param {Node} node
 * @param {string} text
 */
export function setText(node, text) {
  const shown = showDirection(text);
  if (node.textContent !== shown) node.textContent = shown;
}

/**
 * Returns the element of index.html that has this id and type.
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 */
export function byId(id, type) {
  const element = document.getElementById(id);
  if (!(element instanceof type)) throw new Error(`index.html has no ${type.name} #${id}`);
  return element;
}

/**
 * Returns a function that rebuilds `element`'s children, but only when their inputs have changed.
 * @param {Element} element
 * @returns {(inputs: unknown[], build: () => Child[]) => void}
 */
export function slot(element) {
  /** @type {unknown[] | undefined} */
  let last;
  return (inputs, build) => {
    if (last?.length === inputs.length && last.every((it, index) => it === inputs[index])) return;
    last = inputs;
    element.replaceChildren(...present(build()));
  };
}

/**
 * @template T
 * @typedef {{ element: HTMLElement, update?: (item: T) => void }} Row
 */

/**
 * Returns a function that makes `parent`'s children match a list.
 *
 * An item's row is reused while the item stays in the list, which preserves its focus and its
 * expanded sections.
 * @template T
 * @param {Element} parent
 * @param {(item: T) => Row<T>} create
 * @param {(item: T) => unknown} keyOf
 * @returns {(items: T[]) => void}
 */
export function keyedList(parent, create, keyOf = (item) => item) {
  /** @type {Map<unknown, Row<T>>} */
  const rows = new Map();
  return (items) => {
    const listed = new Map(items.map((item) => [keyOf(item), item]));
    for (const [key, row] of rows) {
      if (listed.has(key)) continue;
      row.element.remove();
      rows.delete(key);
    }
    const focused = document.activeElement;
    let next = parent.firstElementChild;
    for (const [key, item] of listed) {
      const row = rows.get(key) ?? create(item);
      rows.set(key, row);
      row.update?.(item);
      if (row.element === next) next = next.nextElementSibling;
      else parent.insertBefore(row.element, next);
    }
    // Moving an element removes its focus, so restore it.
    if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus();
  };
}

/**
 * Creates a `<details>` element whose content is built when it is first expanded.
 * @param {string} className
 * @param {Child[]} summary
 * @param {() => Child[]} build
 */
export function fold(className, summary, build) {
  const element = h("details", { class: className }, h("summary", {}, ...summary));
  element.addEventListener("toggle", () => element.append(...present(build())), { once: true });
  return element;
}
