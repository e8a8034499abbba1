// Wrappers for the API routes that the page uses. See docs/reference/http.md.

/** @import { Agent, Approval, Diff, Event, Wire } from "../../wire.js" */
import { request, textOf } from "./http.js";
import { parseJson } from "./json.js";

/** The journal records this after the name of the token. */
const by = "the web page";

/**
 * @param {string} path
 * @param {Parameters<typeof request>[1]} [options]
 */
async function json(path, options) {
  return parseJson(await textOf(await request(path, options)));
}

/** @param {string} path */
const file = (path) => request(path).then((response) => response.blob());

/** @param {string} id */
const agentPath = (id) => `v1/agents/${encodeURIComponent(id)}`;

/** @returns {Promise<Wire["Info"]>} */
export const info = () => json("v1/info");

/**
 * @param {Record<string, string>} filter An empty field matches every agent.
 * @returns {Promise<{ agents: Agent[], nextCursor: string | null }>}
 */
export function agents(filter) {
  const query = new URLSearchParams(Object.entries(filter).filter(([, value]) => value));
  return json(`v1/agents?${query}`);
}

/** @type {(id: string) => Promise<Agent>} */
export const agent = (id) => json(agentPath(id));

/** @type {(id: string) => Promise<Wire["TreeAgent"][]>} */
export const tree = async (id) => (await json(`${agentPath(id)}/tree`)).agents;

/** @type {(id: string, after: number) => Promise<Wire["TranscriptPage"]>} */
export const messages = (id, after) =>
  json(`${agentPath(id)}/transcript?after=${after}&limit=1000`);

/** @type {() => Promise<Wire["Worker"][]>} */
export const workers = async () => (await json("v1/workers")).workers;

/** @type {(since: number, grouping: string) => Promise<Wire["UsageReport"]>} */
export function usage(since, grouping) {
  const { timeZone } = Intl.DateTimeFormat().resolvedOptions();
  return json(`v1/usage?${new URLSearchParams({ since: String(since), by: grouping, timeZone })}`);
}

/** @type {(key: string) => Promise<Agent>} */
export const createAgent = (key) => json("v1/agents", { body: { key } });

/** @type {(id: string, prompt: Wire["NewRun"]) => Promise<unknown>} */
export const send = (id, prompt) => json(`${agentPath(id)}/runs`, { body: prompt });

/** @type {(id: string) => Promise<Agent>} */
export const resume = (id) => json(`${agentPath(id)}/resume`, { body: {} });

/** @type {(id: string, message: Wire["Steer"]) => Promise<Wire["Steered"]>} */
export const steer = (id, message) => json(`${agentPath(id)}/steer`, { body: { ...message, by } });

/** @type {(id: string, at: number) => Promise<Agent>} */
export const fork = (id, at) => json(`${agentPath(id)}/fork`, { body: { at } });

/** @type {(id: string) => Promise<Agent>} */
export const archive = (id) => json(`${agentPath(id)}/archive`, { body: {} });

/** @type {(id: string) => Promise<Agent>} */
export const unarchive = (id) => json(`${agentPath(id)}/unarchive`, { body: {} });

/** @type {(id: string) => Promise<Wire["Ancestor"][]>} */
export const lineage = async (id) => (await json(`${agentPath(id)}/lineage`)).agents;

/** @type {(id: string) => Promise<Wire["Call"][]>} */
export const clientCalls = async (id) => (await json(`${agentPath(id)}/calls`)).calls;

/** @type {() => Promise<Wire["Workspace"]>} */
export const workspace = () => json("v1/workspace");

/** @param {string} id */
const runPath = (id) => `v1/runs/${encodeURIComponent(id)}`;

/** @type {(runId: string) => Promise<Wire["Run"]>} */
export const run = (runId) => json(runPath(runId));

/** @type {(runId: string) => Promise<Wire["Run"]>} */
export const cancel = (runId) => json(`${runPath(runId)}/cancel`, { body: { by } });

/** @type {(runId: string, limits: Wire["NewLimits"]) => Promise<Wire["Run"]>} */
export const raiseLimits = (runId, limits) =>
  json(`${runPath(runId)}/limits`, { body: { ...limits, by } });

/** @type {(id: string) => Promise<Diff>} */
export const diff = (id) => json(`${agentPath(id)}/diff`);

/** @type {(id: string) => Promise<Blob>} */
export const patch = (id) => file(`${agentPath(id)}/patch`);

/** @type {(id: string, blobId: string) => Promise<Blob>} */
export const output = (id, blobId) =>
  file(`${agentPath(id)}/outputs/${encodeURIComponent(blobId)}`);

/** @type {(id: string, blobId: string) => Promise<Blob>} */
export const image = (id, blobId) => file(`${agentPath(id)}/images/${encodeURIComponent(blobId)}`);

/** @type {(query: { q: string, cursor: string }, signal: AbortSignal) => Promise<Wire["SearchPage"]>} */
export const search = (query, signal) =>
  json(`v1/search?${new URLSearchParams(query)}`, { signal });

/**
 * Returns the ids of the root agents whose ids start with `prefix`, archived or not.
 * @param {string} prefix
 */
export async function idsStartingWith(prefix) {
  const pages = await Promise.all(
    ["", "archived"].map((status) => agents({ q: prefix, status, frameworks: "true" })),
  );
  return pages
    .flatMap((page) => page.agents.map((it) => it.agentId))
    .filter((id) => id.startsWith(prefix));
}

/** @type {(id: string, after: number) => Promise<{ events: Event[], more: boolean }>} */
export const events = (id, after) => json(`${agentPath(id)}/events?after=${after}`);

/** @type {(id: string, after: number, signal: AbortSignal) => Promise<Response>} */
export const stream = (id, after, signal) =>
  request(`${agentPath(id)}/stream?deltas=true`, {
    headers: { "last-event-id": String(after) },
    signal,
  });

/**
 * Returns whether a hold needs a person's approval. Other holds wait for a client to run the tool.
 * @param {{ cause: string }} hold
 */
export const needsApproval = (hold) => hold.cause !== "client";

/** @returns {Promise<Approval[]>} */
export const approvals = async () => (await json("v1/approvals")).approvals.filter(needsApproval);

/** @type {(id: string) => Promise<Approval>} */
export const approval = (id) => json(`v1/approvals/${encodeURIComponent(id)}`);

/** @type {(id: string, text: string) => Promise<Approval>} */
export const reply = (id, text) =>
  json(`v1/approvals/${encodeURIComponent(id)}/answer`, { body: { by, text } });

/** @type {(id: string, verdict: "approve" | "deny", reason: string) => Promise<Approval>} */
export const answer = (id, verdict, reason) =>
  json(`v1/approvals/${encodeURIComponent(id)}/${verdict}`, {
    body: { by, reason: reason || undefined },
  });
