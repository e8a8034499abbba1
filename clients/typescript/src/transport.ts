import { errorFor } from "./error.js";
import type { Delta, JournalEvent, RunInfo } from "./types.js";

/** The API's limit on the body of a request. */
export const MAX_BODY_BYTES = 10 * 1024 * 1024;
/** The limit for another framework's data, which leaves room for the rest of a 64 MiB frame. */
const MAX_FRAMEWORK_BYTES = 60 * 1024 * 1024;

/** Returns whether a route stores another framework's data, which must arrive unchanged. */
export function isFrameworkRoute(path: string): boolean {
  return path.startsWith("/v1/frameworks/");
}

/** An item of a stream. An `alive` item shows only that the stream is open. */
export type Item =
  | { readonly type: "alive" }
  | { readonly type: "event"; readonly event: JournalEvent }
  | { readonly type: "delta"; readonly delta: Delta }
  | { readonly type: "result"; readonly result: RunInfo };

/** Carries requests to the runs API, over HTTP or over a child process's pipes. */
export interface Transport {
  /** How long to keep reopening a stream that has failed. */
  readonly retryForMs: number;
  get<Reply>(path: string, signal?: AbortSignal): Promise<Reply>;
  /** Returns the exact bytes of a route that serves a file. */
  download(path: string): Promise<Uint8Array>;
  post<Reply>(path: string, input?: object): Promise<Reply>;
  /** Opens a stream once. The stream ends with a `result` item, or throws. */
  stream(
    path: string,
    from: { after: number | undefined; deltas: boolean },
    signal: AbortSignal,
  ): AsyncGenerator<Item>;
  /** Stops a child process, and waits for it to exit. A server has nothing to close. */
  close(): Promise<void>;
}

/** Returns the body of a request as JSON, or throws if the API would refuse its size. */
export function encodeBody(input: object, path = ""): string {
  const body = JSON.stringify(input);
  const bytes = Buffer.byteLength(body);
  const limit = isFrameworkRoute(path) ? MAX_FRAMEWORK_BYTES : MAX_BODY_BYTES;
  if (bytes <= limit) return body;
  throw errorFor(
    "too_large",
    `the request has ${bytes} bytes, but the limit is ${limit >> 20} MiB`,
  );
}
