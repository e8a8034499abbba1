import { inspect } from "node:util";
import { AbideError } from "./error.js";
import { timerDelay } from "./http.js";

/** What happens to a call whose client died: a `write` is the only one that does not run again. */
export type Effect = "read" | "idempotent" | "write";

export interface ToolContext {
  /** The same on every attempt at a call, so it serves as an idempotency key. */
  readonly callId: string;
  /** The agent that made the call, which may be a subagent. */
  readonly agentId: string;
  readonly purpose: "live" | "eval";
  /** Aborted when the call's time is up. */
  readonly signal: AbortSignal;
}

/** The model is shown a string as it is, `undefined` as nothing, and anything else as JSON. */
// eslint-disable-next-line @typescript-eslint/no-explicit-any -- only the schema knows the type
export type ToolFunction = (input: any, context: ToolContext) => unknown;

export interface ToolDefinition {
  readonly run: ToolFunction;
  /** The name of `run` by default. */
  readonly name?: string;
  /** The name by default. */
  readonly description?: string;
  /** A JSON Schema, which the server checks arguments against. Any object by default. */
  readonly inputSchema?: object;
  /** `write` by default. */
  readonly effect?: Effect;
  readonly needsApproval?: boolean;
  /** After this the model is told that the call timed out. Two minutes by default. */
  readonly timeoutMs?: number;
}

/** A tool that runs in this process. */
export type Tool = ToolFunction | ToolDefinition;

export type Toolbox = ReadonlyMap<string, ToolDefinition>;

export interface CallResult {
  readonly output: string;
  readonly isError: boolean;
}

export function toolbox(tools: readonly Tool[] = []): Toolbox {
  const byName = new Map<string, ToolDefinition>();
  for (const tool of tools) {
    const definition = typeof tool === "function" ? { run: tool } : tool;
    // JavaScript names the function in `{ run() {} }` after its key, which nobody meant.
    const isUnnamed = definition === tool && definition.run.name === "run";
    const name = definition.name ?? (isUnnamed ? "" : definition.run.name);
    if (!/^[\w-]{1,64}$/.test(name)) {
      throw new AbideError(
        "invalid_argument",
        `a tool is named ${JSON.stringify(name)}: give it a \`name\` of 1 to 64 letters, digits, _ and -`,
      );
    }
    if (byName.has(name)) throw new AbideError("invalid_argument", `two tools are named ${name}`);
    byName.set(name, definition);
  }
  return byName;
}

/** What the server is told of the tools. */
export function declare(tools: Toolbox): object[] {
  return Array.from(tools, ([name, tool]) => ({
    name,
    description: tool.description ?? name,
    inputSchema: tool.inputSchema ?? { type: "object" },
    effect: tool.effect ?? "write",
    needsApproval: tool.needsApproval ?? false,
  }));
}

/** Calls a tool. Whatever goes wrong is an error result. */
export async function invoke(
  tool: ToolDefinition,
  input: unknown,
  context: Omit<ToolContext, "signal">,
): Promise<CallResult> {
  const limitMs = tool.timeoutMs ?? 120_000;
  const control = new AbortController();
  let timer: NodeJS.Timeout | undefined;
  const timeout = new Promise((_, reject) => {
    const error = new Error(`timed out after ${limitMs} ms, and may or may not have taken effect`);
    const expire = () => {
      reject(error);
      control.abort(error);
    };
    timer = setTimeout(expire, timerDelay(limitMs));
  });
  try {
    const running = tool.run(input, { ...context, signal: control.signal });
    const value = await Promise.race([running, timeout]);
    const json = () => JSON.stringify(value) as string | undefined;
    return result(typeof value === "string" ? value : (json() ?? ""), false);
  } catch (error) {
    return result(error instanceof Error ? String(error) : inspect(error), true);
  } finally {
    clearTimeout(timer);
  }
}

/** The server refuses half a surrogate pair, which `slice` readily makes. */
function result(output: string, isError: boolean): CallResult {
  return { output: output.replace(/\p{Surrogate}/gu, "\uFFFD"), isError };
}
