// A paged list. Only the current page is in the document.

/** @import { Row } from "./dom.js" */
import { h, keyedList, setAttribute, setText } from "./dom.js";
import { whole } from "./format.js";
import { forTab } from "../client/storage.js";

/**
 * @template T
 * @param {object} options
 * @param {string} options.className The CSS class of the list.
 * @param {(item: T) => Row<T>} options.create
 * @param {(item: T) => unknown} [options.keyOf] Items with the same key share a row.
 * @param {number} options.size The number of items on a page.
 * @param {"first" | "last"} options.startAt With "last", the page follows new items.
 * @param {boolean} [options.isRemembered] Whether a later visit to this address opens the same page.
 */
export function pager({ className, create, keyOf, size, startAt, isRemembered = true }) {
  /** @type {T[]} */
  let items = [];
  const memoryKey = `page:${className}:${location.hash}`;
  const remembered = isRemembered ? forTab.get(memoryKey) : null;
  let start = Number(remembered);
  let isFollowing = startAt === "last" && remembered === null;
  const lastStart = () => Math.max(0, items.length - size);

  const list = h("ol", { class: className });
  const setRows = keyedList(list, create, keyOf);
  const place = h("span");
  const back = [button("First", () => 0), button("Earlier", () => start - size)];
  const forth = [button("Later", () => start + size), button("Last", lastStart)];
  const controls = h(
    "div",
    { class: "pager", role: "group", "aria-label": "Pages", hidden: true },
    ...[...back, place, ...forth],
  );
  const element = h("div", {}, controls, list);

  /**
   * @param {string} label
   * @param {() => number} target
   */
  function button(label, target) {
    const onclick = () => {
      start = Math.max(0, Math.min(target(), lastStart()));
      isFollowing = startAt === "last" && start === lastStart();
      if (isRemembered) forTab.set(memoryKey, isFollowing ? null : String(start));
      render();
      element.scrollIntoView({ block: ["Earlier", "Last"].includes(label) ? "end" : "start" });
    };
    return h("button", { onclick }, label);
  }

  function render() {
    const end = Math.min(start + size, items.length);
    setRows(items.slice(start, end));
    controls.hidden = items.length <= size;
    setText(place, `${whole(start + 1)}–${whole(end)} of ${whole(items.length)}`);
    for (const it of back) setAttribute(it, "aria-disabled", start === 0 && "true");
    for (const it of forth) setAttribute(it, "aria-disabled", end === items.length && "true");
  }

  return {
    element,
    /**
     * Turns to the page of an item, and returns its row.
     * @param {T} item
     */
    show(item) {
      const index = items.indexOf(item);
      [start, isFollowing] = [Math.min(index - (index % size), lastStart()), false];
      render();
      return list.children[index - start];
    },
    shown: () => items.slice(start, start + size),
    /** @param {T[]} all */
    update(all) {
      items = all;
      start = isFollowing ? lastStart() : Math.min(start, lastStart());
      render();
    },
  };
}
