// Computes when each request, call and subagent of a tree began and ended.
//
// The journal records when a request is answered, but not when it is sent. A request is therefore
// taken to begin with the event that made it possible.

/** @import { Event, EventOf } from "../../wire.js" */
/** @import { Call } from "../transcript/calls.js" */
/** @import { Journal } from "../transcript/journal.js" */

/**
 * @typedef {object} Bar
 * @property {"request" | "call" | "subagent" | "owner"} kind
 * @property {string} label
 * @property {string} detail
 * @property {string} agentId The agent whose transcript has the step.
 * @property {number} depth
 * @property {number} from
 * @property {Call} [call] This knows when the call stopped waiting for its turn or its approval.
 * @property {number} [startedAt] The recorded start of a call, which is kept if its owner dies.
 * @property {number} [seq] The event that ended a request.
 * @property {number} [to]
 * @property {string} [problem] The outcome, if it is not success.
 * @property {Run} [run] A subagent's own steps.
 */

/**
 * @typedef {object} Run
 * @property {Bar} whole
 * @property {string} model
 * @property {Bar[]} bars
 * @property {Set<Bar>} calls The calls that have no result yet.
 * @property {number} readyAt The time since which the run's next request could have begun.
 * @property {boolean} hasAnswered Whether the model's last reply needs no further request.
 */

/** The arguments that best describe a call, in order of preference. */
const SUBJECTS = ["command", "pattern", "path", "url", "prompt"];

export class WaterfallModel {
  /**
   * The root agent's runs that have started.
   * @type {Run[]}
   */
  roots = [];
  /** @type {Map<string, Run>} */
  #runs = new Map();
  /** @type {Map<string, Bar>} */
  #calls = new Map();
  #claimedAt = 0;
  #journal;

  /** @param {Journal} journal */
  constructor(journal) {
    this.#journal = journal;
  }

  /** @param {Event} event */
  apply(event) {
    if (event.type === "runQueued") return this.#queue(event);
    const run = this.#runs.get(event.runId);
    if (!run) return;
    const { at } = event;
    switch (event.type) {
      case "claimed":
        if (!this.roots.includes(run)) {
          this.roots.push(run);
          run.whole.from = at;
        }
        this.#claimedAt = at;
        // The new owner sends again any request that was in flight.
        for (const it of this.#runs.values()) it.readyAt = at;
        break;
      case "runStarted":
      case "modelSwitched":
        run.model = event.model;
        run.readyAt = at;
        break;
      case "modelReplied":
        addRequest(run, "Request", event);
        for (const block of event.blocks) if (block.type === "call") this.#addCall(run, block, at);
        run.hasAnswered = run.calls.size === 0 && !event.stop;
        break;
      case "replyDiscarded":
        addRequest(run, "Request", event, "discarded");
        break;
      case "overflowed":
      case "requestAdapted":
      case "reasoningDropped":
        addRequest(run, "Request", event, "refused");
        break;
      case "compacted":
        addRequest(run, "Summary", event);
        break;
      case "messagesDelivered":
      case "answerRejected":
        run.readyAt = at;
        run.hasAnswered = false;
        break;
      case "runEnded":
        if (event.status !== "finished") run.whole.problem = event.status;
        for (const bar of [run.whole, ...run.calls]) bar.to = at;
        this.#runs.delete(event.runId);
        break;
      default:
        if ("call" in event) this.#applyToCall(run, event);
    }
  }

  /** @param {EventOf<"runQueued">} event */
  #queue({ runId, agentId, prompt, at }) {
    const run =
      this.#runs.get(runId) ??
      newRun({ kind: "subagent", label: "", detail: "", agentId, depth: -1, from: at });
    run.whole.detail = prompt;
    this.#runs.set(runId, run);
  }

  /**
   * @param {Run} run
   * @param {import("../../wire.js").CallBlock} block
   * @param {number} from
   */
  #addCall(run, { id, name, input }, from) {
    const detail = SUBJECTS.map((key) => input[key]).find((it) => typeof it === "string") ?? "";
    /** @type {Bar} */
    const bar = {
      kind: "call",
      label: name,
      detail,
      from,
      call: this.#journal.calls.get(id),
      ...placeIn(run),
    };
    run.bars.push(bar);
    run.calls.add(bar);
    this.#calls.set(id, bar);
  }

  /**
   * @param {Run} run
   * @param {Event & { call?: string }} event
   */
  #applyToCall(run, event) {
    const { at, call = "" } = event;
    const bar = this.#calls.get(call);
    if (!bar) return;
    switch (event.type) {
      case "callStarted":
        bar.startedAt = at;
        break;
      case "subagentStarted": {
        const subagent = { label: event.name, agentId: event.childAgentId };
        Object.assign(bar, { kind: "subagent", ...subagent, run: newRun(bar) });
        if (bar.run) this.#runs.set(event.childRunId, bar.run);
        break;
      }
      case "callFinished":
        // A subagent's bar ends with its run, which outlasts the call if it is in the background.
        if (!bar.run) {
          // An interrupted call had ended by the time that the new owner claimed the tree.
          const isLost = event.outcome === "interrupted" && this.#claimedAt > (bar.startedAt ?? at);
          bar.to = isLost ? this.#claimedAt : bar.call?.endedAt;
          bar.problem = event.outcome;
        }
        run.calls.delete(bar);
        this.#calls.delete(call);
        run.readyAt = at;
    }
  }
}

/**
 * @param {Bar} whole
 * @returns {Run}
 */
function newRun(whole) {
  return { whole, model: "", bars: [], calls: new Set(), readyAt: whole.from, hasAnswered: false };
}

/** @param {Run} run */
const placeIn = ({ whole }) => ({ agentId: whole.agentId, depth: whole.depth + 1 });

/**
 * Returns the bar of the request that a run makes next.
 * @param {Run} run
 * @returns {Bar}
 */
function nextRequest(run) {
  return {
    kind: "request",
    label: "Request",
    detail: run.model,
    from: run.readyAt,
    ...placeIn(run),
  };
}

/**
 * @param {Run} run
 * @param {string} label
 * @param {Event} ending
 * @param {string} [problem]
 */
function addRequest(run, label, { at: to, seq }, problem) {
  run.bars.push({ ...nextRequest(run), label, to, seq, problem });
  run.readyAt = to;
}

/**
 * Lists the bars of a run, with each subagent's steps after its own bar.
 * @param {Run} root
 * @param {boolean} isRunning Whether to add the requests that have no reply yet.
 */
export function barsOf(root, isRunning) {
  /** @type {Bar[]} */
  const bars = [];
  /** @type {Bar[]} */
  const pending = [];
  /** @param {Run} run */
  function expand(run) {
    const isAsking = run.model && !run.hasAnswered && run.calls.size === 0;
    if (isRunning && isAsking && run.whole.to === undefined) pending.push(nextRequest(run));
    for (const bar of run.bars.toReversed()) pending.push(bar);
  }
  expand(root);
  for (let bar; (bar = pending.pop());) {
    bars.push(bar);
    if (bar.run) expand(bar.run);
  }
  return bars;
}
