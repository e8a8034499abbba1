// Computes the state of a tree's tool calls from its events.

/** @import { Answer, Approval, CallBlock, CallResult, Event, EventOf, Input } from "../../wire.js" */
/** @import { TreeAgent } from "./journal.js" */
import { describeVerdict } from "./notes.js";

/**
 * @typedef {object} Call
 * @property {"call"} kind
 * @property {number} seq The event of the reply that made the call.
 * @property {number} at
 * @property {CallBlock} block
 * @property {boolean} isRead
 * @property {string[]} checks What the guards and the reviewer said about the call.
 * @property {Input} [changedInput] The arguments that a guard put in place of the model's.
 * @property {number} [startedAt] When the call began to run, after everything that it waited for.
 * @property {number} [endedAt]
 * @property {string} [client] The client that runs the call.
 * @property {Omit<Approval, "answer">} [hold] The hold that the call is currently waiting on.
 * @property {Answer} [answer] The answer to the call's latest hold.
 * @property {TreeAgent} [subagent]
 * @property {boolean} [isBackground] Whether the call started a subagent or a command that outlasts it.
 * @property {CallResult} [result]
 */

export class Calls {
  /** @type {Map<string, Call>} */
  #byId = new Map();
  /**
   * Each agent's calls that have no result, in order.
   * @type {Map<TreeAgent, Call[]>}
   */
  #open = new Map();
  /** @type {Map<string, string>} */
  #effects = new Map();

  /** @param {string} rootId */
  constructor(rootId) {
    this.rootId = rootId;
  }

  /** @param {string} id */
  get(id) {
    return this.#byId.get(id);
  }

  /**
   * @param {TreeAgent} member
   * @param {EventOf<"modelReplied">} reply
   * @param {CallBlock} block
   */
  add(member, { seq, at }, block) {
    const isRead = (this.#effects.get(block.name) ?? "read") === "read";
    /** @type {Call} */
    const call = { kind: "call", seq, at, block, isRead, checks: [] };
    this.#byId.set(block.id, call);
    this.#open.set(member, [...(this.#open.get(member) ?? []), call]);
    return call;
  }

  /**
   * @param {TreeAgent} member
   * @param {Event} event
   */
  apply(member, event) {
    const { type, at } = event;
    const tools =
      type === "runStarted" ? event.plan?.tools : type === "toolsChanged" && event.tools;
    for (const { name, effect } of tools || []) this.#effects.set(name, effect);
    if (type === "claimed") return this.#restart(at);
    const held = "number" in event && member.held.get(`${event.runId}.${event.number}`);
    const call = "call" in event ? this.get(event.call ?? "") : held;
    if (call) this.#applyTo(call, member, event);
    this.#startReads(member, at);
  }

  /**
   * @param {Call} call
   * @param {TreeAgent} member
   * @param {Event} event
   */
  #applyTo(call, member, event) {
    switch (event.type) {
      case "guardsAnswered":
        call.checks = [...call.checks, describeVerdict(event)].filter(Boolean);
        call.changedInput = event.verdict.input ?? call.changedInput;
        if (event.stage === "before") call.startedAt = undefined;
        break;
      case "callReviewed":
        if (!event.hold) call.checks = [...call.checks, `Allowed by the reviewer: ${event.reason}`];
        call.startedAt = undefined;
        break;
      case "callHeld": {
        release(member, call);
        const id = `${event.runId}.${event.number}`;
        call.hold = { ...event, id, rootAgentId: this.rootId, heldAt: event.at };
        call.startedAt = undefined;
        member.held.set(id, call);
        break;
      }
      case "holdAnswered":
        call.answer = event;
        release(member, call);
        break;
      case "callTaken":
        [call.client, call.startedAt] = [event.by, event.at];
        break;
      case "subagentStarted":
        call.isBackground = event.background !== undefined;
        call.startedAt = event.at;
        break;
      case "callStarted":
        release(member, call);
        [call.isRead, call.startedAt] = [false, event.at];
        break;
      case "callRan":
      case "callReturned":
        call.endedAt ??= event.at;
        break;
      case "callFinished": {
        release(member, call);
        call.result = event;
        const { background } = call.changedInput ?? call.block.input;
        call.isBackground ||= call.block.name === "shell" && background === true && !event.outcome;
        call.endedAt ??= event.at;
        const open = this.#open.get(member)?.filter((it) => it !== call) ?? [];
        if (open.length > 0) this.#open.set(member, open);
        else this.#open.delete(member);
      }
    }
  }

  /**
   * No event records the start of a read. The first open call starts as soon as nothing holds it,
   * and the reads that directly follow a read start with it.
   * @param {TreeAgent} member
   * @param {number} at
   */
  #startReads(member, at) {
    for (const call of this.#open.get(member) ?? []) {
      if (!call.isRead) return;
      if (!call.hold && call.block.name !== "task") call.startedAt ??= at;
    }
  }

  /**
   * The calls of an earlier owner ended with it, unless a subagent or a client runs them.
   * @param {number} at
   */
  #restart(at) {
    for (const [member, calls] of this.#open) {
      for (const call of calls) {
        if (!call.subagent && !call.client && !call.endedAt) call.startedAt = undefined;
      }
      this.#startReads(member, at);
    }
  }
}

/**
 * @param {TreeAgent} member
 * @param {Call} call
 */
function release(member, call) {
  if (call.hold) member.held.delete(call.hold.id);
  call.hold = undefined;
}
