// Collects the replies that are still arriving.

/** @import { Delta, Event } from "../../wire.js" */
/** @import { Message } from "./journal.js" */

export class Drafts {
  /** @type {Map<string, { reasoning: Message, reply: Message }>} */
  #byAgent = new Map();

  /** @param {Delta | Event} item */
  apply(item) {
    const { type, agentId } = item;
    if (type === "replyRestarted" || type === "modelReplied") this.#byAgent.delete(agentId);
    if (type !== "textDelta" && type !== "reasoningDelta") return;
    const draft = this.#byAgent.get(agentId) ?? {
      reasoning: blank("reasoning"),
      reply: blank("reply"),
    };
    this.#byAgent.set(agentId, draft);
    draft[type === "textDelta" ? "reply" : "reasoning"].text += item.text;
  }

  /** A new stream sends each draft from its start, so call this when a stream ends. */
  clear() {
    this.#byAgent.clear();
  }

  /** @param {string} agentId */
  of(agentId) {
    return Object.values(this.#byAgent.get(agentId) ?? {}).filter(({ text }) => text !== "");
  }
}

/**
 * @param {"reasoning" | "reply"} kind
 * @returns {Message}
 */
function blank(kind) {
  return { kind, seq: 0, at: Date.now(), text: "", isDraft: true };
}
