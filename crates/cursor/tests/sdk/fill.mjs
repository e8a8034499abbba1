// fill.mjs KIND [DIR]: writes two agents for the current folder, and prints the store's contents.
// The program exits as if it had crashed, so a SQLite store's latest writes stay in its log.
import { writeFileSync } from "node:fs";

import { START, dump, open } from "./support.mjs";

const store = await open(...process.argv.slice(2));
const times = (offset) => ({ createdAt: START + 1, updatedAt: START + offset });
const checkpoint = { schemaVersion: 1, rootBlobId: "0a" };
const cwd = process.cwd();

for (const agent of [
  { agentId: "agent-done", name: "Größe 🦀", status: "idle", ...times(999) },
  {
    agentId: "agent-busy",
    status: "running",
    activeRunId: "run-live",
    latestCheckpoint: checkpoint,
    sdkMetadata: { blobEncryptionKey: "5ec2e7", half: "\ud83d" },
    ...times(7),
  },
]) {
  await store.agents.create({ agent: { cwd, ...agent } });
}

for (const run of [
  {
    runId: "run-long",
    agentId: "agent-done",
    turnNumber: 1,
    status: "finished",
    result: "a\u2028b\0\udc00",
    model: { id: "m", params: [{ id: "effort", value: "low" }], maxMode: true },
    usage: {
      inputTokens: 3,
      outputTokens: 4,
      cacheReadTokens: 0,
      cacheWriteTokens: 0,
      totalTokens: 7,
    },
    startedAt: START + 2,
    endedAt: START + 3,
  },
  {
    runId: "run-bad",
    agentId: "agent-done",
    turnNumber: 2,
    status: "error",
    error: "no",
    model: { id: "m" },
  },
  {
    runId: "run-live",
    agentId: "agent-busy",
    turnNumber: 1,
    status: "running",
    startCheckpointRef: checkpoint,
  },
]) {
  await store.runs.create({ run: { ...times(5), ...run } });
}

// Append more events than fit in one page.
for (let n = 0; n < 120; n++) {
  const [agentId, runId] = ["agent-done", "run-long"];
  const content = [{ type: "text", text: `part ${n}` }];
  const message = {
    type: "assistant",
    agent_id: agentId,
    run_id: runId,
    message: { role: "assistant", content },
  };
  const payload = { schemaVersion: 1, type: "sdk_message", agentId, runId, message };
  await store.runEvents.append({ runId, eventType: "run_stream_event", payload });
}
for (const [n, payload] of [undefined, "\0\ud800", { big: 1e308 }].entries()) {
  await store.runEvents.append({
    runId: "run-bad",
    eventType: "note",
    payload,
    payloadRef: "r",
    idempotencyKey: `k${n}`,
  });
}
await store.checkpoints.create({
  agentId: "agent-done",
  blobId: "0a",
  data: Uint8Array.of(0, 255, 10),
});
await store.checkpoints.create({ agentId: "agent-busy", blobId: "0a", data: new Uint8Array() });

writeFileSync(1, await dump(store));
process.reallyExit(0);
