// When a tree was worked on, stopped, died and resumed, computed from its events.

/** @import { Event } from "../wire.js" */
/** @import { Journal } from "./journal.js" */
/** @import { Tone } from "./widgets.js" */
import { isForPerson } from "./api.js";
import { duration } from "./format.js";
import { howItWent } from "./journal.js";

/** @typedef {{ at: number, tone: Tone, title: string, detail: string, agentId?: string }} Moment */
/** @typedef {{ state: "working" | "stopped" | "dead", from: number, to?: number }} Span */

/** @type {Record<string, string>} */
const SUSPENSIONS = {
  approval: "Paused for an approval",
  client: "Paused for a client’s tool",
  stopped: "Stopped",
  limit: "Stopped at a limit",
  outage: "Stopped by an outage",
  settings: "Stopped by its settings",
  crashLoop: "Stopped after repeated crashes",
};

/** @type {Record<string, [Tone, string]>} */
const ENDINGS = {
  finished: ["good", "Finished"],
  failed: ["bad", "Failed"],
  cancelled: ["plain", "Cancelled"],
};

/** These need no lease, so they are no sign that the owner lives. */
const FROM_ANYONE = ["runQueued", "cancelRequested", "holdAnswered", "callTaken", "callReturned"];

export class Chronicle {
  /** @type {Moment[]} */
  moments = [];
  /**
   * The time from each root run's first claim to its end. The last is open until then.
   * @type {Span[]}
   */
  spans = [];
  /**
   * The process that has the tree, as far as the journal knows, and its last sign of life.
   * @type {{ name: string, seenAt: number } | undefined}
   */
  #owner;
  #journal;

  /** @param {Journal} journal It must be given each event first. */
  constructor(journal) {
    this.#journal = journal;
  }

  /**
   * The death of the latest owner, supposing that it is dead. A process cannot record its own.
   * @returns {Moment | undefined}
   */
  death() {
    if (!this.#owner) return undefined;
    const detail = `${this.#owner.name} went silent after this, without letting the tree go`;
    return { at: this.#owner.seenAt, tone: "bad", title: "Died", detail };
  }

  /** @param {Event} event */
  apply(event) {
    const isRoot = event.agentId === this.#journal.root.id;
    if (event.type === "claimed") {
      this.#claim(event);
    } else {
      const told = this.#tell(event, isRoot);
      const agentId = isRoot ? undefined : event.agentId;
      if (told) this.moments.push({ at: event.at, detail: "", agentId, ...told });
    }
    if (this.#owner && !FROM_ANYONE.includes(event.type)) this.#owner.seenAt = event.at;
    if (event.type === "suspended" || (event.type === "runEnded" && isRoot)) {
      this.#owner = undefined;
      this.#enter(event.type === "suspended" ? "stopped" : undefined, event.at);
    }
  }

  /** @param {Extract<Event, { type: "claimed" }>} event */
  #claim({ at, holder }) {
    const death = this.death();
    if (death) {
      this.moments.push(death);
      this.#enter("dead", death.at);
    }
    const pause = this.#open();
    const after = pause ? `, after ${duration(at - pause.from)}` : "";
    const title = pause ? "Resumed" : "Started";
    this.moments.push({ at, tone: "busy", title, detail: `by ${holder}${after}` });
    this.#owner = { name: holder, seenAt: at };
    this.#enter("working", at);
  }

  /**
   * @param {Event} event
   * @param {boolean} isRoot
   * @returns {Partial<Moment> & Pick<Moment, "tone" | "title"> | false | undefined}
   */
  #tell(event, isRoot) {
    switch (event.type) {
      case "runQueued": {
        const by = event.origin ? ` by ${event.origin.kind} ${event.origin.name}` : "";
        return isRoot && { tone: "plain", title: `Prompted${by}`, detail: event.prompt };
      }
      case "errandPutOff":
        return { tone: "warn", title: "An errand was put off", detail: event.reason };
      case "errandFinished":
        return {
          tone: event.outcome ? "warn" : "plain",
          title: howItWent(event),
          detail: event.output,
        };
      case "suspended": {
        const by = this.#owner ? `${this.#owner.name} let the tree go: ` : "";
        const title = SUSPENSIONS[event.cause] ?? "Stopped";
        return { tone: "warn", title, detail: by + event.reason };
      }
      case "subagentStarted":
        return { tone: "plain", title: "Subagent started", agentId: event.childAgentId };
      case "callHeld":
        if (!isForPerson(event)) return false;
        return { tone: "warn", title: `Asked to run ${event.tool}`, detail: event.reason };
      case "holdAnswered":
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
        return isRoot && { tone: "warn", title: "Asked to cancel", detail: `by ${event.by}` };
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
        return { tone, title, detail: event.reason ?? "" };
      }
    }
  }

  #open() {
    const last = this.spans.at(-1);
    return last?.to === undefined ? last : undefined;
  }

  /**
   * @param {Span["state"] | undefined} state
   * @param {number} at
   */
  #enter(state, at) {
    const open = this.#open();
    if (open) open.to = at;
    if (state) this.spans.push({ state, from: at });
  }
}
