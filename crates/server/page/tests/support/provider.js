// A Chat Completions server on loopback, for replies that a script cannot give.

/** @import { ServerResponse } from "node:http" */
import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { after } from "node:test";

/** @typedef {[name: string, input: object]} ToolCall */
/** @typedef {string | ToolCall[] | ((response: ServerResponse) => unknown)} Reply */

/** @type {Map<string, Reply[]>} */
const conversations = new Map();
let calls = 0;

const provider = createServer(async (request, response) => {
  if (request.method !== "POST") return response.writeHead(404).end();
  const { messages } = /** @type {{ messages: { role: string }[] }} */ (await json(request));
  const first = JSON.stringify(messages.find(({ role }) => role === "user"));
  const reply = [...conversations].findLast(([prompt]) => first.includes(prompt))?.[1].shift();
  if (typeof reply === "function") return reply(response);
  finish(response, reply ?? "Nothing more.");
}).listen(0, "127.0.0.1");
await once(provider, "listening");
after(() => provider.close().closeAllConnections());
const { port } = /** @type {import("node:net").AddressInfo} */ (provider.address());

/** The options of a server that uses this provider. */
export const withProvider = {
  flags: ["--model", "openai-chat/mock"],
  env: { ABIDE_TOKEN: "a-token-for-the-tests", OPENAI_BASE_URL: `http://127.0.0.1:${port}/v1` },
};

/**
 * Sets the replies of the conversation whose first prompt contains `prompt`, and returns `prompt`.
 * @param {string} prompt
 * @param {Reply[]} replies
 */
export function answer(prompt, ...replies) {
  conversations.set(prompt, replies);
  return prompt;
}

/** Returns a reply that the test writes itself, once the request has arrived. */
export function heldReply() {
  /** @type {(response: ServerResponse) => void} */
  let reply = () => {};
  /** @type {Promise<ServerResponse>} */
  const asked = new Promise((resolve) => (reply = resolve));
  return { reply, asked };
}

/**
 * Sends one part of a reply.
 * @param {ServerResponse} response
 * @param {object} delta
 * @param {string} [stop]
 */
export function send(response, delta, stop) {
  if (!response.headersSent) response.writeHead(200, { "content-type": "text/event-stream" });
  const choices = [{ index: 0, delta, finish_reason: stop }];
  response.write(`data: ${JSON.stringify({ choices })}\n\n`);
}

/**
 * Sends the last part of a reply.
 * @param {ServerResponse} response
 * @param {string | ToolCall[]} rest
 */
export function finish(response, rest) {
  if (typeof rest === "string") {
    send(response, { content: rest }, "stop");
  } else {
    const made = rest.map(([name, input], index) => ({
      ...{ index, id: `call_${(calls += 1)}`, type: "function" },
      function: { name, arguments: JSON.stringify(input) },
    }));
    send(response, { tool_calls: made }, "tool_calls");
  }
  response.end("data: [DONE]\n\n");
}
