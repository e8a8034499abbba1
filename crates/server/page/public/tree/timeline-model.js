// Computes the timeline from a tree's events: when the tree ran, stopped, crashed and resumed.

/** @import { Event, Status } from "../../wire.js" */
/** @import { Journal } from "../transcript/journal.js" */
/** @import { Tone } from "../ui/widgets.js" */
import { needsApproval } from "../client/api.js";
import { clock, duration } from "../ui/format.js";
import { describeErrand } from "../transcript/notes.js";

/** @typedef {{ at: number, tone: Tone, title: string, detail: string, agentId?: string }} TimelineItem */
/** @typedef {{ state: keyof SPAN_LABELS, from: number, to?: number, owner: string }} Span */

/**
 * A process cannot record its own death. It may have worked for all of the time between its last
 * event and the next owner's claim, or for none of it, so that time counts as unknown. A
 * cancel leaves the same events whether or not the owner is alive, so the time before it is unrecorded.
 */
export const SPAN_LABELS = {
  working: "Working",
  stopped: "Stopped",
  unknown: "Working or dead",
  unrecorded: "Unrecorded",
};

/** @type {Record<string, string>} */
const SUSPENSIONS = {
  approval: "Paused for an approval",
  client: "Paused for a client’s tool",
  stopped: "Stopped",
  limit: "Stopped at a limit",
  outage: "Stopped by an outage",
  settings: "Stopped by its settings",
  crashLoop: "Stopped after repeated crashes",
  loop: "Stopped in a loop",
};

/** @type {Record<string, [Tone, string]>} */
const ENDINGS = {
  finished: ["good", "Finished"],
  failed: ["bad", "Failed"],
  cancelled: ["plain", "Cancelled"],
};

/** Events that can be committed without a lease, and so do not show that the owner is alive. */
const UNLEASED_EVENTS = [
  "runQueued",
  "cancelRequested",
  "steered",
  "holdAnswered",
  "callTaken",
  "callReturned",
];

export class TimelineModel {
  /** @type {TimelineItem[]} */
  items = [];
  /**
   * The periods between each root run's first claim and its end. The last span has no `to` until
   * the run ends.
   * @type {Span[]}
   */
  spans = [];
  /**
   * The tree's owner according to the journal, and the time of that owner's last event.
   * @type {{ name: string, seenAt: number } | undefined}
   */
  #owner;
  #journal;

  /** @param {Journal} journal Apply each event to the journal before applying it here. */
  constructor(journal) {
    this.#journal = journal;
  }

  /**
   * Returns a timeline item for the death of the latest owner, assuming that it has died. The
   * journal has no such event, because a process cannot record its own death.
   * @returns {TimelineItem | undefined}
   */
  death() {
    if (!this.#owner) return undefined;
    const { name, seenAt } = this.#owner;
    const detail = `${name} stopped responding at an unknown time after its last event, at ${clock(seenAt)}`;
    return { at: seenAt, tone: "bad", title: "Died", detail };
  }

  /**
   * Returns the spans, with any open span ended at the current time.
   * @param {Status} status The tree's status, which tells whether its owner is alive.
   * @returns {Required<Span>[]}
   */
  spansUntilNow(status) {
    const now = Date.now();
    const dead = status === "interrupted" ? this.#owner : undefined;
    const all = this.spans.map((span) => ({ ...span, to: span.to ?? dead?.seenAt ?? now }));
    return dead
      ? [...all, { state: "unknown", from: dead.seenAt, to: now, owner: dead.name }]
      : all;
  }

  /** @param {Event} event */
  apply(event) {
    const isRoot = event.agentId === this.#journal.root.id;
    if (event.type === "claimed") {
      this.#claim(event);
    } else {
      const description = this.#describe(event, isRoot);
      const agentId = isRoot ? undefined : event.agentId;
      if (description) this.items.push({ at: event.at, detail: "", agentId, ...description });
    }
    if (event.type === "cancelRequested" && isRoot && this.#openSpan()?.state === "working") {
      this.#startSpan("unrecorded", this.#owner?.seenAt ?? event.at);
    }
    if (UNLEASED_EVENTS.includes(event.type)) return;
    if (event.type === "suspended" || (event.type === "runEnded" && isRoot)) {
      this.#startSpan(event.type === "suspended" ? "stopped" : undefined, event.at);
      this.#owner = undefined;
    } else if (this.#owner) {
      this.#owner.seenAt = event.at;
      // An owner that has background commands keeps the tree while it waits for an answer.
      this.#startSpan(event.type === "answerAwaited" ? "stopped" : "working", event.at);
    }
  }

  /** @param {Extract<Event, { type: "claimed" }>} event */
  #claim({ at, holder }) {
    const death = this.death();
    if (death) {
      this.items.push(death);
      this.#startSpan("unknown", death.at);
    }
    const pause = this.#openSpan();
    const since = death ? "the last event" : "it stopped";
    const after = pause ? `, ${duration(at - pause.from)} after ${since}` : "";
    const title = pause ? "Resumed" : "Started";
    this.items.push({ at, tone: "busy", title, detail: `by ${holder}${after}` });
    this.#owner = { name: holder, seenAt: at };
    this.#startSpan("working", at);
  }

  /**
   * @param {Event} event
   * @param {boolean} isRoot
   * @returns {Partial<TimelineItem> & Pick<TimelineItem, "tone" | "title"> | false | undefined}
   */
  #describe(event, isRoot) {
    switch (event.type) {
      case "runQueued": {
        const by = event.origin ? ` by ${event.origin.kind} ${event.origin.name}` : "";
        return isRoot && { tone: "plain", title: `Prompted${by}`, detail: event.prompt };
      }
      case "errandPutOff":
        return { tone: "warn", title: "An errand was postponed", detail: event.reason };
      case "errandFinished":
        return {
          tone: event.outcome ? "warn" : "plain",
          title: describeErrand(event),
          detail: event.output,
        };
      case "answerAwaited":
        return { tone: "warn", title: SUSPENSIONS[event.cause] ?? "Paused", detail: event.reason };
      case "suspended": {
        const by = this.#owner ? `${this.#owner.name} released the tree: ` : "";
        const title = SUSPENSIONS[event.cause] ?? "Stopped";
        return { tone: "warn", title, detail: by + event.reason };
      }
      case "subagentStarted":
        return {
          tone: "plain",
          title: event.background ? "Subagent started in the background" : "Subagent started",
          detail: String(this.#journal.calls.get(event.call)?.block.input.prompt ?? ""),
          agentId: event.childAgentId,
        };
      case "callHeld":
        if (!needsApproval(event)) return false;
        if (event.cause === "question") {
          return { tone: "warn", title: "Asked a question", detail: event.reason };
        }
        return { tone: "warn", title: `Asked to run ${event.tool}`, detail: event.reason };
      case "holdAnswered":
        if (event.text) {
          return { tone: "good", title: "Answered", detail: `by ${event.by}: ${event.text}` };
        }
        return {
          tone: event.approved ? "good" : "bad",
          title: event.approved ? "Approved" : "Denied",
          detail: `by ${event.by}${event.reason ? `: ${event.reason}` : ""}`,
        };
      case "callFinished": {
        const title = `A call to ${this.#journal.calls.get(event.call)?.block.name} was interrupted`;
        const detail = "It may or may not have taken effect, and was not run again";
        return event.outcome === "interrupted" && { tone: "warn", title, detail };
      }
      case "cancelRequested":
        return (
          isRoot && { tone: "warn", title: "Cancellation requested", detail: `by ${event.by}` }
        );
      case "steered":
        return { tone: "plain", title: `Steered by ${event.by}`, detail: event.text };
      case "modelSwitched":
        return { tone: "plain", title: "Model switched", detail: `to ${event.model}` };
      case "compacted":
        return { tone: "plain", title: "Older messages summarised" };
      case "checkpointed": {
        const detail = event.warnings?.join("; ") ?? "";
        return detail !== "" && { tone: "warn", title: "Some files were not saved", detail };
      }
      case "runEnded": {
        const [tone, title] = ENDINGS[event.status] ?? ["plain", event.status];
        const task = isRoot ? "" : this.#journal.members.get(event.agentId)?.task;
        return { tone, title, detail: event.reason ?? task ?? "" };
      }
    }
  }

  #openSpan() {
    const last = this.spans.at(-1);
    return last?.to === undefined ? last : undefined;
  }

  /**
   * @param {Span["state"] | undefined} state
   * @param {number} at
   */
  #startSpan(state, at) {
    const open = this.#openSpan();
    if (open && open.state === state) return;
    if (open) open.to = at;
    if (state) this.spans.push({ state, from: at, owner: this.#owner?.name ?? "" });
  }
}
