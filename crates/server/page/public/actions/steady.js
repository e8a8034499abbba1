// Buttons that cannot be clicked by accident just after they have appeared or moved.

import { h, setAttribute } from "../ui/dom.js";

/** How long a button must stay in one place before a click counts. */
const STEADY_MS = 600;

/**
 * @typedef {object} Place
 * @property {DOMRect} box
 * @property {number} movedAt
 * @property {boolean} isUnaimed Whether the button came to the pointer, which has stayed on it.
 */

/** @type {WeakMap<Element, Place>} */
const places = new WeakMap();
/** @type {Set<Element>} */
const visible = new Set();
let mouse = { x: -1, y: -1 };
let frame = 0;

addEventListener("pointermove", ({ pointerType, x, y }) => {
  if (pointerType === "mouse") mouse = { x, y };
});

const observer = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting, boundingClientRect } of entries) {
    if (isIntersecting) visible.add(target);
    else visible.delete(target);
    places.delete(target);
    // A button that is only scrolled out of view is still available to a screen reader.
    const isUnsteady = isIntersecting || boundingClientRect.width === 0;
    setAttribute(target, "aria-disabled", isUnsteady && "true");
  }
  frame ||= requestAnimationFrame(measureAll);
});

/** No event reports that an element has moved, so the visible buttons are measured in each frame. */
function measureAll() {
  for (const button of visible) {
    setAttribute(button, "aria-disabled", hasJustMoved(measure(button)) && "true");
  }
  frame = visible.size > 0 ? requestAnimationFrame(measureAll) : 0;
}

/** @param {Element} button */
function measure(button) {
  const [box, last] = [button.getBoundingClientRect(), places.get(button)];
  const hasMoved = !last || Math.hypot(box.x - last.box.x, box.y - last.box.y) > 2;
  const wasAimedAt = last && hasMouse(last.box) && !last.isUnaimed;
  const place = hasMoved ? { box, movedAt: performance.now(), isUnaimed: !wasAimedAt } : last;
  place.isUnaimed &&= hasMouse(box);
  places.set(button, place);
  return place;
}

/** @param {DOMRect} box */
function hasMouse({ left, right, top, bottom }) {
  return mouse.x >= left && mouse.x <= right && mouse.y >= top && mouse.y <= bottom;
}

/** @param {Place} place */
function hasJustMoved({ movedAt }) {
  return performance.now() - movedAt < STEADY_MS;
}

/**
 * Creates a button that ignores a click which may have been meant for something else: one just
 * after it has appeared or moved, the first one after it has arrived under a resting pointer, and
 * the second one of a double click. The keyboard always works, because focus moves with the button.
 * @param {object} options
 * @param {string} options.label
 * @param {string} options.className
 * @param {() => void} options.onPress
 * @param {() => void} [options.onIgnored]
 */
export function steadyButton({ label, className, onPress, onIgnored }) {
  const button = h("button", { class: className, "aria-disabled": "true", onclick }, label);
  observer.observe(button);

  /** @param {MouseEvent} click */
  function onclick(click) {
    if (click.detail === 0) return onPress();
    if (click.detail > 1) return;
    const place = measure(button);
    if (!hasJustMoved(place) && !place.isUnaimed) return onPress();
    if (!hasJustMoved(place)) place.isUnaimed = false;
    click.preventDefault();
    onIgnored?.();
  }

  return button;
}
