// Makes the TypeScript SDK's calls that need no backend, on the data that fill.mjs wrote.
import assert from "node:assert/strict";

import { open, sdk } from "./support.mjs";

const { Agent } = sdk;
const store = await open("abide");
const local = { cwd: process.cwd(), store };
const options = { runtime: "local", ...local };
const listed = async () => (await Agent.list(options)).items.map((agent) => agent.agentId);

assert.deepEqual(await listed(), ["agent-done", "agent-busy"]);
assert.equal((await Agent.get("agent-done", local)).name, "Größe 🦀");
const runs = (await Agent.listRuns("agent-done", options)).items;
assert.deepEqual(runs.map((run) => run.id).sort(), ["run-bad", "run-long"]);

const run = await Agent.getRun("run-long", options);
const texts = await Array.fromAsync(run.stream(), (event) => event.message.content[0].text);
assert.deepEqual(
  texts,
  Array.from({ length: 120 }, (_, n) => `part ${n}`),
);
assert.equal((await run.wait()).result, "a\u2028b\0\udc00");
assert.deepEqual(await Agent.messages.list("agent-done", options), []);

await Agent.cancelRun("run-live", options);
assert.equal((await Agent.getRun("run-live", options)).status, "cancelled");
await Agent.archive("agent-busy", local);
assert.equal((await Agent.get("agent-busy", local)).archived, true);
await Agent.unarchive("agent-busy", local);
assert.equal((await store.agents.get({ agentId: "agent-busy" })).status, "idle");

const created = await Agent.create({ model: { id: "m" }, local });
const { agentId } = created;
const [queued] = (await store.runs.list({ filter: { agentIds: [agentId] } })).items;
assert.equal(queued.status, "queued");
created.close();
const resumed = await Agent.resume(agentId, { local });
assert.equal(resumed.agentId, agentId);
resumed.close();
await Agent.cancelRun(queued.runId, options);

for (const id of await listed()) await Agent.delete(id, local);
await assert.rejects(Agent.get("agent-done", local), /not found/i);
