// Wrappers for the API routes that the page uses. See docs/reference/http.md.

/** @import { Agent, Approval, Diff, Event } from "../wire.js" */
import { request, textOf } from "./http.js";
import { parseJson } from "./json.js";

/**
 * @param {string} path
 * @param {Parameters<typeof request>[1]} [options]
 */
async function json(path, options) {
  return parseJson(await textOf(await request(path, options)));
}

/** @param {string} id */
const agentPath = (id) => `v1/agents/${encodeURIComponent(id)}`;

/** @returns {Promise<{ project: string, caller: string | null, role: string }>} */
export const info = () => json("v1/info");

/**
 * @param {Record<"q" | "status" | "cursor", string>} filter An empty field matches every agent.
 * @returns {Promise<{ agents: Agent[], nextCursor: string | null }>}
 */
export function agents(filter) {
  const query = new URLSearchParams(Object.entries(filter).filter(([, value]) => value));
  return json(`v1/agents?${query}`);
}

/** @type {(id: string) => Promise<Agent>} */
export const agent = (id) => json(agentPath(id));

/** @type {(key: string) => Promise<Agent>} */
export const createAgent = (key) => json("v1/agents", { body: { key } });

/** @type {(id: string, run: { prompt: string, key: string }) => Promise<unknown>} */
export const send = (id, run) => json(`${agentPath(id)}/runs`, { body: run });

/** @type {(id: string) => Promise<Agent>} */
export const resume = (id) => json(`${agentPath(id)}/resume`, { body: {} });

/** @type {(id: string) => Promise<Agent>} */
export const cancel = (id) => json(`${agentPath(id)}/cancel`, { body: {} });

/** @type {(id: string) => Promise<Diff>} */
export const diff = (id) => json(`${agentPath(id)}/diff`);

/** @type {(id: string) => Promise<Blob>} */
export const patch = (id) => request(`${agentPath(id)}/patch`).then((it) => it.blob());

/** @type {(id: string, blobId: string) => Promise<string>} */
export const output = (id, blobId) =>
  request(`${agentPath(id)}/outputs/${encodeURIComponent(blobId)}`).then(textOf);

/** @type {(id: string, after: number) => Promise<{ events: Event[], more: boolean }>} */
export const events = (id, after) => json(`${agentPath(id)}/events?after=${after}`);

/** @type {(id: string, after: number, signal: AbortSignal) => Promise<Response>} */
export const stream = (id, after, signal) =>
  request(`${agentPath(id)}/stream`, { headers: { "last-event-id": String(after) }, signal });

/**
 * Returns whether a hold needs a person's approval. Other holds wait for a client to run the tool.
 * @param {{ cause: string }} hold
 */
export const needsApproval = (hold) => hold.cause !== "client";

/** @returns {Promise<Approval[]>} */
export const approvals = async () => (await json("v1/approvals")).approvals.filter(needsApproval);

/** @type {(id: string, text: string) => Promise<Approval>} */
export const reply = (id, text) =>
  json(`v1/approvals/${encodeURIComponent(id)}/answer`, { body: { by: "the web page", text } });

/** @type {(id: string, verdict: "approve" | "deny", reason: string) => Promise<Approval>} */
export const answer = (id, verdict, reason) =>
  json(`v1/approvals/${encodeURIComponent(id)}/${verdict}`, {
    body: { by: "the web page", reason: reason || undefined },
  });
