// Maps times to positions along an axis, on which long pauses are drawn shorter.

/** @typedef {{ from: number, to: number }} Period */

/** A pause takes at most this much room, relative to all the time outside the pauses. */
const MAX_PAUSE_RATIO = 0.15;

/**
 * @param {Period} whole
 * @param {Period[]} pauses These must be in order, and within the whole period.
 */
export function timeScale(whole, pauses) {
  const paused = pauses.reduce((sum, { from, to }) => sum + to - from, 0);
  const longest = Math.max(1, (whole.to - whole.from - paused) * MAX_PAUSE_RATIO);
  const [times, places] = [[whole.from], [0]];
  let length = 0;
  /** @param {number} at */
  function extendTo(at, limit = Infinity) {
    length += Math.max(0, Math.min(at - (times.at(-1) ?? at), limit));
    times.push(at);
    places.push(length);
  }
  for (const { from, to } of pauses) {
    extendTo(from);
    extendTo(to, longest);
  }
  extendTo(whole.to);
  return {
    isShortened: pauses.some(({ from, to }) => to - from > longest),
    /** @type {(at: number) => number} Returns a position from 0 to 1. */
    place: (at) => interpolate(times, places, at) / (length || 1),
    /** @type {(place: number) => number} */
    timeAt: (place) => interpolate(places, times, place * length),
  };
}

/**
 * @param {number[]} inputs
 * @param {number[]} outputs
 * @param {number} input
 */
function interpolate(inputs, outputs, input) {
  const next = inputs.findIndex((it) => it > input);
  if (next <= 0) return outputs.at(next) ?? 0;
  const [[x0 = 0, x1 = 0], [y0 = 0, y1 = 0]] = [
    inputs.slice(next - 1, next + 1),
    outputs.slice(next - 1, next + 1),
  ];
  return y0 + ((y1 - y0) * (input - x0)) / (x1 - x0);
}
