import { setTimeout as sleep } from "node:timers/promises";
import { AbideError, errorFor, hasCode, type ErrorCode } from "./error.js";
import { SseParser, type Message } from "./sse.js";
import { encodeBody, type Item, type Transport } from "./transport.js";

/**
 * The server sends a comment every 10 seconds, so a connection that is silent for this long is
 * dead.
 */
const STREAM_SILENCE_MS = 30_000;

export interface ServerOptions {
  /**
   * The server's address, which may include a path prefix. Defaults to `ABIDE_URL`, or to
   * `http://127.0.0.1:7077` if that is unset.
   */
  readonly url?: string | URL;
  /** The token to authenticate with. Defaults to `ABIDE_TOKEN`. */
  readonly token?: string;
  /** How long one attempt at a request may take. Defaults to 30 seconds. */
  readonly timeoutMs?: number;
  /** How long to keep retrying while the server is unavailable. Defaults to 30 seconds. */
  readonly retryForMs?: number;
}

/** Returns the address that a `Client` uses if it is given none. */
export function defaultUrl(): string {
  return process.env.ABIDE_URL || "http://127.0.0.1:7077";
}

/** Builds a URL path, escaping each interpolated id so that it forms exactly one segment. */
export function path(parts: TemplateStringsArray, ...ids: string[]): string {
  const segments = ids.map((id) => {
    // URL parsers resolve dot segments even when they are escaped.
    if (typeof id !== "string" || /^\.{0,2}$|\p{Surrogate}/u.test(id)) {
      throw errorFor("invalid_argument", `${JSON.stringify(id)} is not a valid id`);
    }
    return encodeURIComponent(id);
  });
  return String.raw(parts, ...segments);
}

/** Builds a query string from the parameters that are set. */
export function query(parameters: Record<string, string | number | boolean | undefined>): string {
  const search = new URLSearchParams();
  for (const [name, value] of Object.entries(parameters)) {
    if (value !== undefined && value !== "" && value !== false) search.set(name, String(value));
  }
  return search.size > 0 ? `?${search.toString()}` : "";
}

/**
 * Caps a timer's delay. A longer delay, such as `Infinity`, would make the timer fire immediately.
 */
export function timerDelay(delayMs: number): number {
  return Math.min(delayMs, 2 ** 31 - 1);
}

/** Manages the delays between retries during one outage. */
export class Backoff {
  readonly #limitMs: number;
  #since: number | undefined;
  #delayMs = 0;

  constructor(limitMs: number) {
    this.#limitMs = limitMs;
  }

  /** Marks the outage as over, so that the next failure starts a new retry period. */
  reset(): void {
    this.#since = undefined;
  }

  /**
   * Sleeps until the next attempt. Throws `error` if it is permanent or the retry period is over.
   */
  async after(error: unknown, signal?: AbortSignal): Promise<void> {
    if (!hasCode(error, "unavailable", "timeout")) throw error;
    this.#delayMs = this.#since === undefined ? 100 : Math.min(this.#delayMs * 2, 2000);
    this.#since ??= performance.now();
    const leftMs = this.#since + this.#limitMs - performance.now();
    if (leftMs <= 0) throw error;
    await sleep(Math.min(leftMs, this.#delayMs * (0.5 + Math.random() / 2)), null, { signal });
  }
}

/** Sends requests to one server. Every request that the client makes is safe to retry. */
export class Http implements Transport {
  readonly url: string;
  readonly #token: string;
  readonly #timeoutMs: number;
  readonly retryForMs: number;

  constructor(options: ServerOptions) {
    const address = String(options.url ?? defaultUrl());
    const url = URL.canParse(address) ? new URL(address) : undefined;
    if (!url || !/^https?:$/.test(url.protocol) || url.username || url.password) {
      throw errorFor(
        "invalid_argument",
        "the URL must be like http://127.0.0.1:7077, with no user or password: check url or ABIDE_URL",
      );
    }
    // Validate the token here, because fetch would include an invalid header in its error message.
    this.#token = (options.token ?? process.env.ABIDE_TOKEN ?? "").trim();
    if (!/^[ -~]+$/.test(this.#token)) {
      throw errorFor(
        "invalid_argument",
        "the token is missing or is not printable ASCII: pass `token` or set ABIDE_TOKEN",
      );
    }
    this.url = url.origin + url.pathname.replace(/\/+$/, "");
    this.#timeoutMs = options.timeoutMs ?? 30_000;
    this.retryForMs = options.retryForMs ?? 30_000;
  }

  get<Reply>(path: string, signal?: AbortSignal): Promise<Reply> {
    return this.#request(path, { method: "GET" }, this.#readJson, signal) as Promise<Reply>;
  }

  download(path: string): Promise<Uint8Array> {
    return this.#request(path, { method: "GET" }, async (response) => {
      // No route serves a file as HTML, so this is another server's page.
      if (response.headers.get("content-type")?.includes("html")) {
        throw this.#responseError(response, "");
      }
      return Buffer.from(await response.arrayBuffer());
    });
  }

  async post<Reply>(path: string, input: object = {}): Promise<Reply> {
    // The server may close the connection on an oversized body, which would look like an outage.
    const body = encodeBody(input, path);
    return (await this.#request(path, { method: "POST", body }, this.#readJson)) as Reply;
  }

  async *stream(
    path: string,
    { after, deltas }: { after: number | undefined; deltas: boolean },
    signal: AbortSignal,
  ): AsyncGenerator<Item> {
    for await (const message of this.#messages(path + query({ deltas }), after, signal)) {
      if (!message) {
        yield { type: "alive" };
        continue;
      }
      const data = parseObject(message.data);
      if (!data) throw errorFor("bad_response", "a message in the stream is not JSON");
      const type = message.name === "result" || message.name === "delta" ? message.name : "event";
      yield { type, [type]: data } as Item;
      if (type === "result") return;
    }
    throw errorFor("unavailable", `${this.url} closed the stream`);
  }

  close(): Promise<void> {
    return Promise.resolve();
  }

  /** Opens one connection and yields its messages, with `undefined` for each comment. */
  async *#messages(
    path: string,
    after: number | undefined,
    signal: AbortSignal,
  ): AsyncGenerator<Message | undefined> {
    const connection = new AbortController();
    const close = () => {
      connection.abort();
    };
    signal.throwIfAborted();
    signal.addEventListener("abort", close);
    try {
      const headers: Record<string, string> = { accept: "text/event-stream" };
      if (after !== undefined) headers["last-event-id"] = String(after);
      const response = await this.#withTimeout(this.#timeoutMs, connection, () =>
        this.#fetch(path, { headers, signal: connection.signal }),
      );
      if (!response.body || !response.headers.get("content-type")?.includes("event-stream")) {
        throw this.#responseError(response, "");
      }
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      const parser = new SseParser();
      for (;;) {
        const chunk = await this.#withTimeout(STREAM_SILENCE_MS, connection, () => reader.read());
        if (chunk.done) return;
        yield* parser.feed(chunk.value);
      }
    } finally {
      signal.removeEventListener("abort", close);
      close();
    }
  }

  readonly #readJson = async (response: Response): Promise<unknown> => {
    const reply = parseObject(await response.text());
    if (!reply && response.status !== 204) throw this.#responseError(response, "");
    return reply;
  };

  async #request<Reply>(
    path: string,
    init: RequestInit,
    read: (response: Response) => Promise<Reply>,
    signal?: AbortSignal,
  ): Promise<Reply> {
    const backoff = new Backoff(this.retryForMs);
    for (;;) {
      const attempt = new AbortController();
      try {
        return await this.#withTimeout(this.#timeoutMs, attempt, async () => {
          const response = await this.#fetch(path, {
            ...init,
            signal: signal ? AbortSignal.any([signal, attempt.signal]) : attempt.signal,
          });
          return read(response);
        });
      } catch (error) {
        await backoff.after(error, signal);
      }
    }
  }

  async #fetch(
    path: string,
    init: Omit<RequestInit, "headers"> & { headers?: object },
  ): Promise<Response> {
    const response = await fetch(this.url + path, {
      ...init,
      headers: {
        ...init.headers,
        authorization: `Bearer ${this.#token}`,
        "content-type": "application/json",
      },
      redirect: "manual",
    });
    if (!response.ok) throw this.#responseError(response, await response.text());
    return response;
  }

  /** Runs a network operation, aborting it after `limitMs`. Any failure becomes an `AbideError`. */
  async #withTimeout<T>(
    limitMs: number,
    control: AbortController,
    work: () => Promise<T>,
  ): Promise<T> {
    const timer = setTimeout(() => {
      control.abort(new Error(`received nothing for ${limitMs} ms`));
    }, timerDelay(limitMs));
    try {
      return await work();
    } catch (error) {
      if (error instanceof AbideError) throw error;
      // Keep only the message, because a parser's error object contains the bytes that it was
      // parsing.
      const cause = error instanceof Error && error.cause instanceof Error ? error.cause : error;
      const why = cause instanceof Error && cause.message ? cause.message : "no connection";
      throw errorFor(
        "unavailable",
        this.#redact(
          `no response from ${this.url} (${why}): check that \`abide serve\` is running`,
        ),
      );
    } finally {
      clearTimeout(timer);
    }
  }

  #responseError({ status, headers }: Response, text: string): AbideError {
    const answer = { status, requestId: headers.get("x-request-id") ?? undefined };
    const { code, message } = parseObject(text) ?? {};
    if (typeof code === "string" && typeof message === "string") {
      return errorFor(code as ErrorCode, this.#redact(message), answer);
    }
    // A proxy sends its own error response if the server is down, or if a body exceeds the proxy's
    // limit.
    const isOutage = status >= 502 && status <= 504;
    return errorFor(
      isOutage ? "unavailable" : status === 413 ? "too_large" : "bad_response",
      `the ${status} response from ${this.url} is not from abide: check the URL and any proxy`,
      answer,
    );
  }

  #redact(text: string): string {
    return text.replaceAll(this.#token, "[token]");
  }
}

export function parseObject(text: string): Record<string, unknown> | undefined {
  try {
    const value: unknown = JSON.parse(text);
    return value instanceof Object ? (value as Record<string, unknown>) : undefined;
  } catch {
    return undefined;
  }
}
