import { randomUUID } from "node:crypto";
import { hasCode } from "./error.js";
import { path, type Http } from "./http.js";
import { invoke, type Toolbox, type ToolDefinition } from "./tools.js";
import type { RunInfo } from "./types.js";

interface Call {
  readonly id: string;
  readonly callId: string;
  readonly agentId: string;
  readonly tool: string;
  readonly input: unknown;
  readonly purpose: "live" | "eval";
  readonly takenBy?: string | null;
}

/** A run, and the functions that this process has for it. */
export interface Served {
  readonly agentId: string;
  readonly runId: string;
  readonly tools: Toolbox;
}

export function hasEnded(run: RunInfo): boolean {
  return ["finished", "failed", "cancelled"].includes(run.status);
}

/** The calls that one client runs. A call outlives the stream that found it. */
export class Calls {
  readonly #http: Http;
  readonly #inHand = new Map<string, Promise<boolean>>();

  constructor(http: Http) {
    this.#http = http;
  }

  /**
   * Starts the calls that wait for `run`'s tools.
   *
   * Gives each call that is now in hand, as a promise of whether it ran here.
   */
  async start(run: Served, takeOver: boolean, signal: AbortSignal): Promise<Promise<boolean>[]> {
    if (run.tools.size === 0) return [];
    const { calls } = await this.#http.get<{ calls: Call[] }>(
      path`/v1/agents/${run.agentId}/calls`,
      signal,
    );
    if (calls.length === 0) return [];
    // The list is the whole agent's. Unless this run is under way, the calls are another run's,
    // whose tools may be other functions with the same names.
    const now = await this.#http.get<RunInfo>(path`/v1/runs/${run.runId}`, signal);
    if (now.status === "queued" || hasEnded(now)) return [];

    return calls.flatMap((call) => {
      const tool = run.tools.get(call.tool);
      let work = this.#inHand.get(call.id);
      if (!work && tool && (takeOver || !call.takenBy)) {
        work = this.#serve(call, tool).finally(() => this.#inHand.delete(call.id));
        this.#inHand.set(call.id, work);
      }
      return work ? [work] : [];
    });
  }

  async #serve(call: Call, tool: ToolDefinition): Promise<boolean> {
    // The id is new for each attempt at a call, so the server can never take a second attempt
    // for a repeat of the first one's request, and let a write run twice.
    const take = { clientId: randomUUID(), takeOver: Boolean(call.takenBy) };
    const resultPath = path`/v1/calls/${call.id}/result`;
    try {
      const { run } = await this.#http.post<{ run: boolean }>(
        path`/v1/calls/${call.id}/take`,
        take,
      );
      if (!run) return false;
      const { callId, agentId, purpose } = call;
      const result = await invoke(tool, call.input, { callId, agentId, purpose });
      await this.#http.post(resultPath, result).catch((error: unknown) => {
        if (!hasCode(error, "too_large")) throw error;
        const output = `The tool ran, but its result is too large to send: ${error.message}`;
        return this.#http.post(resultPath, { output, isError: true });
      });
      return true;
    } catch (error) {
      // The call was cancelled or taken over meanwhile.
      if (hasCode(error, "conflict", "not_found")) return false;
      throw error;
    }
  }
}
