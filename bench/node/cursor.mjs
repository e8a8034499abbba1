// Benchmarks appends to one of the Cursor SDK's stores, using only the SDK's store classes.
// bench/harness/benches/compare/trial.rs defines the argument and the report.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { JsonlLocalAgentStore } from "@cursor/sdk";
import { SqliteLocalAgentStore } from "@cursor/sdk/sqlite";

const { backend, place, count, width } = JSON.parse(process.argv[2]);
const store =
  backend === "jsonl"
    ? new JsonlLocalAgentStore(place)
    : await SqliteLocalAgentStore.open({ workspaceRef: place, stateRoot: place });

const runIds = [];
for (let n = 0; n < width; n++) {
  const [agentId, runId] = [`agent-${n}`, `run-${n}`];
  const common = { agentId, status: "running", createdAt: Date.now(), updatedAt: Date.now() };
  await store.agents.create({ agent: { ...common, cwd: place } });
  await store.runs.create({ run: { ...common, runId, turnNumber: 1 } });
  // The SDK calls this for a running agent. It keeps the agent's files open.
  store.retainAgent?.(agentId);
  runIds.push(runId);
}

const payload = randomBytes(149).toString("hex");
const latenciesMs = [];
const began = performance.now();
await Promise.all(
  runIds.map(async (runId) => {
    for (let n = 0; n < count; n++) {
      const sent = performance.now();
      await store.runEvents.append({ runId, eventType: "note", payload });
      latenciesMs.push(performance.now() - sent);
    }
  }),
);
const elapsedMs = performance.now() - began;

for (const runId of runIds) {
  const { items } = await store.runEvents.list({ runId, limit: count + 1 });
  assert.equal(items.length, count);
}
console.log(JSON.stringify({ elapsedMs, latenciesMs }));
process.stdin.resume();
