/**
 * Runs agents that resume after any crash or restart, in this program or on `abide serve`.
 * @module
 */

export { Agent } from "./agent.js";
export type { CreateOptions, SendOptions } from "./agent.js";
export type { Answer, Decision, Question } from "./approvals.js";
export { Client } from "./client.js";
export type { ClientOptions } from "./client.js";
export {
  AbideError,
  AuthenticationError,
  BadResponseError,
  BinaryError,
  ClosedError,
  ConflictError,
  InvalidArgumentError,
  NotFoundError,
  OutputError,
  PermissionDeniedError,
  ProcessExitedError,
  QueueFullError,
  RunNotFinishedError,
  TooLargeError,
  UnavailableError,
  WaitTimeoutError,
} from "./error.js";
export type { ErrorCode } from "./error.js";
export { ToolImage } from "./files.js";
export type { Attachment } from "./files.js";
export type { StreamOptions, WaitOptions } from "./follow.js";
export type { Guard, GuardCall, Verdict } from "./guards.js";
export { History } from "./history.js";
export type { HistoryOptions, ListOptions, UsageOptions } from "./history.js";
export type { RaiseOptions, Run } from "./run.js";
export { withJsonSchema } from "./schema.js";
export type { Infer, StandardSchema } from "./schema.js";
export type { AgentOptions, Definition, Subagent } from "./settings.js";
export { tool } from "./tools.js";
export type { Effect, Tool, ToolContext, ToolDefinition, ToolFunction } from "./tools.js";
export type * from "./types.js";
