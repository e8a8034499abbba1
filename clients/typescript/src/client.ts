import { randomUUID } from "node:crypto";
import { Calls } from "./calls.js";
import { AbideError } from "./error.js";
import { Follower, type StreamOptions } from "./follow.js";
import { Http, path, query } from "./http.js";
import { declare, toolbox, type Tool, type Toolbox } from "./tools.js";
import type { AgentInfo, Approval, JournalEvent, RunInfo, RunResult, Status } from "./types.js";

export type { StreamOptions };

export interface ClientOptions {
  /** `ABIDE_URL` by default, or else `http://127.0.0.1:7077`. A path in it is kept. */
  readonly url?: string | URL;
  /** `ABIDE_TOKEN` by default. */
  readonly token?: string;
  /** How long one attempt at a request may take. 30 seconds by default. */
  readonly timeoutMs?: number;
  /** How long to keep trying a server that is away. 30 seconds by default. */
  readonly retryForMs?: number;
}

interface WithTools {
  readonly tools?: readonly Tool[];
}

interface Answer {
  readonly reason?: string;
  /** Who answered, for the journal. */
  readonly by?: string;
}

/** The agents of one `abide serve`. It holds nothing that needs closing. */
export class Client {
  readonly #http: Http;
  readonly #calls: Calls;

  constructor(options: ClientOptions = {}) {
    this.#http = new Http({
      url: String(options.url ?? (process.env.ABIDE_URL || "http://127.0.0.1:7077")),
      token: options.token ?? process.env.ABIDE_TOKEN ?? "",
      timeoutMs: options.timeoutMs ?? 30_000,
      retryForMs: options.retryForMs ?? 30_000,
    });
    this.#calls = new Calls(this.#http);
  }

  /** Creates an agent, or finds the one that `key` created before. */
  async create(options: WithTools & { name?: string; key?: string } = {}): Promise<Agent> {
    const tools = toolbox(options.tools);
    const body = { name: options.name, key: options.key ?? randomUUID() };
    const { agentId } = await this.#http.post<AgentInfo>("/v1/agents", body);
    return new Agent(this.#http, this.#calls, agentId, tools);
  }

  /** Finds an agent, and puts its unfinished runs in the workers' queue. */
  async resume(agentId: string, options: WithTools = {}): Promise<Agent> {
    const tools = toolbox(options.tools);
    await this.#http.post(path`/v1/agents/${agentId}/resume`);
    return new Agent(this.#http, this.#calls, agentId, tools);
  }

  /** Root agents, latest first, fetched a page at a time. `search` is sought in names and ids. */
  async *list(
    options: { status?: readonly Status[]; search?: string; pageSize?: number } = {},
  ): AsyncGenerator<AgentInfo> {
    const filter = { status: options.status?.join(), q: options.search, limit: options.pageSize };
    let cursor: string | undefined;
    do {
      const page = await this.#http.get<{ agents: AgentInfo[]; nextCursor?: string | null }>(
        `/v1/agents${query({ ...filter, cursor })}`,
      );
      yield* page.agents;
      cursor = page.nextCursor ?? undefined;
    } while (cursor);
  }

  /** Finds a run, and gives it the functions for the tools that it was sent with. */
  async run(runId: string, options: WithTools = {}): Promise<Run> {
    const tools = toolbox(options.tools);
    const info = await this.#http.get<RunInfo>(path`/v1/runs/${runId}`);
    return new Run(this.#http, this.#calls, info, tools);
  }

  /** The approvals with no answer, oldest first: all, or those of one root agent's tree. */
  async approvals(options: { agentId?: string } = {}): Promise<Approval[]> {
    const route = `/v1/approvals${query({ agentId: options.agentId })}`;
    return (await this.#http.get<{ approvals: Approval[] }>(route)).approvals;
  }

  /** Lets a held call run. */
  async approve(id: string, { reason, by }: Answer = {}): Promise<Approval> {
    return this.#http.post(path`/v1/approvals/${id}/approve`, { reason, by });
  }

  /** Refuses a held call. The model is told the reason. */
  async deny(id: string, { reason, by }: Answer = {}): Promise<Approval> {
    return this.#http.post(path`/v1/approvals/${id}/deny`, { reason, by });
  }
}

/** One conversation. */
export class Agent {
  readonly id: string;
  readonly #http: Http;
  readonly #calls: Calls;
  readonly #tools: Toolbox;

  constructor(http: Http, calls: Calls, id: string, tools: Toolbox) {
    this.id = id;
    this.#http = http;
    this.#calls = calls;
    this.#tools = tools;
  }

  async info(): Promise<AgentInfo> {
    return this.#http.get(path`/v1/agents/${this.id}`);
  }

  /**
   * Queues a prompt, or finds the run that `key` queued before.
   *
   * `tools` replace the agent's for this run. With `retry`, a key whose run failed runs again.
   */
  async send(
    prompt: string,
    options: WithTools & { key?: string; retry?: boolean } = {},
  ): Promise<Run> {
    const tools = options.tools ? toolbox(options.tools) : this.#tools;
    const info = await this.#http.post<RunInfo>(path`/v1/agents/${this.id}/runs`, {
      prompt,
      key: options.key ?? randomUUID(),
      retry: options.retry ?? false,
      tools: declare(tools),
    });
    return new Run(this.#http, this.#calls, info, tools);
  }

  /** The run that is under way, or else the last, with the agent's tools. */
  async currentRun(): Promise<Run> {
    const { runId } = await this.info();
    if (!runId) throw new AbideError("not_found", `agent ${this.id} has had no prompt`);
    return new Run(this.#http, this.#calls, { agentId: this.id, runId }, this.#tools);
  }

  /** The events of all its runs and subagents, without end. It runs no tools. */
  watch(options: StreamOptions = {}): AsyncGenerator<JournalEvent> {
    const events = new Follower(this.#http).follow(path`/v1/agents/${this.id}/stream`, options);
    return events as AsyncGenerator<JournalEvent>;
  }

  /** Ends its unfinished runs for good. */
  async cancel(): Promise<AgentInfo> {
    return this.#http.post(path`/v1/agents/${this.id}/cancel`);
  }
}

/** One prompt, and all the work up to its answer. */
export class Run {
  readonly id: string;
  readonly agentId: string;
  readonly #http: Http;
  readonly #calls: Calls;
  readonly #tools: Toolbox;

  constructor(http: Http, calls: Calls, ids: { agentId: string; runId: string }, tools: Toolbox) {
    this.id = ids.runId;
    this.agentId = ids.agentId;
    this.#http = http;
    this.#calls = calls;
    this.#tools = tools;
  }

  async info(): Promise<RunInfo> {
    return this.#http.get(path`/v1/runs/${this.id}`);
  }

  /** Its tree's events, each once and in order, and then its result. Meanwhile its tools run. */
  stream(options: StreamOptions = {}): AsyncGenerator<JournalEvent | RunResult> {
    const run = { agentId: this.agentId, runId: this.id, tools: this.#tools };
    const follower = new Follower(this.#http, { calls: this.#calls, run });
    return follower.follow(path`/v1/runs/${this.id}/stream`, options);
  }

  /** Runs its tools until it has ended or waits for a person. Check the `status`. */
  async wait(options: Omit<StreamOptions, "after"> = {}): Promise<RunResult> {
    for await (const event of this.stream(options)) {
      if (event.type === "result") return event;
    }
    throw new Error("unreachable: a run's stream ends with its result");
  }

  /** Ends it for good. */
  async cancel(): Promise<RunInfo> {
    return this.#http.post(path`/v1/runs/${this.id}/cancel`);
  }
}
