/**
 * Lets the Cursor SDK use an abide server as its store.
 *
 * The types in this module match the SDK's types structurally, so you can use this package without
 * installing the SDK.
 *
 * @module
 */

/** A reference to the checkpoint blob at the root of an agent's conversation. */
export interface CursorCheckpointRef {
  readonly schemaVersion: 1;
  readonly rootBlobId: string;
}

/** A Cursor SDK agent. Fields that are not listed here are stored too. */
export interface CursorAgent {
  readonly agentId: string;
  readonly cwd: string;
  readonly status: "idle" | "running" | "error" | "archived";
  readonly createdAt: number;
  readonly updatedAt: number;
  readonly name?: string | null;
  readonly activeRunId?: string | null;
  readonly latestCheckpoint?: CursorCheckpointRef | null;
  /** Treat this field as a secret, because it contains the agent's encryption key. */
  readonly sdkMetadata?: Record<string, unknown>;
}

/**
 * A Cursor SDK run. Fields that are not listed here, such as `model` and `usage`, are stored too.
 */
export interface CursorRun {
  readonly runId: string;
  readonly agentId: string;
  readonly turnNumber: number;
  readonly status: "queued" | "running" | "finished" | "error" | "cancelled" | "expired";
  readonly createdAt: number;
  readonly updatedAt: number;
  readonly result?: string | null;
  readonly error?: string | null;
}

/**
 * An event to append. If the run already has an event with the same `idempotencyKey`, this event is
 * not appended.
 */
export interface NewCursorEvent {
  readonly runId: string;
  readonly eventType: string;
  readonly payload?: unknown;
  readonly payloadRef?: string | null;
  readonly idempotencyKey?: string | null;
}

/** A stored event. */
export interface CursorEvent extends Required<NewCursorEvent> {
  readonly seq: number;
  readonly offset: string;
  readonly createdAt: number;
}

/** The settings for connecting to an abide server. */
export interface CursorStoreOptions {
  /** The server's base URL, such as `http://127.0.0.1:8080`. It may include a path prefix. */
  readonly url: string | URL;
  /** The token to authenticate with. */
  readonly token: string;
  /** How long one call may take. Defaults to one minute. */
  readonly timeoutMs?: number;
}

/**
 * The error for a failed call. If `code` is `unavailable`, a write may or may not have been
 * applied.
 */
export class CursorStoreError extends Error {
  override readonly name = "CursorStoreError";
  /** The Connect error code, such as `not_found` or `already_exists`. */
  readonly code: string;

  constructor(code: string, message: string, options?: ErrorOptions) {
    super(message, options);
    this.code = code;
  }
}

type Ids<Key extends string> = Readonly<Partial<Record<Key, readonly string[]>>>;

interface Paging {
  readonly cursor?: string;
  readonly limit?: number;
}

interface Page<Item> {
  readonly items: readonly Item[];
  readonly nextCursor?: string;
}

interface BlobName {
  readonly agentId: string;
  readonly blobId: string;
}

interface NamedBlob extends BlobName {
  readonly data: Uint8Array;
}

/** The interface that the Cursor SDK calls `LocalAgentStore`. */
export interface CursorStore {
  readonly agents: {
    get(input: { agentId: string }): Promise<CursorAgent | null>;
    create(input: { agent: CursorAgent }): Promise<CursorAgent>;
    update(input: { agent: CursorAgent }): Promise<CursorAgent>;
    list(input?: { filter?: Paging & { cwd?: string } }): Promise<Page<CursorAgent>>;
    delete(input: { filter: Ids<"agentIds"> & { cwd?: string } }): Promise<void>;
  };
  readonly runs: {
    get(input: { agentId: string; runId: string }): Promise<CursorRun | null>;
    create(input: { run: CursorRun }): Promise<CursorRun>;
    update(input: { run: CursorRun }): Promise<CursorRun>;
    list(input?: { filter?: Paging & Ids<"agentIds" | "runIds"> }): Promise<Page<CursorRun>>;
    delete(input: { filter: Ids<"agentIds" | "runIds"> }): Promise<void>;
  };
  readonly runEvents: {
    append(input: NewCursorEvent): Promise<CursorEvent>;
    list(input: {
      runId: string;
      afterOffset?: string | null;
      limit?: number;
    }): Promise<{ readonly items: readonly CursorEvent[]; readonly nextOffset?: string }>;
    delete(input: { filter: Ids<"runIds"> }): Promise<void>;
  };
  readonly checkpoints: {
    get(input: BlobName): Promise<Uint8Array | null>;
    create(input: NamedBlob): Promise<void>;
    update(input: NamedBlob): Promise<void>;
    list(input?: { filter?: Paging & Ids<"agentIds" | "blobIds"> }): Promise<Page<string>>;
    delete(input: { filter: Ids<"agentIds" | "blobIds"> }): Promise<void>;
  };
}

/**
 * Returns a store to pass to the Cursor SDK as `local.store`. The store does not need to be closed.
 */
export function cursorStore(options: CursorStoreOptions): CursorStore {
  const url = new URL(options.url);
  url.pathname = `${url.pathname.replace(/\/$/, "")}/sdk.v1.SdkStoreCallbackService/CallStore`;

  const read =
    <Output>(substore: string, method: string) =>
    async (input: object = {}) =>
      (await post(url, options, { substore, method, input })) as Output;
  const write = (substore: string, method: string) => async (input: object) => {
    await post(url, options, { substore, method, input });
  };
  const writeBlob = (method: string) => (blob: NamedBlob) =>
    write("checkpoints", method)({ ...blob, data: Buffer.from(blob.data).toString("base64") });

  return {
    agents: {
      get: read("agents", "get"),
      create: read("agents", "create"),
      update: read("agents", "update"),
      list: read("agents", "list"),
      delete: write("agents", "delete"),
    },
    runs: {
      get: read("runs", "get"),
      create: read("runs", "create"),
      update: read("runs", "update"),
      list: read("runs", "list"),
      delete: write("runs", "delete"),
    },
    runEvents: {
      append: read("runEvents", "append"),
      list: read("runEvents", "list"),
      delete: write("runEvents", "delete"),
    },
    checkpoints: {
      async get(name) {
        const { data } = await read<{ data?: string }>("checkpoints", "get")(name);
        return data === undefined ? null : new Uint8Array(Buffer.from(data, "base64"));
      },
      create: writeBlob("create"),
      update: writeBlob("update"),
      list: read("checkpoints", "list"),
      delete: write("checkpoints", "delete"),
    },
  };
}

interface Reply {
  readonly output?: unknown;
  readonly code?: string;
  readonly message?: string;
}

async function post(url: URL, options: CursorStoreOptions, call: object): Promise<unknown> {
  const request: RequestInit = {
    method: "POST",
    headers: { authorization: `Bearer ${options.token}`, "content-type": "application/json" },
    body: JSON.stringify(call),
    // An agent's document contains its encryption key, so never follow a redirect to another host.
    redirect: "manual",
    signal: AbortSignal.timeout(options.timeoutMs ?? 60_000),
  };
  let response: Response;
  let text: string;
  try {
    response = await fetch(url, request);
    text = await response.text();
  } catch (cause) {
    throw new CursorStoreError("unavailable", `no response from abide at ${url.origin}`, { cause });
  }
  const reply = parse(text);
  if (response.ok && reply?.output !== undefined) return reply.output;
  throw new CursorStoreError(
    reply?.code ?? (response.status >= 500 ? "unavailable" : "unknown"),
    reply?.message ??
      `the ${String(response.status)} response from ${url.origin} is not from abide: check the URL`,
  );
}

/**
 * Parses a reply, or returns `null` if it is not JSON, as with a proxy's error page. The parser's
 * error is discarded because it would quote the text.
 */
function parse(text: string): Reply | null {
  try {
    return JSON.parse(text) as Reply | null;
  } catch {
    return null;
  }
}
