// Computes what a person can do with a tree's runs from its events.

/** @import { Agent, Event } from "../../wire.js" */
import { h } from "../ui/dom.js";

/** @typedef {{ maxSteps?: number, maxTokens?: number, maxCostNanoUsd?: number }} Limits */
/**
 * @typedef {object} OpenRun
 * @property {string} id
 * @property {string} prompt
 * @property {boolean} needsProgram
 * @property {Limits} limits
 * @property {Event & { cause: string, reason: string }} [suspension]
 * @property {number} idleStops How often a limit has stopped the run since its last step.
 */

export class RunState {
  /**
   * The root's unfinished runs by id, in the order in which they run.
   * @type {Map<string, OpenRun>}
   */
  open = new Map();
  /** The commit that the tree's files start from, if the journal names one. */
  commit = "";
  #hasStarted = false;
  /**
   * The seq of each agent's latest reply, by agent id.
   * @type {Map<string, number>}
   */
  #lastReplies = new Map();
  /**
   * The seq of each run's end, by the seq of its answer.
   * @type {Map<number, number>}
   */
  #ends = new Map();

  /** @param {string} rootId */
  constructor(rootId) {
    this.rootId = rootId;
  }

  /** @returns {OpenRun | undefined} */
  get current() {
    return this.open.values().next().value;
  }

  /**
   * Returns the last event that a fork from the event `seq` copies. A fork from a run's answer
   * includes the run's end, so that it is ready for a prompt.
   * @param {number} seq
   */
  forkPoint(seq) {
    return this.#ends.get(seq) ?? seq;
  }

  /** @param {Event} event */
  apply(event) {
    if ("usage" in event && this.current) this.current.idleStops = 0;
    if (event.type === "modelReplied") this.#lastReplies.set(event.agentId, event.seq);
    if (event.type === "runEnded") {
      const reply = this.#lastReplies.get(event.agentId);
      if (reply && event.status === "finished") this.#ends.set(reply, event.seq);
      this.open.delete(event.runId);
    }
    if (event.type === "runQueued" && event.agentId === this.rootId) {
      const { runId: id, prompt, needsProgram = false, safeguards = {}, baseCommit = "" } = event;
      this.open.set(id, { id, prompt, needsProgram, limits: safeguards, idleStops: 0 });
      // A follow-up continues from the tree's saved files, whichever commit it was sent at.
      if (!this.#hasStarted) this.commit = baseCommit;
    }
    const run = this.open.get(event.runId);
    if (!run) return;
    switch (event.type) {
      case "runStarted":
        if (!this.#hasStarted) this.commit = event.release?.commit ?? this.commit;
        this.#hasStarted = true;
        break;
      case "claimed":
        run.limits = event.safeguards ?? run.limits;
        run.suspension = undefined;
        break;
      case "limitsRaised":
        run.limits = { ...run.limits, ...event };
        run.suspension = undefined;
        break;
      case "suspended":
        run.suspension = event;
        if (event.cause === "limit") run.idleStops += 1;
    }
  }
}

/**
 * Returns whether a root agent has work that no process is running, and no worker will claim. The
 * caller must check that none of the tree's calls is held.
 * @param {Agent} agent
 */
export function isLeftWaiting({ status, holder, activity }) {
  return ["waiting", "queued"].includes(status) && !holder && activity?.waitsFor !== "worker";
}

/**
 * Explains what happens next to an agent that is left waiting.
 * @param {string} rootId
 */
export function leftWaitingText(rootId) {
  return [
    "Nothing runs until someone resumes this agent, because it is not in the workers' queue. ",
    "Resume gives it to a worker. To continue in your own checkout, run ",
    h("code", {}, `abide resume ${rootId}`),
    ".",
  ];
}
