// Computes a tree's agents and their transcripts from its events.

/** @import { Answer, Approval, CallBlock, CallResult, Event, Status, Usage } from "../wire.js" */
import { needsApproval } from "./api.js";

/**
 * @typedef {object} Call
 * @property {"call"} kind
 * @property {number} at
 * @property {CallBlock} block
 * @property {Approval} [hold] The hold that the call is currently waiting on.
 * @property {Answer} [answer] The answer to the call's latest hold.
 * @property {string} [review] Why the reviewer allowed the call.
 * @property {TreeAgent} [subagent]
 * @property {CallResult & { at: number }} [result]
 */
/** @typedef {{ kind: "prompt" | "reply" | "reasoning" | "summary", at: number, text: string }} Message */
/** @typedef {{ kind: "note", text: string, isBad: boolean }} Note */
/** @typedef {Call | Message | Note} Entry */

/** @type {Record<string, string>} */
const STOPS = {
  length: "The reply was truncated at the output limit.",
  refusal: "The model declined to continue.",
  paused: "The provider paused the reply.",
};

/** Counts of steps, tool calls, tokens and money. */
export class Tally {
  steps = 0;
  calls = 0;
  inputTokens = 0;
  cachedTokens = 0;
  outputTokens = 0;
  unpricedSteps = 0;
  knownCostUsd = 0;

  get tokens() {
    return this.inputTokens + this.outputTokens;
  }

  /** @param {Usage} usage */
  addStep({ inputTokens, outputTokens, cacheReadTokens = 0, cacheWriteTokens = 0, costNanoUsd }) {
    this.steps += 1;
    if (costNanoUsd === undefined) this.unpricedSteps += 1;
    else this.knownCostUsd += Number(costNanoUsd) / 1e9;
    this.inputTokens += inputTokens + cacheReadTokens + cacheWriteTokens;
    this.cachedTokens += cacheReadTokens;
    this.outputTokens += outputTokens;
  }
}

/** One agent of a tree. */
export class TreeAgent {
  /** @type {TreeAgent[]} */
  children = [];
  /** @type {Entry[]} */
  entries = [];
  /**
   * Queued prompts, by run id. Each prompt moves to the transcript when its run starts.
   * @type {Map<string, Message>}
   */
  queued = new Map();
  /**
   * Calls that are waiting for an approval or for a client, by hold id.
   * @type {Map<string, Call>}
   */
  held = new Map();
  /** @type {Status | undefined} */
  ending;
  model = "";
  /** The prompt of the agent's latest run. */
  task = "";
  tally = new Tally();

  /**
   * @param {string} id
   * @param {string} name
   * @param {TreeAgent} [parent]
   */
  constructor(id, name, parent) {
    this.id = id;
    this.name = name;
    this.parent = parent;
    /** @type {number} */
    this.depth = parent ? parent.depth + 1 : 0;
  }

  /** The number of this agent's calls that are pending approval. */
  get approvals() {
    return [...this.held.values()].filter(({ hold }) => hold && needsApproval(hold)).length;
  }

  /**
   * @param {string} text
   * @param {{ isBad?: boolean }} options
   */
  note(text, { isBad = false } = {}) {
    this.entries.push({ kind: "note", text, isBad });
  }

  /** @param {string} runId */
  dequeue(runId) {
    const prompt = this.queued.get(runId);
    if (prompt) this.entries.push(prompt);
    this.task = prompt?.text ?? this.task;
    this.queued.delete(runId);
  }
}

export class Journal {
  tally = new Tally();
  checkpoints = 0;
  /** Why the root run is suspended, if it is. */
  suspension = "";
  /** @type {Map<string, Call>} */
  calls = new Map();

  /** @param {string} rootId */
  constructor(rootId) {
    this.root = new TreeAgent(rootId, "");
    this.members = new Map([[rootId, this.root]]);
  }

  /**
   * Returns an agent's status. The root's status comes from the server, because only the server
   * knows whether the tree's owner is alive.
   * @param {TreeAgent} member
   * @param {{ status: Status, isOwned: boolean }} root
   * @returns {Status}
   */
  statusOf(member, { status, isOwned }) {
    if (member === this.root) return status;
    if (member.ending) return member.ending;
    if (member.held.size > 0) return "waiting";
    return isOwned ? "running" : status;
  }

  /**
   * Applies the next event. Events of unknown types are ignored.
   * @param {Event} event
   */
  apply(event) {
    const member = this.members.get(event.agentId);
    if (!member) return;
    if ("usage" in event) for (const { tally } of [member, this]) tally.addStep(event.usage);
    if (event.type === "errandFinished") {
      member.dequeue(event.runId);
      return member.note(`${describeErrand(event)}: ${event.output}`, {
        isBad: "outcome" in event,
      });
    }
    if (event.type === "subagentReported") return member.note(event.output);
    if (event.type === "guardsAnswered") return;
    if ("call" in event) return this.#applyToCall(member, event);
    const { at, runId } = event;
    switch (event.type) {
      case "runQueued": {
        const attached = (event.attachments ?? []).map(({ name }) => `\n\nAttached: ${name}`);
        member.queued.set(runId, { kind: "prompt", at, text: event.prompt + attached.join("") });
        break;
      }
      case "runStarted":
        member.dequeue(runId);
        member.model = event.model;
        member.ending = undefined;
        break;
      case "modelSwitched":
        member.model = event.model;
        member.note(`The model was switched to ${event.model}.`);
        break;
      case "modelReplied":
        for (const block of event.blocks) this.#addBlock(member, at, block);
        if (event.stop) member.note(STOPS[event.stop] ?? event.stop, { isBad: true });
        break;
      case "replyDiscarded":
        member.note(`A reply was discarded: ${event.reason}`, { isBad: true });
        break;
      case "requestAdapted":
        member.note(`The request was adapted to the provider: ${event.reason}`);
        break;
      case "reasoningDropped":
        member.note(`Earlier reasoning was dropped: ${event.reason}`);
        break;
      case "loopNoticed":
      case "answerRejected":
        member.note(event.text, { isBad: true });
        break;
      case "overflowed":
        member.note(`The conversation was too long for the model: ${event.reason}`);
        break;
      case "workspaceMoved":
      case "noticed":
      case "commandEnded":
        member.note(event.text);
        break;
      case "steered":
        member.note(`Steered by ${event.by}: ${event.text}`);
        break;
      case "steerChecked":
        if (["pass", "allow"].includes(event.verdict.decision ?? "pass")) break;
        member.note(`A steer was not delivered: ${event.verdict.reason}`, { isBad: true });
        break;
      case "toolsChanged":
        member.note(`New or changed tools: ${event.tools.map((tool) => tool.name).join(", ")}`);
        break;
      case "compacted":
        member.entries.push({ kind: "summary", at, text: event.summary });
        break;
      case "holdAnswered": {
        const call = member.held.get(`${runId}.${event.number}`);
        if (!call) break;
        call.answer = event;
        release(member, call);
        break;
      }
      case "checkpointed":
        this.checkpoints += 1;
        break;
      case "claimed":
        this.suspension = "";
        break;
      case "suspended":
        this.suspension = event.reason;
        break;
      case "runEnded":
        member.dequeue(runId);
        member.ending = event.status;
        if (event.status === "finished") break;
        member.note(`The run ${describeEnding(event)}`, { isBad: event.status === "failed" });
    }
  }

  /**
   * @param {TreeAgent} member
   * @param {number} at
   * @param {Extract<Event, { type: "modelReplied" }>["blocks"][number]} block
   */
  #addBlock(member, at, block) {
    if (block.type === "call") {
      /** @type {Call} */
      const call = { kind: "call", at, block };
      this.calls.set(block.id, call);
      member.entries.push(call);
    } else if (block.text) {
      const kind = block.type === "text" ? "reply" : "reasoning";
      member.entries.push({ kind, at, text: block.text });
    }
  }

  /**
   * @param {TreeAgent} member
   * @param {Extract<Event, { call: string }>} event
   */
  #applyToCall(member, event) {
    const call = this.calls.get(event.call);
    if (!call) return;
    switch (event.type) {
      case "callReviewed":
        if (!event.hold) call.review = event.reason;
        break;
      case "callHeld": {
        release(member, call);
        const id = `${event.runId}.${event.number}`;
        call.hold = { ...event, id, rootAgentId: this.root.id, heldAt: event.at };
        member.held.set(id, call);
        break;
      }
      case "callStarted":
        release(member, call);
        break;
      case "subagentStarted":
        // A subagent that is continued already has its place in the tree.
        call.subagent = this.members.get(event.childAgentId);
        if (call.subagent) break;
        call.subagent = new TreeAgent(event.childAgentId, event.name, member);
        member.children.push(call.subagent);
        this.members.set(event.childAgentId, call.subagent);
        break;
      case "callFinished":
        release(member, call);
        call.result = event;
        for (const { tally } of [member, this]) tally.calls += 1;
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

/** @param {Extract<Event, { type: "errandFinished" }>} event */
export function describeErrand({ name, outcome }) {
  if (!outcome) return `Errand ${name}`;
  return `Errand ${name} ${outcome === "error" ? "failed" : `was ${outcome}`}`;
}

/** @param {Extract<Event, { type: "runEnded" }>} event */
function describeEnding({ status, reason = "no reason was given" }) {
  if (status === "failed") return `failed: ${reason}`;
  return reason.startsWith("cancelled") ? `was ${reason}.` : `was cancelled: ${reason}`;
}
