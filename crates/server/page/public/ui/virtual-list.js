// A scrolling list of rows of equal height. Only the rows near the view are in the document.

/** @import { Row } from "./dom.js" */
import { keyedList } from "./dom.js";

/** The number of rows that are kept beyond each edge of the view. */
const MARGIN_ROWS = 10;

/**
 * @template T
 * @param {HTMLElement} list The element that scrolls. Its CSS must set `--row` to a row's height.
 * @param {(item: T) => Row<T>} create
 */
export function virtualList(list, create) {
  /** @type {T[]} */
  let items = [];
  /**
   * The items that stay in the document wherever the list is scrolled to.
   * @type {(T | undefined)[]}
   */
  let pinned = [];
  /** @type {Map<T, HTMLElement>} */
  let elements = new Map();
  /** @type {T | undefined} */
  let focused;
  let [topPx, wasShown] = [0, false];
  /** @typedef {{ item: T, index: number }} Placed */
  const setRows = keyedList(list, place, (/** @type {Placed} */ { item }) => item);

  list.classList.add("virtual");
  list.addEventListener("scroll", render, { passive: true });
  new ResizeObserver(() => requestAnimationFrame(render)).observe(list);

  /**
   * @param {Placed} placed
   * @returns {Row<Placed>}
   */
  function place({ item }) {
    const { element, update } = create(item);
    element.addEventListener("focusin", () => (focused = item));
    return {
      element,
      update({ index }) {
        element.style.setProperty("--index", String(index));
        elements.set(item, element);
        update?.(item);
      },
    };
  }

  /** Returns the index of the first row in view, and the number of rows that fit. */
  function view() {
    const height = list.firstElementChild?.getBoundingClientRect().height;
    if (!height) return { first: 0, count: 0 };
    return {
      first: Math.floor(list.scrollTop / height),
      count: Math.ceil(list.clientHeight / height) + 1,
    };
  }

  /** @param {(T | undefined)[]} needed More items to put in the document. */
  function draw(...needed) {
    list.style.setProperty("--count", String(items.length));
    const { first, count } = view();
    const indexes = new Set(
      [...pinned, focused, ...needed].map((it) => (it ? items.indexOf(it) : -1)),
    );
    for (let n = first - MARGIN_ROWS; n < first + count + MARGIN_ROWS; n++) indexes.add(n);
    elements = new Map();
    setRows(
      [...indexes]
        .sort((a, b) => a - b)
        .flatMap((index) => {
          const item = items[index];
          return item === undefined ? [] : [{ item, index }];
        }),
    );
  }

  function render() {
    // An element forgets its position while it is hidden or out of the document.
    const isShown = list.clientHeight > 0;
    if (isShown && !wasShown) list.scrollTop = topPx;
    if (isShown) topPx = list.scrollTop;
    wasShown = isShown;
    // The height of a row can be measured only when there is one.
    if (!list.firstElementChild) draw(items[0]);
    draw();
  }

  return {
    /**
     * @param {T[]} all
     * @param {(T | undefined)[]} kept The items that must stay in the document.
     */
    update(all, ...kept) {
      [items, pinned] = [all, kept];
      render();
    },
    inView() {
      const { first, count } = view();
      return items.slice(first, first + count);
    },
    /**
     * Scrolls an item into view, and returns its element.
     * @param {T | undefined} item
     */
    reveal(item) {
      if (item === undefined) return undefined;
      draw(item);
      const element = elements.get(item);
      element?.scrollIntoView({ block: "nearest" });
      draw(item);
      return element;
    },
  };
}
