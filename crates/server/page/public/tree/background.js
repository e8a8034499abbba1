// Computes each agent's background subagents and commands from a tree's events.

/** @import { Event } from "../../wire.js" */

/**
 * @typedef {object} Job
 * @property {string} label The command, or the id by which the model knows the subagent.
 * @property {string} [subagentId]
 * @property {string} [ending] How the command ended.
 */

export class Background {
  /** @type {Map<string, Map<string | number, Job>>} */
  #byAgent = new Map();

  /**
   * Returns an agent's jobs, newest first.
   * @param {string} agentId
   */
  of(agentId) {
    return [...(this.#byAgent.get(agentId)?.values() ?? [])].reverse();
  }

  /** @param {Event} event */
  apply(event) {
    if (event.type === "commandStarted") {
      this.#add(event.agentId, event.id, { label: event.command });
    } else if (event.type === "commandEnded") {
      const job = this.#byAgent.get(event.agentId)?.get(event.id);
      if (job) job.ending = event.text;
    } else if (event.type === "subagentStarted" && event.background) {
      const { background: label, childAgentId: subagentId } = event;
      this.#add(event.agentId, label, { label, subagentId });
    }
  }

  /**
   * @param {string} agentId
   * @param {string | number} id
   * @param {Job} job
   */
  #add(agentId, id, job) {
    this.#byAgent.set(agentId, (this.#byAgent.get(agentId) ?? new Map()).set(id, job));
  }
}
