import { randomUUID } from "node:crypto";
import { Agent } from "./agent.js";
import type { Answer } from "./approvals.js";
import { Calls } from "./calls.js";
import { Remote } from "./connection.js";
import { History } from "./history.js";
import { defaultUrl, path, type ServerOptions } from "./http.js";
import { SERVER } from "./open.js";
import { checkOptions } from "./options.js";
import { Run } from "./run.js";
import { toolbox, type Tool } from "./tools.js";
import type { AgentInfo, Approval, RunInfo } from "./types.js";

export type ClientOptions = ServerOptions;

interface WithTools {
  readonly tools?: readonly Tool[];
}

/**
 * A client for one `abide serve` server. The client does not need to be closed.
 *
 * The constructor throws an `AbideError` if the URL or the token is missing or malformed. Each
 * method rejects with an `AbideError` if its request fails.
 */
export class Client extends History {
  readonly #connection: Remote;

  constructor(options: ClientOptions = {}) {
    checkOptions("Client", options, SERVER);
    super({ ...options, url: options.url ?? defaultUrl() });
    this.#connection = new Remote(this.transport, new Calls(this.transport), { deltas: false });
  }

  /** Creates an agent, or returns the agent that was already created with `key`. */
  async create(options: WithTools & { name?: string; key?: string } = {}): Promise<Agent<never>> {
    checkOptions("client.create", options, { name: true, key: true, tools: true });
    const tools = toolbox(options.tools);
    const body = { name: options.name, key: options.key ?? randomUUID() };
    const { agentId } = await this.transport.post<AgentInfo>("/v1/agents", body);
    return new Agent(this.#connection, agentId, tools);
  }

  /** Puts an existing agent's unfinished runs in the workers' queue, and returns the agent. */
  async resume(agentId: string, options: WithTools = {}): Promise<Agent<never>> {
    checkOptions("client.resume", options, { tools: true });
    const tools = toolbox(options.tools);
    await this.transport.post(path`/v1/agents/${agentId}/resume`);
    return new Agent(this.#connection, agentId, tools);
  }

  /**
   * Returns an existing run.
   *
   * Pass `tools` to provide the functions for the client tools that the run was started with.
   */
  async run(runId: string, options: WithTools = {}): Promise<Run<unknown, never>> {
    checkOptions("client.run", options, { tools: true });
    const tools = toolbox(options.tools);
    const info = await this.transport.get<RunInfo>(path`/v1/runs/${runId}`);
    return new Run(this.#connection, info, tools);
  }

  /**
   * Returns the pending approvals, oldest first.
   *
   * Pass the id of a root agent to list only the approvals in that agent's tree.
   */
  async approvals(options: { agentId?: string } = {}): Promise<Approval[]> {
    checkOptions("client.approvals", options, { agentId: true });
    return this.#connection.approvals.list(options.agentId);
  }

  /** Returns one approval or question, with its answer if it has one. */
  async approval(id: string): Promise<Approval> {
    return this.#connection.approvals.get(id);
  }

  /** Approves a pending call, so that it can run. */
  async approve(id: string, answer: Answer = {}): Promise<Approval> {
    return this.#connection.approvals.decide(id, "approve", answer);
  }

  /** Denies a pending call. The model is told the reason. */
  async deny(id: string, answer: Answer = {}): Promise<Approval> {
    return this.#connection.approvals.decide(id, "deny", answer);
  }

  /** Answers a question, which is an approval whose `cause` is `question`. */
  async answer(id: string, text: string, options: Pick<Answer, "by"> = {}): Promise<Approval> {
    return this.#connection.approvals.answer(id, text, options);
  }
}
