// Follows what the server knows about each agent of a tree: its to-do list and what it waits for.

/** @import { Activity, Status } from "../../wire.js" */
/** @import { Tree } from "../views/tree-view.js" */
import * as api from "../client/api.js";
import { clock, duration } from "../ui/format.js";

const TICK_MS = 500;
/** A retry adds no event, so an unfinished tree is read this often even if nothing has happened. */
const REREAD_MS = 2000;
/** A read is followed by a pause of this many times its length, which spares a large tree's server. */
const PAUSE_FACTOR = 4;

/** @type {Status[]} */
const AT_REST = ["idle", "finished", "failed", "cancelled", "archived"];

/** @param {Status} status */
export const isUnfinished = (status) => !AT_REST.includes(status);

/**
 * Keeps `tree.work.agents` up to date.
 * @param {Tree} tree
 * @param {AbortSignal} signal
 * @param {() => void} onChange Also called as time passes while the tree is unfinished.
 */
export function followActivity(tree, signal, onChange) {
  const { agents } = tree.work;
  let last = { seq: 0, at: 0 };
  let notBefore = 0;

  async function tick() {
    if (document.hidden) return;
    const now = { seq: tree.work.seq, at: performance.now() };
    const isLive = isUnfinished(tree.status);
    if (isLive) onChange();
    const isStale = now.seq !== last.seq || (isLive && now.at - last.at > REREAD_MS);
    if (!isStale || now.at < notBefore) return;
    notBefore = Infinity;
    try {
      for (const agent of await api.tree(tree.journal.root.id)) agents.set(agent.agentId, agent);
      last = now;
    } catch {
      // An old wait would be untrue. The tree's own requests report the failure.
      for (const agent of agents.values()) agent.activity = null;
    }
    notBefore = performance.now() + PAUSE_FACTOR * Math.min(performance.now() - now.at, 5000);
    if (!signal.aborted) onChange();
  }

  const timer = setInterval(tick, TICK_MS);
  signal.addEventListener("abort", () => clearInterval(timer));
}

/**
 * Says what an agent waits for, such as "Waiting for shell".
 * @param {Activity} activity
 */
export function describeWait({ waitsFor, name, attempt, nextAttemptAt }) {
  const due = nextAttemptAt && nextAttemptAt > Date.now() ? ` at ${clock(nextAttemptAt)}` : "";
  /** @type {Record<string, string>} */
  const subjects = {
    request: name ?? "the model",
    retry: `a retry${due} (attempt ${attempt})`,
    call: name ?? "a tool",
    subagents: name ? `subagents: ${name}` : "subagents",
    client: `a client to run ${name ?? "a tool"}`,
    person: "a person",
    worker: `a worker${due}`,
    newOwner: "another process to take over",
    setup: "its workspace and tools",
    errands: "its result to be delivered",
  };
  return `Waiting for ${subjects[waitsFor] ?? waitsFor}`;
}

/**
 * Says how long a wait has lasted. This keeps growing, so it has no fractions of a second.
 * @param {Activity} activity
 */
export function waited({ since }) {
  const ms = Math.max(0, Date.now() - since);
  return ms < 60_000 ? `${Math.floor(ms / 1000)} s` : duration(ms);
}
