/** Drives `abide stdio`. See docs/reference/stdio.md. */

import { spawn, type ChildProcess, type ChildProcessWithoutNullStreams } from "node:child_process";
import { EventEmitter, on, once } from "node:events";
import { Socket } from "node:net";
import { findBinary } from "./binary.js";
import { errorFor, invalid, ProcessExitedError, type AbideError } from "./error.js";
import { parseObject, query } from "./http.js";
import { encodeBody, isFrameworkRoute, type Item, type Transport } from "./transport.js";
import type { RunInfo, Wire } from "./types.js";

/** The version of abide that this package works with. */
export const VERSION = "0.1.0";
const STDERR_CHARACTERS = 2000;
const EXIT_MS = 10_000;

/** The options of a child process, which cannot be used with `url`. */
export interface ChildOptions {
  /** The store's URL, such as `sqlite:state.db`. Defaults to the store that `abide ls` uses. */
  readonly store?: string;
  /** The URL of a separate store for large values. */
  readonly blobs?: string;
  /** The directory in which tools run. Defaults to the current directory. */
  readonly workspace?: string;
  /** The directory of a project whose agent these options extend. */
  readonly project?: string;
  /** The path of the abide binary. Defaults to `ABIDE_BINARY`, or to the installed binary. */
  readonly binary?: string;
}

/** Answers the process's calls. Neither function may reject. */
export interface Callbacks {
  tool(call: Wire["ToolCallFrame"], signal: AbortSignal): Promise<Wire["CallResult"]>;
  guard(call: Wire["GuardCallFrame"], signal: AbortSignal): Promise<Wire["GuardVerdict"]>;
}

type Reply = Wire["ResponseFrame" | "EventFrame" | "DeltaFrame"];

/**
 * An abide process.
 *
 * The process keeps the program alive only while a request or a stream is open. It exits by itself
 * when the program does.
 */
export class Child implements Transport {
  readonly retryForMs = 0;
  readonly #binary: string;
  readonly #callbacks: Callbacks | undefined;
  readonly #process: ChildProcessWithoutNullStreams;
  readonly #exited: Promise<void>;
  /** The open requests. Each emits `reply` for its frames, or `error` if the process ends. */
  readonly #requests = new Map<number, EventEmitter>();
  readonly #calls = new Map<number, AbortController>();
  #lastId = 0;
  #isReady = false;
  #stderr = "";
  /** Why the process cannot be used any more. */
  #failure: AbideError | undefined;

  constructor(options: ChildOptions, cwd: string, callbacks?: Callbacks, flags: string[] = []) {
    const { store, blobs, workspace, project, binary } = options;
    const locations = { store, blobs, workspace, project };
    for (const [name, value] of Object.entries<unknown>({ ...locations, binary })) {
      if (value !== undefined && typeof value !== "string") {
        throw invalid(`${name} must be a string`);
      }
    }
    this.#binary = findBinary(binary);
    this.#callbacks = callbacks;
    try {
      this.#process = spawn(this.#binary, ["stdio", ...flags], { cwd });
    } catch (error) {
      throw this.#badBinary(`cannot be started (${String(error)})`);
    }
    // If Node cannot create the pipes, it leaves them unset and emits an error later.
    if (!(this.#process as ChildProcess).stdin) {
      this.#process.on("error", () => undefined);
      throw errorFor("unavailable", "abide cannot be started: there are too many open files");
    }
    this.#exited = new Promise((resolve) => {
      this.#process.on("error", (error) => {
        this.#fail(this.#badBinary(`cannot be started (${error.message})`));
        resolve();
      });
      this.#process.on("close", (code, signal) => {
        this.#fail(this.#exitError(code, signal));
        resolve();
      });
    });
    // A write fails only if the process has ended, and the `close` event reports why.
    this.#process.stdin.on("error", () => undefined);
    this.#process.stderr.setEncoding("utf8").on("data", (text: string) => {
      this.#stderr = (this.#stderr + text).slice(-STDERR_CHARACTERS);
      if (this.#isReady) process.stderr.write(text);
    });
    let partial = "";
    this.#process.stdout.setEncoding("utf8").on("data", (text: string) => {
      const [first = "", ...rest] = text.split("\n");
      const lines = [partial + first, ...rest];
      partial = lines.pop() ?? "";
      for (const line of lines) this.#receive(line);
    });
    this.#send({ type: "hello", protocol: 1, version: VERSION, ...locations });
  }

  get<Body>(path: string): Promise<Body> {
    return this.#request("GET", path) as Promise<Body>;
  }

  async download(path: string): Promise<Uint8Array> {
    return Buffer.from((await this.get<{ data: string }>(path)).data, "base64");
  }

  async post<Body>(path: string, body: object = {}): Promise<Body> {
    encodeBody(body, path);
    return (await this.#request("POST", path, body)) as Body;
  }

  async *stream(
    path: string,
    from: { after: number | undefined; deltas: boolean },
    signal: AbortSignal,
  ): AsyncGenerator<Item> {
    signal.throwIfAborted();
    const { id, replies } = this.#open("GET", path + query(from));
    try {
      const frames = on(replies, "reply", { signal }) as AsyncIterable<[Reply]>;
      yield { type: "alive" };
      for await (const [frame] of frames) {
        if (frame.type !== "response") {
          yield frame;
          continue;
        }
        if (frame.status === 204) throw errorFor("not_found", "the agent has been deleted");
        yield { type: "result", result: bodyOf(frame) as RunInfo };
        return;
      }
    } finally {
      if (this.#forget(id)) this.#send({ type: "cancel", id });
    }
  }

  /** Stops the process, and waits until it has released its agents. */
  async close(): Promise<void> {
    this.#fail(errorFor("closed", "the abide process has been closed"));
    await this.#exited;
  }

  async #request(method: string, path: string, body?: object): Promise<unknown> {
    const [frame] = (await once(this.#open(method, path, body).replies, "reply")) as unknown[];
    return bodyOf(frame as Wire["ResponseFrame"]);
  }

  #open(method: string, path: string, body?: object): { id: number; replies: EventEmitter } {
    if (this.#failure) throw this.#failure;
    const id = ++this.#lastId;
    // A stream whose signal was aborted has no listener, and an unheard `error` would be thrown.
    const replies = new EventEmitter().on("error", () => undefined);
    this.#requests.set(id, replies);
    this.#updateRefs();
    this.#send({ type: "request", id, method, path, body });
    return { id, replies };
  }

  /** Removes a request, and returns whether it was open. */
  #forget(id: number): boolean {
    const wasOpen = this.#requests.delete(id);
    this.#updateRefs();
    return wasOpen;
  }

  #updateRefs(): void {
    const { stdin, stdout, stderr } = this.#process;
    const isAwaited = this.#requests.size > 0 || this.#failure !== undefined;
    const pipes = [stdin, stdout, stderr].filter((pipe) => pipe instanceof Socket);
    for (const handle of [this.#process, ...pipes]) {
      if (isAwaited) handle.ref();
      else handle.unref();
    }
  }

  #send(frame: Wire["ClientFrame"]): void {
    if (this.#failure) return;
    let line = JSON.stringify(frame);
    if (frame.type !== "request" || !isFrameworkRoute(frame.path)) {
      // An unpaired surrogate, which `slice` can easily produce, would be a fatal error.
      line = line.replace(/\\(?:\\|ud[89a-f]..)/g, (escape) =>
        escape === "\\\\" ? escape : "\uFFFD",
      );
    }
    this.#process.stdin.write(`${line}\n`);
  }

  #receive(line: string): void {
    if (this.#failure) return;
    const frame = parseObject(line) as Wire["ServerFrame"] | undefined;
    switch (frame?.type) {
      case "ready":
        this.#isReady = true;
        // Earlier output was held back, because it belongs in the error if the process fails.
        if (this.#stderr) process.stderr.write(this.#stderr);
        break;
      case "fatal":
        this.#fail(
          frame.version === VERSION
            ? errorFor(frame.error.code, frame.error.message)
            : this.#badBinary(`is version ${frame.version}`),
        );
        break;
      case "response":
      case "event":
      case "delta":
        this.#requests.get(frame.id)?.emit("reply", frame);
        if (frame.type === "response") this.#forget(frame.id);
        break;
      case "toolCall":
      case "guardCall":
        if (this.#callbacks) void this.#answer(frame, this.#callbacks);
        break;
      case "abort":
        this.#calls.get(frame.id)?.abort();
        break;
      case undefined:
        this.#fail(this.#badBinary("does not speak abide's protocol"));
        this.#process.kill();
    }
  }

  async #answer(
    call: Wire["ToolCallFrame" | "GuardCallFrame"],
    callbacks: Callbacks,
  ): Promise<void> {
    const { id } = call;
    const control = new AbortController();
    const { signal } = control;
    this.#calls.set(id, control);
    const answer: Wire["ClientFrame"] =
      call.type === "toolCall"
        ? { type: "toolResult", id, result: await callbacks.tool(call, signal) }
        : { type: "guardResult", id, result: await callbacks.guard(call, signal) };
    this.#calls.delete(id);
    if (!signal.aborted) this.#send(answer);
  }

  /** Fails every request. Calls stay unanswered, so that they count as interrupted. */
  #fail(error: AbideError): void {
    if (this.#failure) return;
    this.#failure = error;
    this.#process.stdin.end();
    const timer = setTimeout(() => this.#process.kill("SIGKILL"), EXIT_MS).unref();
    void this.#exited.then(() => {
      clearTimeout(timer);
    });
    for (const replies of this.#requests.values()) replies.emit("error", error);
    for (const call of this.#calls.values()) call.abort(error);
    this.#requests.clear();
    this.#updateRefs();
  }

  #exitError(code: number | null, signal: string | null): AbideError {
    const stderr = this.#stderr.trim();
    if (signal) return new ProcessExitedError(`was killed by ${signal}`, stderr);
    const ending = `exited with code ${String(code)}`;
    if (this.#isReady) return new ProcessExitedError(ending, stderr);
    return this.#badBinary(`${ending} before it was ready${stderr && ` (${stderr})`}`);
  }

  #badBinary(problem: string): AbideError {
    return errorFor(
      "bad_binary",
      `${this.#binary} ${problem}. This package needs abide ${VERSION}. Install a release of ` +
        "abide-client, which includes it, and unset ABIDE_BINARY and the binary option. You can " +
        "also point either of them at a build of that version.",
    );
  }
}

function bodyOf({ status, body }: Wire["ResponseFrame"]): unknown {
  if (status < 400) return body;
  const { code, message } = body as Wire["ApiError"];
  throw errorFor(code, message, { status });
}
