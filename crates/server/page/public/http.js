// Requests to the server, and whether it answers them.

import { forgetToken, token } from "./token.js";

const ANSWER_WITHIN_MS = 30_000;
const GATEWAY_STATUSES = [502, 503, 504];

/** Fires `away` and `back`, as requests go unanswered and are answered. */
export const connection = new EventTarget();

/** The server said no, and would say so again. */
export class Refused extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** No answer came, so the request may or may not have arrived. */
export class Away extends Error {
  /** @param {unknown} cause The server's own words, if it had any. */
  constructor(cause) {
    const what = typeof cause === "string" ? cause : "The server did not answer";
    super(`${what}. It is safe to try again.`, { cause });
  }
}

/**
 * Sends a request to `path`, which is relative to the page.
 *
 * If the token is refused, it waits for the user to give another, so no work in hand is lost.
 * @param {string} path
 * @param {{ body?: object, headers?: Record<string, string>, signal?: AbortSignal }} options
 * @returns {Promise<Response>}
 */
export async function request(path, options = {}) {
  const bearer = await token();
  const response = await send(path, options, bearer);
  if (GATEWAY_STATUSES.includes(response.status)) throw away(await messageOf(response));
  connection.dispatchEvent(new Event("back"));
  if (response.ok) return response;
  // A token that may not even read, as a worker's may not, is of no use here.
  const isUnfit = response.status === 401 || (response.status === 403 && !options.body);
  if (!isUnfit) throw new Refused(response.status, await messageOf(response));
  forgetToken(bearer, await messageOf(response));
  return request(path, options);
}

/**
 * @param {string} path
 * @param {NonNullable<Parameters<typeof request>[1]>} options
 * @param {string} bearer
 */
async function send(path, { body, headers, signal }, bearer) {
  const patience = new AbortController();
  const timer = setTimeout(() => patience.abort(), ANSWER_WITHIN_MS);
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
      signal: AbortSignal.any(signal ? [signal, patience.signal] : [patience.signal]),
    });
  } catch (error) {
    throw signal?.aborted ? error : away(error);
  } finally {
    clearTimeout(timer);
  }
}

/**
 * The whole body of a response.
 * @param {Response} response
 */
export function textOf(response) {
  return response.text().catch((error) => Promise.reject(new Away(error)));
}

/** @param {unknown} cause */
function away(cause) {
  connection.dispatchEvent(new Event("away"));
  return new Away(cause);
}

/** @param {Response} response */
async function messageOf(response) {
  const body = await response.json().catch(() => null);
  return String(body?.message ?? `The server answered with status ${response.status}`);
}
