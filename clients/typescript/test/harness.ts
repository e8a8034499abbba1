import assert from "node:assert/strict";
import { spawn, type ChildProcess } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import http from "node:http";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import type { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import type { TestContext } from "node:test";
import { Client, type ClientOptions } from "../src/index.js";

export const TOKEN = "a-token-for-the-tests";
/** A timeout that stops a broken test from waiting forever. */
export const waitLimit = { timeoutMs: 90_000 };

export const binary =
  process.env.ABIDE_BIN ??
  assert.fail("set ABIDE_BIN to the abide binary, or run scripts/test-clients");

/** Runs a real `abide serve` on loopback, with its own store and the scripted model. */
export class Server {
  url = "http://127.0.0.1:0";
  readonly home = mkdtempSync(join(tmpdir(), "abide-client-"));
  #process: ChildProcess | undefined;

  /** Starts the server. A restart reuses the previous port. */
  async start(model = `script/${resolve("../test-model.toml")}`): Promise<void> {
    const child = spawn(binary, ["serve", "--listen", new URL(this.url).host, "--model", model], {
      cwd: this.home,
      env: { PATH: process.env.PATH, HOME: this.home, ABIDE_TOKEN: TOKEN },
    });
    this.#process = child;
    const log = text(child.stderr);
    this.url = new URL((await firstLine(child.stdout)) ?? assert.fail(await log)).origin;
  }

  configure(settings: string): void {
    writeFileSync(join(this.home, "abide.toml"), settings);
  }

  async kill(): Promise<void> {
    if (this.#process) await kill(this.#process);
  }

  async remove(): Promise<void> {
    await this.kill();
    rmSync(this.home, { recursive: true, force: true });
  }

  client(options: ClientOptions = {}): Client {
    return new Client({ url: this.url, token: TOKEN, ...options });
  }

  async get<Reply>(path: string): Promise<Reply> {
    const headers = { authorization: `Bearer ${TOKEN}` };
    return (await (await fetch(this.url + path, { headers })).json()) as Reply;
  }
}

export async function firstLine(input: Readable): Promise<string | undefined> {
  for await (const line of createInterface({ input })) return line;
  return undefined;
}

export async function kill(child: ChildProcess): Promise<void> {
  if (child.kill("SIGKILL")) await once(child, "exit");
}

export interface Seen {
  readonly method: string;
  readonly url: URL;
  readonly body: string;
}

/** A fault that the proxy injects: it either drops the server's reply or sends its own. */
export type Fault = "loseReply" | ((response: http.ServerResponse) => void);

/**
 * Starts a proxy for `server` that records requests and injects the faults that `fault` returns.
 */
export async function proxy(
  t: TestContext,
  server: Server,
  fault: (request: Seen) => Fault | undefined = () => undefined,
): Promise<{ url: string; seen: Seen[] }> {
  const seen: Seen[] = [];
  const listener = http.createServer((request, response) => {
    void text(request).then((body) => {
      const { method = "", headers } = request;
      const url = new URL(request.url ?? "", server.url);
      seen.push({ method, url, body });
      const chosen = fault({ method, url, body });
      if (typeof chosen === "function") {
        chosen(response);
        return;
      }
      const upstream = http.request(url, { method, headers, agent: false }, (reply) => {
        if (chosen === "loseReply") response.destroy();
        else reply.pipe(response.writeHead(reply.statusCode ?? 502, reply.headers));
      });
      upstream.on("error", () => response.destroy()).end(body);
      response.on("close", () => upstream.destroy());
    });
  });
  await once(listener.listen(0, "127.0.0.1"), "listening");
  t.after(() => {
    listener.close().closeAllConnections();
  });
  return { url: `http://127.0.0.1:${(listener.address() as AddressInfo).port}`, seen };
}

export async function collect<Item>(items: AsyncIterable<Item>): Promise<Item[]> {
  const all = [];
  for await (const item of items) all.push(item);
  return all;
}

/** Returns a promise, and a function that resolves it. */
export function gate(): { opened: Promise<void>; open: () => void } {
  let open!: () => void;
  const opened = new Promise<void>((resolve) => (open = resolve));
  return { opened, open };
}
