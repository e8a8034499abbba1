export type Status =
  | "idle"
  | "queued"
  | "running"
  | "interrupted"
  | "waiting"
  | "suspended"
  | "finished"
  | "failed"
  | "cancelled"
  | "archived";

/** An agent as it was when the server was asked. Times are milliseconds since the Unix epoch. */
export interface AgentInfo {
  readonly agentId: string;
  readonly parentId: string | null;
  /** The run that its status is taken from. */
  readonly runId: string | null;
  readonly name: string;
  readonly status: Status;
  readonly project: string;
  readonly createdAt: number;
  readonly updatedAt: number;
}

export interface Usage {
  readonly inputTokens: number;
  readonly outputTokens: number;
  readonly cacheReadTokens: number;
  readonly cacheWriteTokens: number;
  readonly reasoningTokens: number;
  readonly totalTokens: number;
}

/** A run as it was when the server was asked. */
export interface RunInfo {
  readonly agentId: string;
  readonly runId: string;
  readonly requestId: string;
  readonly status: Status;
  /** The answer, once it has finished. */
  readonly text: string;
  /** Why it failed, was cancelled or is suspended. */
  readonly reason: string | null;
  readonly steps: number;
  /** With its subagents'. */
  readonly usage: Usage;
  readonly ownUsage: Usage;
}

/** The last message of a run's stream. */
export interface RunResult extends RunInfo {
  readonly type: "result";
}

/** A call that was put to a person. */
export interface Approval {
  readonly id: string;
  readonly agentId: string;
  readonly rootAgentId: string;
  readonly tool: string;
  readonly input: unknown;
  readonly cause: string;
  readonly reason: string;
  readonly heldAt: number;
  readonly answer: {
    readonly approved: boolean;
    readonly by: string;
    readonly reason: string | null;
  } | null;
}

/** A part of a model's reply. */
export type Block =
  | { readonly type: "text" | "reasoning"; readonly text: string }
  | { readonly type: "call"; readonly id: string; readonly name: string; readonly input: unknown };

type Payload =
  | { type: "runQueued"; prompt: string; turn: number }
  | { type: "modelReplied"; blocks: readonly Block[] }
  | { type: "callHeld"; call: string; tool: string; input: unknown; cause: string; reason: string }
  | { type: "callFinished"; call: string; output: string; outcome?: string; fullOutput?: string }
  | { type: "subagentStarted"; call: string; name: string; childAgentId: string }
  | { type: "suspended"; cause: string; reason: string }
  | { type: "runEnded"; status: "finished" | "failed" | "cancelled"; reason?: string }
  | { type: "cancelRequested" | "holdAnswered" | "claimed" | "runStarted" | "modelSwitched" }
  | { type: "overflowed" | "compacted" | "callReviewed" | "callStarted" | "checkpointed" }
  | { type: "errandStarted" | "errandPutOff" | "errandFinished" | "runStalled" | "runConcluded" }
  | { type: "callTaken" | "callReturned" };

/** An event of the journal. The fields that are not typed here are there too. */
export type JournalEvent = Readonly<
  Payload & { seq: number; at: number; agentId: string; runId: string } & Record<string, unknown>
>;
