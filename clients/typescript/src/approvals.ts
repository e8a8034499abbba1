import { hasCode, invalid } from "./error.js";
import { path, query } from "./http.js";
import { checkOptions } from "./options.js";
import type { Transport } from "./transport.js";
import type { Approval } from "./types.js";

export interface Answer {
  readonly reason?: string;
  /** The name of the person who answered, which is recorded in the journal. */
  readonly by?: string;
}

/** Whether a call may run. `undefined` leaves the approval pending. */
export type Decision = boolean | (Answer & { readonly approved: boolean }) | undefined;

/** A question from an agent. */
export interface Question extends Approval {
  readonly question: string;
  /** The answers that the agent suggests. */
  readonly options: readonly string[];
}

type Handler<Input, Output> = (
  input: Input,
  context: { readonly signal: AbortSignal },
) => Output | Promise<Output>;

export interface Handlers {
  /** Decides whether a call that needs approval may run. It is called during `stream` and `wait`. */
  readonly onApproval?: Handler<Approval, Decision>;
  /** Answers a question, or returns `undefined` to leave it pending. */
  readonly onQuestion?: Handler<Question, string | undefined>;
}

/** Lists and answers approvals. */
export class Approvals {
  readonly #transport: Transport;
  readonly #handlers: Handlers;
  readonly #asking = new Map<string, { control: AbortController; work: Promise<boolean> }>();

  constructor(transport: Transport, handlers: Handlers = {}) {
    this.#transport = transport;
    this.#handlers = handlers;
  }

  async list(agentId?: string, signal?: AbortSignal): Promise<Approval[]> {
    const route = `/v1/approvals${query({ agentId })}`;
    return (await this.#transport.get<{ approvals: Approval[] }>(route, signal)).approvals;
  }

  async get(id: string): Promise<Approval> {
    return this.#transport.get(path`/v1/approvals/${id}`);
  }

  async decide(id: string, verdict: "approve" | "deny", answer: Answer): Promise<Approval> {
    checkOptions(verdict, answer, { reason: true, by: true });
    return this.#transport.post(path`/v1/approvals/${id}/${verdict}`, answer);
  }

  async answer(id: string, text: string, options: Pick<Answer, "by">): Promise<Approval> {
    checkOptions("answer", options, { by: true });
    return this.#transport.post(path`/v1/approvals/${id}/answer`, { text, ...options });
  }

  /**
   * Passes the agent's pending approvals to the handlers, except those in `seen`, and adds them to
   * `seen`.
   *
   * Returns a promise for each open handler, which resolves to whether the approval was settled.
   */
  async start(
    agentId: string,
    seen: Set<string>,
    signal: AbortSignal,
  ): Promise<Promise<boolean>[]> {
    if (!this.#handlers.onApproval && !this.#handlers.onQuestion) return [];
    for (const approval of await this.#pending(agentId, signal)) {
      const { id } = approval;
      if (!seen.has(id) && !this.#asking.has(id)) {
        const control = new AbortController();
        const abandoned = new Promise<boolean>((resolve) => {
          control.signal.addEventListener("abort", () => {
            resolve(true);
          });
        });
        const work = Promise.race([this.#ask(approval, control.signal), abandoned]);
        this.#asking.set(id, { control, work: work.finally(() => this.#asking.delete(id)) });
      }
      seen.add(id);
    }
    return Array.from(this.#asking.values(), ({ work }) => work);
  }

  /** Stops waiting for every handler. */
  abandon(): void {
    for (const { control } of this.#asking.values()) control.abort();
  }

  /** Stops waiting for the handlers whose approvals have been answered or cancelled. */
  async refresh(agentId: string): Promise<void> {
    if (this.#asking.size > 0) await this.#pending(agentId);
  }

  /** Lists the pending approvals, and stops waiting for the handlers of any others. */
  async #pending(agentId: string, signal?: AbortSignal): Promise<Approval[]> {
    // A handler that starts during the request may have a newer approval than the list does.
    const asking = [...this.#asking];
    const pending = await this.list(agentId, signal);
    for (const [id, { control }] of asking) {
      if (!pending.some((approval) => approval.id === id)) control.abort();
    }
    return pending;
  }

  async #ask(approval: Approval, signal: AbortSignal): Promise<boolean> {
    const { id, cause, input } = approval;
    let sent: Promise<Approval>;
    if (cause === "question") {
      const question = { ...approval, question: input.question, options: input.options ?? [] };
      const text = await this.#handlers.onQuestion?.(question as Question, { signal });
      if (text === undefined || signal.aborted) return false;
      sent = this.answer(id, text, {});
    } else {
      const decision = await this.#handlers.onApproval?.(approval, { signal });
      if (decision === undefined || signal.aborted) return false;
      const { approved, ...answer } =
        typeof decision === "object" ? { ...decision } : { approved: decision };
      // A string such as "no" must not count as consent.
      if (typeof approved !== "boolean") {
        throw invalid("onApproval must return true, false, { approved, reason } or undefined");
      }
      sent = this.decide(id, approved ? "approve" : "deny", answer);
    }
    await sent.catch((error: unknown) => {
      // Somebody else answered first, or the run was cancelled.
      if (!hasCode(error, "conflict", "not_found")) throw error;
    });
    return true;
  }
}
