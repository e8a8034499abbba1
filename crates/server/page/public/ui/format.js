// Formats numbers and times for display.

const WHOLE = new Intl.NumberFormat("en");
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const USD = /** @type {const} */ ({ style: "currency", currency: "USD" });
const DOLLARS = new Intl.NumberFormat("en", USD);
const SMALL_DOLLARS = new Intl.NumberFormat("en", { ...USD, maximumSignificantDigits: 2 });
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const DAY = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });
const DATE = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

export const whole = WHOLE.format;
export const compact = COMPACT.format;
export const date = DATE.format;

/**
 * Formats a count with its noun, such as "1 step" or "1,200 steps".
 * @param {number} count
 * @param {string} noun
 */
export function counted(count, noun) {
  return `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/**
 * Formats the time of day, and includes the date unless it is today.
 * @param {number} at
 */
export function clock(at) {
  const isToday = new Date(at).toDateString() === new Date().toDateString();
  return isToday ? CLOCK.format(at) : `${DAY.format(at)} ${CLOCK.format(at)}`;
}

/** @param {number} ms */
export function duration(ms) {
  const seconds = Math.round(ms / 1000);
  const minutes = Math.floor(seconds / 60);
  const hours = Math.floor(minutes / 60);
  // Clock skew between machines can make a duration negative.
  if (ms < 1000) return `${Math.max(0, Math.round(ms))} ms`;
  if (seconds < 60) return `${(ms / 1000).toFixed(1)} s`;
  if (minutes < 60) return `${minutes} min ${seconds % 60} s`;
  if (hours < 48) return `${hours} h ${minutes % 60} min`;
  return `${Math.floor(hours / 24)} days`;
}

/** @param {number} at */
export function ago(at) {
  const minutes = Math.floor((Date.now() - at) / 60_000);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${minutes} min ago`;
  if (minutes < 48 * 60) return `${Math.floor(minutes / 60)} h ago`;
  return `${Math.floor(minutes / (24 * 60))} days ago`;
}

/**
 * Formats an amount of US dollars. Small amounts keep two significant digits.
 * @param {number} usd
 */
export function dollars(usd) {
  return (usd > 0 && usd < 0.1 ? SMALL_DOLLARS : DOLLARS).format(usd);
}

/**
 * Formats the cost of some steps, which is only a lower bound if any of them has no price.
 * @param {{ steps: number, unpricedSteps: number, knownCostUsd: number }} spent
 * @returns {string} An empty string if no step has a price.
 */
export function cost({ steps, unpricedSteps, knownCostUsd }) {
  if (unpricedSteps === steps) return "";
  return `${unpricedSteps > 0 ? "at least " : ""}${dollars(knownCostUsd)}`;
}

/**
 * Joins the facts that are present into one line.
 * @param {(string | false | null | undefined)[]} parts
 */
export function joined(...parts) {
  return parts.filter(Boolean).join(" · ");
}

/**
 * Returns the start of a text as one short line.
 * @param {string} text
 */
export function excerpt(text, chars = 200) {
  const line = text.slice(0, chars).replace(/\s+/g, " ").trim();
  return text.length > chars ? `${line}…` : line;
}

/** @param {string} origin */
export function frameworkName(origin) {
  /** @type {Record<string, string>} */
  const names = {
    "cursor-sdk": "Cursor SDK",
    "claude-agent-sdk": "Claude Agent SDK",
    langgraph: "LangGraph",
  };
  return names[origin] ?? origin;
}
