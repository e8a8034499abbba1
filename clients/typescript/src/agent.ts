/// <reference lib="esnext.disposable" preserve="true" />

import { randomUUID } from "node:crypto";
import type { Answer } from "./approvals.js";
import { hasEnded } from "./calls.js";
import { connect, type Connection } from "./connection.js";
import { errorFor } from "./error.js";
import { base64, type Attachment } from "./files.js";
import { Follower, type StreamOptions } from "./follow.js";
import { path } from "./http.js";
import { checkArray, checkOptions, type Names } from "./options.js";
import { Run } from "./run.js";
import { toJsonSchema, type Infer } from "./schema.js";
import { AGENT, type AgentOptions } from "./settings.js";
import { toolbox, type Tool, type Toolbox } from "./tools.js";
import type { AgentInfo, Applied, Approval, Delta, Diff } from "./types.js";
import type { JournalEvent, RunInfo, Steered } from "./types.js";

export interface CreateOptions extends AgentOptions {
  /** Identifies the agent. Creating an agent with the same key again returns the same agent. */
  readonly key?: string;
  /** The name that listings show. */
  readonly name?: string;
}

export interface SendOptions<Schema extends object | undefined = object> {
  /** Identifies the run. Sending the same key again continues that run, or returns its result. */
  readonly key?: string;
  /** A Standard Schema or a JSON Schema that the answer must fit. */
  readonly output?: Schema;
  readonly attachments?: readonly Attachment[];
  /** Starts a new attempt if the run with this key has failed. */
  readonly retry?: boolean;
  /** Replaces the agent's tools for this run. */
  readonly tools?: readonly Tool[];
  /** Who sends the prompt, which listings and usage reports show. */
  readonly by?: string;
}

const SEND: Names<SendOptions> = {
  key: true,
  output: true,
  attachments: true,
  retry: true,
  tools: true,
  by: true,
};

/**
 * An agent, which is one conversation.
 *
 * `Live` is the type of the deltas that streams have by default. Each method rejects with an
 * `AbideError` if its request fails.
 *
 * @example
 * ```ts
 * const agent = await Agent.create({ key: "notes", model: "anthropic/claude-sonnet-4-6" });
 * const run = await agent.send("Summarise NOTES.md", { key: "first" });
 * console.log((await run.wait()).text);
 * ```
 */
export class Agent<Live extends Delta = Delta> {
  readonly id: string;
  readonly #connection: Connection;
  readonly #tools: Toolbox;

  /** Use `Agent.create` or `Agent.resume` instead. */
  constructor(connection: Connection, id: string, tools: Toolbox) {
    this.id = id;
    this.#connection = connection;
    this.#tools = tools;
  }

  /**
   * Creates an agent, or returns the agent that was already created with `key`.
   *
   * Without `url`, this starts an abide process, which ends with the program.
   */
  static async create(options: CreateOptions = {}): Promise<Agent> {
    checkOptions("Agent.create", options, { key: true, name: true, ...AGENT });
    const { key = randomUUID(), name, ...settings } = options;
    return Agent.#open(settings, ({ transport }) => transport.post("/v1/agents", { key, name }));
  }

  /** Returns an existing agent, and continues its unfinished runs with `options`. */
  static async resume(agentId: string, options: AgentOptions = {}): Promise<Agent> {
    checkOptions("Agent.resume", options, AGENT);
    return Agent.#open(options, async (connection, tools) => {
      const info = await connection.transport.get<AgentInfo>(path`/v1/agents/${agentId}`);
      if (!info.runId) return info;
      return connection.resume(agentId, tools);
    });
  }

  static async #open(
    options: AgentOptions,
    find: (connection: Connection, tools: Toolbox) => Promise<AgentInfo>,
  ): Promise<Agent> {
    const tools = toolbox(options.tools);
    const connection = connect(options);
    try {
      return new Agent(connection, (await find(connection, tools)).agentId, tools);
    } catch (error) {
      await connection.close();
      throw error;
    }
  }

  async info(): Promise<AgentInfo> {
    return this.#connection.transport.get(path`/v1/agents/${this.id}`);
  }

  /** Stores a prompt as a new run, or returns the run that was already stored with `key`. */
  async send<Schema extends object | undefined = undefined>(
    prompt: string,
    options: SendOptions<Schema> = {},
  ): Promise<Run<Schema extends undefined ? string : Infer<Schema>, Live>> {
    checkOptions("send", options, SEND);
    checkArray("attachments", options.attachments);
    const { key = randomUUID(), retry = false, output, by } = options;
    const tools = options.tools ? toolbox(options.tools) : this.#tools;
    const attachments = options.attachments?.map((attachment) => {
      checkOptions("an attachment", attachment, { name: true, data: true });
      return { name: attachment.name, data: base64(attachment.data) };
    });
    const outputSchema = output && toJsonSchema(output, "output");
    const body = { prompt, attachments, key, retry, outputSchema, by };
    return new Run(
      this.#connection,
      await this.#connection.send(this.id, tools, body),
      tools,
      output,
    );
  }

  /**
   * Sends a message to the run in progress, which sees it before its next model request.
   *
   * If the run has ended, the message starts a follow-up, which on a server lacks this program's
   * tools. `now` also abandons the request in flight and the calls that have not started. `to` is
   * the id of a subagent to steer instead. `by` is who sends the message.
   */
  async steer(
    text: string,
    options: { now?: boolean; key?: string; to?: string; by?: string } = {},
  ): Promise<Steered> {
    checkOptions("steer", options, { now: true, key: true, to: true, by: true });
    const { now = false, key = randomUUID(), to = this.id, by } = options;
    // A follow-up takes its settings from the previous run, so a first run would have none.
    await this.#currentRunId();
    const route = path`/v1/agents/${to}/steer`;
    const steered = await this.#connection.transport.post<Steered>(route, { text, now, key, by });
    await this.#connection.activate(this.id, this.#tools, steered.isFollowUp);
    return steered;
  }

  /** Returns one of the agent's runs. `output` is the schema that the run was sent with. */
  async run<Schema extends object = object>(
    runId: string,
    options: { output?: Schema } = {},
  ): Promise<Run<Infer<Schema>, Live>> {
    checkOptions("a run", options, { output: true });
    const info = await this.#connection.transport.get<RunInfo>(path`/v1/runs/${runId}`);
    if (info.agentId !== this.id) {
      throw errorFor("not_found", `run ${runId} does not belong to agent ${this.id}`);
    }
    // Nothing else would continue a run that an earlier program left unfinished.
    if (!hasEnded(info)) await this.#connection.activate(this.id, this.#tools, false);
    return new Run(this.#connection, info, this.#tools, options.output);
  }

  /**
   * Returns the run that is in progress, or else the last run.
   *
   * Fails with a `NotFoundError` if the agent has no runs.
   */
  async currentRun<Schema extends object = object>(
    options: { output?: Schema } = {},
  ): Promise<Run<Infer<Schema>, Live>> {
    return this.run(await this.#currentRunId(), options);
  }

  /** Continues the agent's unfinished runs, such as a run that an outage suspended. */
  async resume(): Promise<AgentInfo> {
    return this.#connection.resume(this.id, this.#tools);
  }

  /**
   * Streams the events of all the agent's runs and subagents.
   *
   * The stream does not end when a run ends. It does not answer approvals or a server's tool calls.
   */
  watch(options: StreamOptions & { deltas: true }): AsyncGenerator<JournalEvent | Delta>;
  watch(options: StreamOptions & { deltas: false }): AsyncGenerator<JournalEvent>;
  watch(options?: StreamOptions): AsyncGenerator<JournalEvent | Live>;
  watch(options: StreamOptions = {}): AsyncGenerator {
    const { transport, deltas } = this.#connection;
    return new Follower(transport).follow(path`/v1/agents/${this.id}/stream`, options, deltas);
  }

  /** Cancels the agent's unfinished runs. A cancelled run cannot be resumed. */
  async cancel(): Promise<AgentInfo> {
    const info = await this.#post<AgentInfo>("cancel");
    await this.#connection.approvals.refresh(this.id);
    return info;
  }

  /** Returns the pending approvals and questions of the agent and its subagents, oldest first. */
  async approvals(): Promise<Approval[]> {
    return this.#connection.approvals.list(this.id);
  }

  /** Returns one approval or question, with its answer if it has one. */
  async approval(id: string): Promise<Approval> {
    return this.#connection.approvals.get(id);
  }

  /** Approves a pending call, so that it can run. */
  async approve(id: string, answer: Answer = {}): Promise<Approval> {
    return this.#answered(this.#connection.approvals.decide(id, "approve", answer));
  }

  /** Denies a pending call, or declines a question. The model is told the reason. */
  async deny(id: string, answer: Answer = {}): Promise<Approval> {
    return this.#answered(this.#connection.approvals.decide(id, "deny", answer));
  }

  /** Answers a question, which is an approval whose `cause` is `question`. */
  async answer(id: string, text: string, options: Pick<Answer, "by"> = {}): Promise<Approval> {
    return this.#answered(this.#connection.approvals.answer(id, text, options));
  }

  /**
   * Copies the agent as it was after the event whose `seq` is `at`, or as it is now.
   *
   * The fork has the same options. Its files are restored into `workspace`, which should be a clean
   * checkout of the commit that the agent started from.
   */
  async fork(options: { at?: number; workspace?: string } = {}): Promise<Agent<Live>> {
    checkOptions("fork", options, { at: true, workspace: true });
    const connection = this.#connection.fork(options.workspace);
    try {
      const route = path`/v1/agents/${this.id}/fork`;
      const { agentId } = await connection.transport.post<AgentInfo>(route, { at: options.at });
      return new Agent(connection, agentId, this.#tools);
    } catch (error) {
      await connection.close();
      throw error;
    }
  }

  /** Returns the changes that the agent and its subagents made to files, as a patch. */
  async diff(): Promise<Diff> {
    return this.#connection.transport.get(path`/v1/agents/${this.id}/diff`);
  }

  /** Returns the exact bytes of that patch, for `git apply`. */
  async patch(): Promise<Uint8Array> {
    return this.#connection.transport.download(path`/v1/agents/${this.id}/patch`);
  }

  /** Commits the agent's changes to a branch. A server refuses this, so use `diff` there. */
  async apply(options: { branch?: string } = {}): Promise<Applied> {
    checkOptions("apply", options, { branch: true });
    return this.#post("apply", options);
  }

  /** Archives an agent that has no work left. It keeps its history, and refuses prompts. */
  async archive(): Promise<AgentInfo> {
    return this.#post("archive");
  }

  /** Brings back an archived agent. */
  async unarchive(): Promise<AgentInfo> {
    return this.#post("unarchive");
  }

  /**
   * Stops the agent's process, and waits for it to exit. Unfinished runs can be resumed later.
   *
   * A program does not need to call this before it exits. It has no effect on a server's agent.
   * A process that a fork shares stops when both agents have been closed.
   */
  async close(): Promise<void> {
    await this.#connection.close();
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.close();
  }

  async #post<Reply>(action: string, body?: object): Promise<Reply> {
    return this.#connection.transport.post(path`/v1/agents/${this.id}/${action}`, body);
  }

  async #answered(request: Promise<Approval>): Promise<Approval> {
    const approval = await request;
    await this.#connection.approvals.refresh(this.id);
    return approval;
  }

  async #currentRunId(): Promise<string> {
    const { runId } = await this.info();
    if (runId) return runId;
    throw errorFor("not_found", `agent ${this.id} has no run, because no prompt was sent to it`);
  }
}
