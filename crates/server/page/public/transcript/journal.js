// Computes a tree's agents and their transcripts from its events.

/** @import { Event, EventOf, Status, Usage, Wire } from "../../wire.js" */
/** @import { Tone } from "../ui/widgets.js" */
import { needsApproval } from "../client/api.js";
import { Calls } from "./calls.js";
import { noteOf } from "./notes.js";

/**
 * @typedef {object} Message
 * @property {"prompt" | "steer" | "reply" | "answer" | "reasoning" | "summary"} kind
 * @property {number} seq
 * @property {number} at
 * @property {string} text
 * @property {string} [by]
 * @property {string} [invocation] The slash command that `text` is the expansion of.
 * @property {Wire["StoredAttachment"][]} [attachments]
 * @property {string} [delivery] Why the model has not received the message, if it has not.
 * @property {boolean} [isDraft] Whether the text is still arriving.
 */
/** @typedef {import("./calls.js").Call} Call */
/** @typedef {{ kind: "note", seq: number, text: string, tone: Tone }} Note */
/** @typedef {{ kind: "report", seq: number, text: string, subagent: TreeAgent, outcome?: string }} Report */
/** @typedef {Call | Message | Note | Report} Entry */

/** Counts of steps, tokens and money. */
export class Tally {
  steps = 0;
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
   * Steers by id. Each moves to the transcript when the model receives it, or no longer can.
   * @type {Map<string, Message & { runId: string }>}
   */
  steers = new Map();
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
   * @param {string} id
   * @param {string} [delivery] Why the model will not receive the steer.
   */
  settleSteer(id, delivery) {
    const steer = this.steers.get(id);
    if (steer) this.entries.push(Object.assign(steer, { delivery }));
    this.steers.delete(id);
  }

  /** @param {string} runId */
  dequeue(runId) {
    const prompt = this.queued.get(runId);
    if (prompt) this.entries.push(Object.assign(prompt, { delivery: undefined }));
    this.task = prompt?.text ?? this.task;
    this.queued.delete(runId);
  }
}

export class Journal {
  tally = new Tally();
  checkpoints = 0;

  /** @param {string} rootId */
  constructor(rootId) {
    this.root = new TreeAgent(rootId, "");
    this.members = new Map([[rootId, this.root]]);
    this.calls = new Calls(rootId);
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
    this.#addEntries(member, event);
    this.calls.apply(member, event);
    const [text, tone = "plain"] = noteOf(event) ?? [];
    if (text) {
      // A note can precede the start of its run, but not its prompt.
      member.dequeue(event.runId);
      member.entries.push({ kind: "note", seq: event.seq, text, tone });
    }
    switch (event.type) {
      case "runStarted":
        member.model = event.model;
        member.ending = undefined;
        break;
      case "modelSwitched":
        member.model = event.model;
        break;
      case "subagentStarted":
        this.#addSubagent(member, event);
        break;
      case "checkpointed":
        this.checkpoints += 1;
        break;
      case "runEnded":
        member.ending = event.status;
    }
  }

  /**
   * @param {TreeAgent} member
   * @param {Event} event
   */
  #addEntries(member, event) {
    const { seq, at, runId } = event;
    const { entries } = member;
    switch (event.type) {
      case "runQueued": {
        const { prompt: text, by, invocation, attachments } = event;
        const details = { by, invocation, attachments, delivery: "Queued" };
        return member.queued.set(runId, { kind: "prompt", seq, at, text, ...details });
      }
      case "runStarted":
        return member.dequeue(runId);
      case "steered": {
        const [text, by] = [event.text, event.fromParent ? member.parent?.name : event.by];
        const delivery = "The model will receive this before its next request.";
        return member.steers.set(event.id, { kind: "steer", seq, at, runId, text, by, delivery });
      }
      case "steerChecked": {
        const { decision = "pass", reason = "a guard refused it" } = event.verdict;
        if (decision === "pass" || decision === "allow") return;
        return member.settleSteer(event.id, `Not delivered: ${reason}`);
      }
      case "messagesDelivered":
        return event.steers?.forEach((id) => member.settleSteer(id));
      case "modelReplied":
        for (const block of event.blocks) {
          const kind = block.type === "text" ? "reply" : "reasoning";
          if (block.type === "call") entries.push(this.calls.add(member, event, block));
          else if (block.text.trim()) entries.push({ kind, seq, at, text: block.text });
        }
        return;
      case "answerAccepted":
        return entries.push({ kind: "answer", seq, at, text: event.output });
      case "compacted":
        return entries.push({ kind: "summary", seq, at, text: event.summary });
      case "subagentReported": {
        const { output: text, outcome } = event;
        const subagent = this.calls.get(event.call)?.subagent;
        return subagent && entries.push({ kind: "report", seq, text, subagent, outcome });
      }
      case "runEnded":
        member.dequeue(runId);
        for (const [id, steer] of member.steers) {
          if (steer.runId === runId)
            member.settleSteer(id, "The run ended before its model received this.");
        }
    }
  }

  /**
   * @param {TreeAgent} member
   * @param {EventOf<"subagentStarted">} event
   */
  #addSubagent(member, { call: callId, childAgentId, name }) {
    // A subagent that is continued already has its place in the tree.
    let subagent = this.members.get(childAgentId);
    if (!subagent) {
      subagent = new TreeAgent(childAgentId, name, member);
      member.children.push(subagent);
      this.members.set(childAgentId, subagent);
    }
    const call = this.calls.get(callId);
    if (call) call.subagent = subagent;
  }
}
