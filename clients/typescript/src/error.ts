/** The server's codes, and `bad_response` for an answer that is not abide's. */
export type ErrorCode =
  | "invalid_argument"
  | "unauthenticated"
  | "permission_denied"
  | "not_found"
  | "method_not_allowed"
  | "timeout"
  | "conflict"
  | "too_large"
  | "internal"
  | "unavailable"
  | "bad_response";

/** A request that failed. After `unavailable`, it may or may not have been applied. */
export class AbideError extends Error {
  override readonly name = "AbideError";
  readonly code: ErrorCode;
  /** The HTTP status, if there was an answer. */
  readonly status: number | undefined;
  /** Names the request in the server's log. */
  readonly requestId: string | undefined;

  constructor(code: ErrorCode, message: string, answer?: { status: number; requestId?: string }) {
    super(message);
    this.code = code;
    this.status = answer?.status;
    this.requestId = answer?.requestId;
  }
}

export function hasCode(error: unknown, ...codes: ErrorCode[]): error is AbideError {
  return error instanceof AbideError && codes.includes(error.code);
}
