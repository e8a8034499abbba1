import { hasEnded, type Calls, type RunWithTools } from "./calls.js";
import { AbideError } from "./error.js";
import { parseObject, timerDelay, type Http } from "./http.js";
import type { JournalEvent, RunInfo, RunResult } from "./types.js";

export interface StreamOptions {
  /** The `seq` of the last event that you received. The stream starts after that event. */
  readonly after?: number;
  /**
   * Fails with the code `timeout` after this long. The run continues. By default there is no limit.
   */
  readonly timeoutMs?: number;
  /** Fails with the signal's reason when the signal is aborted. The run continues. */
  readonly signal?: AbortSignal;
}

/** Reads one event stream, and reconnects whenever the connection is lost. */
export class Follower {
  readonly #http: Http;
  readonly #serving: { calls: Calls; run: RunWithTools } | undefined;
  /** Stops the stream. The abort reason is thrown to the code that is reading the stream. */
  readonly #stop = new AbortController();
  #hasChecked = false;
  #isCheckQueued = false;
  #checks: Promise<unknown> = Promise.resolve();

  constructor(http: Http, serving?: { calls: Calls; run: RunWithTools }) {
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
      this.#stop.abort(
        new AbideError("timeout", `gave up waiting after ${timeoutMs} ms; the run continues`),
      );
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
          // The server sends the first message even if it fails straight afterwards, so that
          // message does not count as progress.
          if (isOpen) backoff.reset();
          else this.#checkForCalls();
          isOpen = true;
          if (!message) continue;

          const data = parseObject(message.data);
          if (!data) throw new AbideError("bad_response", "a message in the stream is not JSON");
          if (message.name === "result") {
            result = data as unknown as RunInfo;
            break;
          }
          const event = data as JournalEvent;
          after = event.seq;
          if (event.type === "callHeld" && event.cause === "client") this.#checkForCalls();
          yield event;
        }
        if (!result) throw new AbideError("unavailable", `${this.#http.url} closed the stream`);
      } catch (error) {
        await backoff.after(error, signal);
        continue;
      }
      // A run can be waiting for both a person and this client. Finish this client's calls before
      // reporting the result.
      if (hasEnded(result) || !(await this.#finishCalls())) {
        yield { ...result, type: "result" };
        return;
      }
    }
  }

  /** Checks for calls in the background. Requests made before the check starts share one check. */
  #checkForCalls(): void {
    if (this.#isCheckQueued) return;
    this.#isCheckQueued = true;
    this.#checks = this.#checks
      .then(() => {
        this.#isCheckQueued = false;
        return this.#startCalls();
      })
      .catch(this.#fail);
  }

  async #startCalls(): Promise<Promise<boolean>[]> {
    if (!this.#serving) return [];
    // Assume that calls claimed before this stream started belong to a client that died.
    const takeOver = !this.#hasChecked;
    this.#hasChecked = true;
    const calls = await this.#serving.calls.start(this.#serving.run, takeOver, this.#stop.signal);
    for (const call of calls) call.catch(this.#fail);
    return calls;
  }

  /** Waits for every call that this process can run, and returns whether it ran any. */
  async #finishCalls(): Promise<boolean> {
    await this.#checks;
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
