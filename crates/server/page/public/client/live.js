// Keeps the page up to date by polling and streaming, even across server outages and restarts.

/** @import { Delta, Event } from "../../wire.js" */
import * as api from "./api.js";
import { UnreachableError } from "./http.js";
import { parseJson } from "./json.js";
import { messages } from "./sse.js";

const POLL_MS = 2000;
const RECONNECT_MS = 1000;

/**
 * @template T
 * @typedef {object} Listener
 * @property {AbortSignal} signal Stops the updates. No callback runs after it is aborted.
 * @property {(value: T) => void} onValue
 * @property {(error: unknown) => void} [onError] Not called for outages, which the banner shows.
 */

/**
 * Calls `read` repeatedly. Returns a function that triggers the next call immediately.
 * @template T
 * @param {() => Promise<T>} read
 * @param {Listener<T>} listener
 */
export function poll(read, { signal, onValue, onError }) {
  let skipDelay = new AbortController();
  (async () => {
    while (!signal.aborted) {
      skipDelay = new AbortController();
      try {
        const value = await read();
        if (!signal.aborted) onValue(value);
      } catch (error) {
        if (!signal.aborted && !(error instanceof UnreachableError)) onError?.(error);
      }
      await sleep(POLL_MS, skipDelay.signal);
    }
  })();
  return () => skipDelay.abort();
}

/**
 * Delivers each event of a tree exactly once and in order. The existing events arrive in one batch,
 * and new events follow as they happen, among the deltas of the replies that are being written.
 * @param {string} agentId
 * @param {Listener<(Event | Delta)[]> & { onClose: () => void }} listener `onClose` is called when a
 *   stream ends, which voids its deltas.
 */
export async function follow(agentId, { signal, onValue, onError, onClose }) {
  /** @type {number | undefined} */
  let seq;
  /** @param {(Event | Delta)[]} items */
  const deliver = (items) => {
    seq = items.findLast((it) => "seq" in it)?.seq ?? seq ?? 0;
    if (!signal.aborted) onValue(items);
  };
  while (!signal.aborted) {
    try {
      if (seq === undefined) deliver(await history(agentId, signal));
      if (!document.hidden) await streamWhileVisible(agentId, seq ?? 0, signal, deliver);
    } catch (error) {
      if (!signal.aborted && !(error instanceof UnreachableError)) onError?.(error);
    }
    if (!signal.aborted) onClose();
    await sleep(RECONNECT_MS, signal);
  }
}

/**
 * @param {string} agentId
 * @param {AbortSignal} signal
 */
async function history(agentId, signal) {
  /** @type {Event[]} */
  const events = [];
  for (;;) {
    const page = await api.events(agentId, events.at(-1)?.seq ?? 0);
    events.push(...page.events);
    if (!page.more || signal.aborted) return events;
  }
}

/**
 * Streams events until the tab is hidden. A browser allows only six connections to a server across
 * all tabs, so a hidden tab must release its connection.
 * @param {string} agentId
 * @param {number} after
 * @param {AbortSignal} signal
 * @param {(items: (Event | Delta)[]) => void} deliver
 */
async function streamWhileVisible(agentId, after, signal, deliver) {
  const done = new AbortController();
  const stop = AbortSignal.any([signal, done.signal]);
  document.addEventListener("visibilitychange", () => done.abort(), { signal: stop });
  try {
    for await (const batch of messages(await api.stream(agentId, after, stop))) {
      if (batch.length > 0) deliver(batch.map(parseJson));
    }
  } catch (error) {
    if (!stop.aborted) throw error;
  } finally {
    done.abort();
  }
}

/**
 * @param {number} ms
 * @param {AbortSignal} signal Ends the sleep early.
 * @returns {Promise<void>}
 */
function sleep(ms, signal) {
  return new Promise((resolve) => {
    const wake = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, signal.aborted ? 0 : ms);
    signal.addEventListener("abort", wake);
  });
}
