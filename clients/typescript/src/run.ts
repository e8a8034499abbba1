import { hasEnded } from "./calls.js";
import type { Connection } from "./connection.js";
import { errorFor, RunNotFinishedError, type AbideError } from "./error.js";
import { Follower, type StreamOptions, type WaitOptions } from "./follow.js";
import { path } from "./http.js";
import { checkOptions, type Names } from "./options.js";
import { validate } from "./schema.js";
import type { Toolbox } from "./tools.js";
import type { Delta, JournalEvent, RunInfo, RunResult } from "./types.js";

/** New limits for a run. A limit that is left out stays as it is. */
export interface RaiseOptions {
  readonly maxSteps?: number;
  readonly maxTokens?: number;
  readonly maxCostUsd?: number;
  /** Who raises the limits, which is recorded in the journal. */
  readonly by?: string;
}

const RAISE: Names<RaiseOptions> = { maxSteps: true, maxTokens: true, maxCostUsd: true, by: true };

/**
 * A run, which is one prompt and all of the work that leads to its answer.
 *
 * `Output` is the type of the answer. `Live` is the type of the deltas that streams have by default.
 */
export class Run<Output = unknown, Live extends Delta = Delta> {
  readonly id: string;
  readonly agentId: string;
  readonly #connection: Connection;
  readonly #tools: Toolbox;
  readonly #schema: object | undefined;
  #ended: RunResult<Output> | undefined;

  constructor(
    connection: Connection,
    ids: { agentId: string; runId: string },
    tools: Toolbox,
    schema?: object,
  ) {
    this.id = ids.runId;
    this.agentId = ids.agentId;
    this.#connection = connection;
    this.#tools = tools;
    this.#schema = schema;
  }

  async info(): Promise<RunInfo> {
    return this.#connection.transport.get(path`/v1/runs/${this.id}`);
  }

  /**
   * Streams the events of the run's tree and its text as it arrives, followed by the run's result.
   *
   * Each event is delivered once and in order. After a `replyRestarted` item, discard that agent's
   * deltas since its last `modelReplied` event. Closing the stream does not stop the run.
   */
  stream(
    options: StreamOptions & { deltas: false },
  ): AsyncGenerator<JournalEvent | RunResult<Output>>;
  stream(
    options: StreamOptions & { deltas: true },
  ): AsyncGenerator<JournalEvent | Delta | RunResult<Output>>;
  stream(options?: StreamOptions): AsyncGenerator<JournalEvent | Live | RunResult<Output>>;
  async *stream(
    options: StreamOptions = {},
  ): AsyncGenerator<JournalEvent | Delta | RunResult<Output>> {
    const { transport, calls, approvals, deltas } = this.#connection;
    const run = { agentId: this.agentId, runId: this.id, tools: this.#tools };
    const seen = new Set<string>();
    const follower = new Follower(transport, async (isFirst, signal) => {
      const started = await Promise.all([
        calls?.start(run, isFirst, signal).then(observed) ?? [],
        approvals.start(this.agentId, seen, signal).then(observed),
      ]);
      return started.flat();
    });
    for await (const item of follower.follow(path`/v1/runs/${this.id}/stream`, options, deltas)) {
      yield item.type === "result" ? await this.#resultOf(item) : item;
    }
  }

  /**
   * Waits until the run has ended or needs a person, and returns its result.
   *
   * A failed run is a result, not an error, so check the result's `status` or read its `output`.
   */
  async wait(options: WaitOptions = {}): Promise<RunResult<Output>> {
    checkOptions("wait", options, { timeoutMs: true, signal: true });
    options.signal?.throwIfAborted();
    if (this.#ended) return this.#ended;
    for await (const event of this.stream({ ...options, deltas: false })) {
      if (event.type === "result") return event;
    }
    throw new Error("unreachable: a run's stream ends with its result");
  }

  /** Cancels the run. A cancelled run cannot be resumed. */
  async cancel(): Promise<RunInfo> {
    const { transport, approvals } = this.#connection;
    const info = await transport.post<RunInfo>(path`/v1/runs/${this.id}/cancel`);
    await approvals.refresh(this.agentId);
    return info;
  }

  /**
   * Raises the limits of a server's run that has stopped at one, and continues the run.
   *
   * A limit cannot exceed the server's own. Without a server, call `Agent.resume` with new `limits`
   * and `lift` instead.
   */
  async raiseLimits(options: RaiseOptions): Promise<RunInfo> {
    checkOptions("raiseLimits", options, RAISE);
    return this.#connection.transport.post(path`/v1/runs/${this.id}/limits`, options);
  }

  async #resultOf(info: RunInfo): Promise<RunResult<Output>> {
    const result = { ...info } as RunResult<Output>;
    if (info.status !== "finished") {
      withholdOutput(result, () => new RunNotFinishedError(info));
    } else if (!this.#schema) {
      Object.assign(result, { output: info.output ?? info.text });
    } else {
      const checked = await validate(this.#schema, info.output);
      if ("value" in checked) {
        Object.assign(result, { output: checked.value });
      } else {
        const message = `the answer of run ${this.id} does not fit its schema: ${checked.problems}`;
        withholdOutput(result, () => errorFor("bad_output", message));
      }
    }
    if (hasEnded(info)) this.#ended = result;
    return result;
  }
}

/** Makes reading `output` throw. The field is hidden, so the result can be logged and copied. */
function withholdOutput(result: object, error: () => AbideError): void {
  Object.defineProperty(result, "output", {
    enumerable: false,
    get() {
      throw error();
    },
  });
}

/** Keeps a rejection from counting as unhandled before the follower has received the promise. */
function observed(work: Promise<boolean>[]): Promise<boolean>[] {
  for (const promise of work) promise.catch(() => undefined);
  return work;
}
