import { hasEnded, type Calls, type Served } from "./calls.js";
import { AbideError } from "./error.js";
import { parseObject, timerDelay, type Http } from "./http.js";
import type { JournalEvent, RunInfo, RunResult } from "./types.js";

export interface StreamOptions {
  /** The `seq` of the last event that you have. */
  readonly after?: number;
  /** Give up with the code `timeout` after this long. The run goes on. No limit by default. */
  readonly timeoutMs?: number;
  /** Give up with the signal's reason. The run goes on. */
  readonly signal?: AbortSignal;
}

/** One reading of a stream, over as many connections as it takes. */
export class Follower {
  readonly #http: Http;
  readonly #serving: { calls: Calls; run: Served } | undefined;
  /** Its reason is what the reader is told. */
  readonly #stop = new AbortController();
  #hasLooked = false;
  #isLookQueued = false;
  #looks: Promise<unknown> = Promise.resolve();

  constructor(http: Http, serving?: { calls: Calls; run: Served }) {
    this.#http = http;
    this.#serving = serving;
  }

  async *follow(path: string, options: StreamOptions): AsyncGenerator<JournalEvent | RunResult> {
    const { timeoutMs = Infinity, signal } = options;
    const abort = () => {
      this.#stop.abort(signal?.reason);
    };
    signal?.throwIfAborted();
    signal?.addEventListener("abort", abort);
    const timer = setTimeout(() => {
      this.#stop.abort(new AbideError("timeout", `gave up after ${timeoutMs} ms; the run goes on`));
    }, timerDelay(timeoutMs)).unref();
    try {
      yield* this.#reconnecting(path, options.after);
    } catch (error) {
      this.#stop.signal.throwIfAborted();
      throw error;
    } finally {
      clearTimeout(timer);
      signal?.removeEventListener("abort", abort);
      this.#stop.abort();
    }
  }

  async *#reconnecting(path: string, after?: number): AsyncGenerator<JournalEvent | RunResult> {
    const { signal } = this.#stop;
    const backoff = this.#http.backoff();
    for (;;) {
      let result: RunInfo | undefined;
      try {
        let isOpen = false;
        for await (const message of this.#http.messages(path, after, signal)) {
          signal.throwIfAborted();
          // The first message is a greeting, which a server sends even if it then fails.
          if (isOpen) backoff.reset();
          else this.#lookForCalls();
          isOpen = true;
          if (!message) continue;

          const data = parseObject(message.data);
          if (!data) throw new AbideError("bad_response", "a stream's message is not JSON");
          if (message.name === "result") {
            result = data as unknown as RunInfo;
            break;
          }
          const event = data as JournalEvent;
          after = event.seq;
          if (event.type === "callHeld" && event.cause === "client") this.#lookForCalls();
          yield event;
        }
        if (!result) throw new AbideError("unavailable", `${this.#http.url} closed the stream`);
      } catch (error) {
        await backoff.after(error, signal);
        continue;
      }
      // A run may wait for a person and for this process at once. Its share is done first.
      if (hasEnded(result) || !(await this.#finishCalls())) {
        yield { ...result, type: "result" };
        return;
      }
    }
  }

  /** Looks in the background, once for any number of requests that come before it begins. */
  #lookForCalls(): void {
    if (this.#isLookQueued) return;
    this.#isLookQueued = true;
    this.#looks = this.#looks
      .then(() => {
        this.#isLookQueued = false;
        return this.#startCalls();
      })
      .catch(this.#fail);
  }

  async #startCalls(): Promise<Promise<boolean>[]> {
    if (!this.#serving) return [];
    // Calls that were taken before this stream began are those of a client that died.
    const takeOver = !this.#hasLooked;
    this.#hasLooked = true;
    const calls = await this.#serving.calls.start(this.#serving.run, takeOver, this.#stop.signal);
    for (const call of calls) call.catch(this.#fail);
    return calls;
  }

  /** Waits for every call that this process can serve, and says whether any ran. */
  async #finishCalls(): Promise<boolean> {
    await this.#looks;
    const calls = await this.#startCalls();
    const { signal } = this.#stop;
    signal.throwIfAborted();
    const ran = await new Promise<boolean[]>((resolve, reject) => {
      signal.addEventListener("abort", reject);
      Promise.all(calls).then(resolve, reject);
    });
    return ran.includes(true);
  }

  readonly #fail = (error: unknown): void => {
    this.#stop.abort(error);
  };
}
