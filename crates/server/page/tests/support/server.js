// Runs a real `abide serve` on loopback, with a copy of the project in tests/project.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { cpSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

export const PATIENCE_MS = 120_000;

/** @param {string} name */
export function required(name) {
  const value = process.env[name];
  assert(value, `${name} is not set: run scripts/test-page`);
  return value;
}

/** @typedef {{ flags?: string[], env?: Record<string, string> }} ServerOptions */

export class Server {
  #home = mkdtempSync(join(tmpdir(), "abide-page-"));
  #project = join(this.#home, "project");
  /** @type {import("node:child_process").ChildProcess | undefined} */
  #child;
  /** The link to the server's page, including the token. */
  link = new URL("http://127.0.0.1:0");

  constructor() {
    cpSync(new URL("../project", import.meta.url), this.#project, { recursive: true });
    const author = ["-c", "user.name=test", "-c", "user.email=test@example.com"];
    for (const command of [["init"], ["add", "."], [...author, "commit", "-m", "Start"]]) {
      execFileSync("git", command, { ...this.#place(), stdio: "pipe" });
    }
  }

  /** The folder of the project's git checkout. */
  get folder() {
    return this.#project;
  }

  get token() {
    return decodeURIComponent(this.link.hash.slice("#token=".length));
  }

  get pid() {
    return this.#child?.pid;
  }

  /** Excludes the developer's own settings and keys from the processes that the tests start. */
  #place(env = {}) {
    return { cwd: this.#project, env: { PATH: process.env.PATH, HOME: this.#home, ...env } };
  }

  /**
   * Starts the server. After a restart, it listens on the same port as before.
   * @param {ServerOptions} options
   */
  async start({ flags = [], env = { ABIDE_TOKEN: "a-token-for-the-tests" } } = {}) {
    const args = ["serve", "--listen", this.link.host, ...flags];
    const child = spawn(required("ABIDE"), args, this.#place(env));
    this.#child = child;
    const log = text(child.stderr);
    for await (const line of createInterface(child.stdout)) {
      this.link = new URL(line);
      // The server prints the token only if it generated the token itself.
      this.link.hash ||= `token=${env.ABIDE_TOKEN}`;
      return;
    }
    assert.fail(`abide serve printed no link: ${await log}`);
  }

  /** @param {NodeJS.Signals} signal */
  async stop(signal) {
    if (this.#child?.kill(signal)) await once(this.#child, "exit");
  }

  async remove() {
    await this.stop("SIGTERM");
    rmSync(this.#home, { recursive: true, maxRetries: 10 });
  }

  /**
   * Runs another command on the same project.
   * @param {string[]} args
   */
  abide(...args) {
    return execFileSync(required("ABIDE"), args, { ...this.#place(), stdio: "pipe" });
  }

  /**
   * @param {string} path The path, relative to `/v1/`.
   * @param {object} [body] If present, the request is a POST.
   */
  async api(path, body) {
    const response = await fetch(new URL(`v1/${path}`, this.link), {
      method: body ? "POST" : "GET",
      body: body && JSON.stringify(body),
      headers: { authorization: `Bearer ${this.token}`, "content-type": "application/json" },
    });
    const answer = await response.text();
    assert(response.ok, `${path}: ${answer}`);
    return JSON.parse(answer);
  }

  /**
   * Returns the first page of a tree's events.
   * @param {string} id
   * @returns {Promise<import("../../wire.js").Event[]>}
   */
  async events(id) {
    return (await this.api(`agents/${id}/events`)).events;
  }

  /**
   * Imports a session of the Claude Agent SDK in which `answer` follows one call, and returns its id.
   * @param {string} answer
   * @returns {Promise<string>}
   */
  async importSession(answer) {
    const sessionId = randomUUID();
    const entries = [
      ["user", "What is in the notes?"],
      ["assistant", [{ type: "tool_use", id: "t1", name: "Read", input: { path: "notes.txt" } }]],
      ["user", [{ type: "tool_result", tool_use_id: "t1", content: "one two three" }]],
      ["assistant", [{ type: "text", text: answer }]],
    ].map(([type, content]) => {
      const message = { role: type, content };
      return `${JSON.stringify({ type, uuid: randomUUID(), sessionId, cwd: "/notes", message })}\n`;
    });
    const path = join(this.#home, `${sessionId}.jsonl`);
    writeFileSync(path, entries.join(""));
    this.abide("store", "import", path);
    const { agents } = await this.api("agents?frameworks=true");
    return agents.find((/** @type {{ framework: unknown }} */ it) => it.framework).agentId;
  }

  /**
   * Sends a prompt to a new agent, waits for the status `until`, and returns the agent's id.
   * @param {string} prompt
   * @param {{ until?: string, name?: string, tools?: object[] }} options
   * @returns {Promise<string>}
   */
  async run(prompt, { until = "finished", name, tools } = {}) {
    const { agentId } = await this.api("agents", { name });
    await this.api(`agents/${agentId}/runs`, { prompt, tools });
    const deadline = Date.now() + 5 * PATIENCE_MS;
    for (;;) {
      const { status } = await this.api(`agents/${agentId}`);
      if (status === until) return agentId;
      const isUnderWay = ["queued", "running", "waiting"].includes(status);
      assert(isUnderWay && Date.now() < deadline, `"${prompt}" is ${status}, not ${until}`);
      await sleep(100);
    }
  }
}
