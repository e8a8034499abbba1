// Helpers for the programs in this folder. The Rust tests set SDKS, STORE_URL and
// CURSOR_BACKEND_URL.
import { createRequire } from "node:module";
import { join } from "node:path";

import { cursorStore } from "../../../../clients/typescript/src/cursor-store.ts";

const require = createRequire(join(process.env.SDKS, "index.js"));

export const sdk = require("@cursor/sdk");
export const START = Date.UTC(2026, 0, 1);

/** Opens abide's store if `kind` is "abide", or else one of the SDK's own stores in `dir`. */
export async function open(kind, dir) {
  if (kind === "abide")
    return cursorStore({ url: process.env.STORE_URL, token: "a-token-for-these-tests" });
  if (kind === "jsonl") return new sdk.JsonlLocalAgentStore(dir);
  const { SqliteLocalAgentStore } = require("@cursor/sdk/sqlite");
  return SqliteLocalAgentStore.open({ workspaceRef: "/work", stateRoot: dir });
}

/** Returns the items of each page of a listing. */
export async function pages(store, substore, query) {
  const found = [];
  let token;
  do {
    const page = await store[substore].list(
      substore === "runEvents"
        ? { ...query, afterOffset: token ?? query.afterOffset }
        : { filter: { ...query, cursor: token } },
    );
    found.push(page.items);
    token = page.nextOffset ?? page.nextCursor;
  } while (token);
  return found;
}

/** Returns everything in a store as text, with one record per line and sorted keys. */
export async function dump(store) {
  const all = async (substore, query) => (await pages(store, substore, query)).flat();
  const records = [];
  for (const agent of await all("agents", {})) {
    const { agentId } = agent;
    records.push(agent);
    for (const run of await all("runs", { agentIds: [agentId] })) {
      records.push(run, ...(await all("runEvents", { runId: run.runId })));
    }
    for (const blobId of await all("checkpoints", { agentIds: [agentId] })) {
      const data = await store.checkpoints.get({ agentId, blobId });
      records.push({ blobId, data: Buffer.from(data).toString("hex") });
    }
  }
  const inOrder = (_, value) =>
    value?.constructor === Object
      ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1)))
      : value;
  return records.map((record) => `${JSON.stringify(record, inOrder)}\n`).join("");
}
