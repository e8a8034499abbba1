// A long list in a scrolling pane. Only the rows near the reader's place are in the document.

/** @import { Row } from "./dom.js" */
import { h, keyedList } from "./dom.js";
import { forTab } from "../client/storage.js";

const MAX_ROWS = 120;
const STEP_ROWS = 30;
const NEAR_EDGE_PX = 400;
const AT_END_PX = 16;
/** The space above a row that is scrolled to. */
const MARGIN_PX = 12;

/** @typedef {{ index: number, offsetPx: number }} Place A row, and how far below the top it is. */

/**
 * The list follows its end until the reader scrolls away, and then keeps the reader's place.
 * @template T
 * @param {object} options
 * @param {string} options.className The CSS class of the list.
 * @param {(item: T) => Row<T>} options.create
 * @param {(item: T) => boolean} options.isReadFromStart If the last item is such an item, following
 *   stops where its start reaches the top.
 * @param {(list: Element) => boolean} options.mustHoldStill Whether following is paused for now.
 * @param {HTMLElement} options.foot Shown after the rows.
 * @param {HTMLElement} options.scroller
 * @param {string} options.memoryKey The place is kept under this key for as long as the tab is open.
 * @param {AbortSignal} options.signal Fires when the list is removed.
 */
export function scrollWindow({
  className,
  create,
  isReadFromStart,
  mustHoldStill,
  foot,
  scroller,
  memoryKey,
  signal,
}) {
  /** @type {T[]} */
  let items = [];
  let [start, end] = [0, 0];
  let isFollowing = true;
  let isNew = true;
  /** Where this code left the scroller. Any other position is the reader's doing. */
  let knownTopPx = 0;
  /** @type {Place | undefined} The reader's place at that position, unless the list is following. */
  let kept;

  const list = h("ol", { class: className });
  const setRows = keyedList(list, create);
  const first = h("button", { onclick: () => jump(toStart) }, "↑ Start");
  const latest = h("button", { onclick: () => jump(toEnd) }, "↓ Latest");
  const jumps = h("div", { class: "jumps" }, h("div", {}, first, latest));
  const element = h("div", {}, list, foot, jumps);

  const lowestPx = () => scroller.scrollHeight - scroller.clientHeight;
  const mayFollow = () => isFollowing && !mustHoldStill(list);
  const isAtEnd = () => end === items.length && lowestPx() - scroller.scrollTop < AT_END_PX;
  /** @param {Element} part */
  const offsetOf = (part) =>
    part.getBoundingClientRect().top - scroller.getBoundingClientRect().top;

  /** @returns {Place} */
  function place() {
    const topPx = scroller.getBoundingClientRect().top;
    const rows = [...list.children];
    const row = rows.find((it) => it.getBoundingClientRect().bottom > topPx);
    return row
      ? { index: start + rows.indexOf(row), offsetPx: offsetOf(row) }
      : { index: start, offsetPx: 0 };
  }

  /** @param {number} from */
  function render(from) {
    start = Math.max(0, Math.min(from, items.length - MAX_ROWS));
    end = Math.min(items.length, start + MAX_ROWS);
    setRows(items.slice(start, end));
  }

  /**
   * @param {number} from
   * @param {Place} target
   */
  function renderAt(from, { index, offsetPx }) {
    render(from);
    const row = list.children[index - start];
    const errorPx = row ? offsetOf(row) - offsetPx : 0;
    // Setting the position would end a scroll that is in motion.
    if (Math.abs(errorPx) >= 1) scroller.scrollTop += errorPx;
  }

  function follow() {
    const [item, row] = [items.at(-1), list.lastElementChild];
    const roomPx = item && row && isReadFromStart(item) ? offsetOf(row) - MARGIN_PX : -Infinity;
    // A reader who has scrolled past the item's start wants to see its end.
    scroller.scrollTop =
      roomPx > -MARGIN_PX ? scroller.scrollTop + Math.max(0, roomPx) : lowestPx();
  }

  function noticeScrolling() {
    if (scroller.scrollTop !== knownTopPx) isFollowing = isAtEnd();
  }

  function settle() {
    knownTopPx = scroller.scrollTop;
    first.hidden = start === 0 || isFollowing;
    latest.hidden = isAtEnd();
    kept = isFollowing ? undefined : place();
    forTab.set(memoryKey, kept ? JSON.stringify(kept) : null);
  }

  function onScroll() {
    if (isNew) return;
    noticeScrolling();
    const isNearTop = scroller.scrollTop < NEAR_EDGE_PX && start > 0;
    const isNearBottom = lowestPx() - scroller.scrollTop < NEAR_EDGE_PX && end < items.length;
    if (isNearTop && !isFollowing) renderAt(start - STEP_ROWS, place());
    else if (isNearBottom) renderAt(Math.min(start + STEP_ROWS, place().index), place());
    settle();
  }

  /** @param {Place} target */
  function goTo(target) {
    isFollowing = false;
    renderAt(target.index - MAX_ROWS / 2, target);
    settle();
  }

  function toStart() {
    goTo({ index: 0, offsetPx: scroller.scrollHeight });
  }

  function toEnd() {
    isFollowing = true;
    render(items.length);
    scroller.scrollTop = lowestPx();
    settle();
  }

  /** @param {() => void} move */
  function jump(move) {
    move();
    scroller.focus();
  }

  /** @param {KeyboardEvent} press */
  function onKey(press) {
    const isTyping =
      press.target instanceof Element && press.target.matches("input, textarea, pre");
    if (isTyping || !["Home", "End"].includes(press.key)) return;
    press.preventDefault();
    jump(press.key === "Home" ? toStart : toEnd);
  }

  const resizes = new ResizeObserver(() => {
    if (isNew) return;
    noticeScrolling();
    if (mayFollow()) follow();
    else if (kept && scroller.scrollTop === knownTopPx) renderAt(start, kept);
    settle();
  });
  for (const it of [scroller, element]) resizes.observe(it);
  signal.addEventListener("abort", () => resizes.disconnect());
  scroller.addEventListener("scroll", onScroll, { signal });
  scroller.addEventListener("keydown", onKey, { signal });
  // What the reader unfolds must stay where it is.
  list.addEventListener("click", ({ target }) => {
    if (target instanceof Element && target.closest("summary, .more")) isFollowing = false;
  });

  return {
    element,
    toEnd,
    /** @param {T[]} all */
    update(all) {
      if (!isNew) noticeScrolling();
      if (!isNew && all.length > items.length) isFollowing ||= isAtEnd();
      const remembered = isNew && forTab.get(memoryKey);
      [items, isNew] = [all, false];
      if (remembered) return goTo(JSON.parse(remembered));
      if (mayFollow()) {
        render(items.length);
        follow();
      } else {
        renderAt(start, place());
      }
      settle();
    },
    /**
     * Scrolls to an item, and returns its row.
     * @param {T} item
     */
    show(item) {
      const index = items.indexOf(item);
      goTo({ index, offsetPx: MARGIN_PX });
      return list.children[index - start];
    },
  };
}
