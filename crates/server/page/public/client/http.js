// Sends requests to the server, and tracks whether the server is reachable.

import { forgetToken, hasToken, token } from "./token.js";

const RESPONSE_TIMEOUT_MS = 30_000;
const GATEWAY_STATUSES = [502, 503, 504];

/** Fires `offline` when a request gets no response, and `online` when a request gets one. */
export const connection = new EventTarget();

/** The server rejected the request, and would reject a retry too. */
export class RejectedError extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** No response arrived, so the server may or may not have received the request. */
export class UnreachableError extends Error {
  /** @param {unknown} cause The server's error message, or the network error. */
  constructor(cause) {
    const what = typeof cause === "string" ? cause : "The server did not answer";
    super(`${what}. It is safe to try again.`, { cause });
  }
}

/**
 * Sends a request to `path`, which is relative to the page.
 *
 * If the server rejects the token, a read waits for the user to enter another one and then retries.
 * A change fails instead, because it must not be made in the name of a token that did not ask for it.
 * @param {string} path
 * @param {{ body?: object, headers?: Record<string, string>, signal?: AbortSignal }} options
 * @returns {Promise<Response>}
 */
export async function request(path, options = {}) {
  if (options.body && !hasToken()) throw tokenRefused();
  const bearer = await token();
  const response = await send(path, options, bearer);
  if (GATEWAY_STATUSES.includes(response.status))
    throw reportUnreachable(await messageOf(response));
  connection.dispatchEvent(new Event("online"));
  if (response.ok) return response;
  // The page cannot use a token that lacks read access, such as a worker's token.
  const isTokenUnusable = response.status === 401 || (response.status === 403 && !options.body);
  if (!isTokenUnusable) throw new RejectedError(response.status, await messageOf(response));
  forgetToken(bearer, await messageOf(response));
  if (options.body) throw tokenRefused();
  return request(path, options);
}

function tokenRefused() {
  return new RejectedError(401, "Nothing was changed, because the token was refused. Try again.");
}

/**
 * @param {string} path
 * @param {NonNullable<Parameters<typeof request>[1]>} options
 * @param {string} bearer
 */
async function send(path, { body, headers, signal }, bearer) {
  const timeout = new AbortController();
  const timer = setTimeout(() => timeout.abort(), RESPONSE_TIMEOUT_MS);
  try {
    return await fetch(path, {
      method: body ? "POST" : "GET",
      body: body && JSON.stringify(body),
      headers: {
        authorization: `Bearer ${bearer}`,
        ...(body && { "content-type": "application/json" }),
        ...headers,
      },
      cache: "no-store",
      signal: AbortSignal.any(signal ? [signal, timeout.signal] : [timeout.signal]),
    });
  } catch (error) {
    throw signal?.aborted ? error : reportUnreachable(error);
  } finally {
    clearTimeout(timer);
  }
}

/**
 * Reads the whole body of a response.
 * @param {Response} response
 */
export function textOf(response) {
  return response.text().catch((error) => Promise.reject(new UnreachableError(error)));
}

/** @param {unknown} cause */
function reportUnreachable(cause) {
  connection.dispatchEvent(new Event("offline"));
  return new UnreachableError(cause);
}

/** @param {Response} response */
async function messageOf(response) {
  const body = await response.json().catch(() => null);
  return String(body?.message ?? `The server answered with status ${response.status}`);
}
