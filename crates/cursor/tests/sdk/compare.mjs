// compare.mjs SEED: makes the same random calls to the SDK's JSONL store and to abide, and fails at
// the first different result. `reference` applies abide's deliberate differences to the SDK's
// store.
import assert from "node:assert/strict";
import { createHash } from "node:crypto";

import { START, open, pages } from "./support.mjs";

const STEPS = 600;
const seed = process.argv[2];
const [theirs, ours] = [await open("jsonl", `store-${seed}`), await open("abide")];

let draws = 0;
const below = (n) => createHash("sha256").update(`${seed} ${draws++}`).digest().readUInt32BE() % n;
const oneOf = (...choices) => choices[below(choices.length)];

// To avoid bugs in the SDK's paging, ids sort the same by locale as by byte, and no two agents
// share a blob id.
const anAgent = () => `a${below(4)}`;
const aRun = (agentId = anAgent()) => `${agentId}r${below(3)}`;
const aBlob = (agentId = anAgent()) => `0${below(3)}${agentId}`;
const aFolder = () => oneOf("", "/work", "/wörk\udfff", `/${"deep/".repeat(200)}`);
const aValue = () =>
  oneOf(undefined, null, -0.5, 1e21, "\0\ud800\u2028", "🦀", [[], {}], { "\udc00": true });
const aFew = (make) => oneOf(undefined, [], [make()], [make(), make(), make()]);
const aLimit = () => oneOf(undefined, 0, 1, 2, 5);
const common = () => ({
  createdAt: START + below(9),
  updatedAt: START + below(3),
  unheardOf: aValue(),
});

function* step() {
  const agentId = anAgent();
  const [runId, blobId] = [aRun(agentId), aBlob(agentId)];
  const put = oneOf("create", "create", "update");
  const runs = { agentIds: aFew(anAgent), runIds: aFew(aRun) };
  const blobs = { agentIds: aFew(anAgent), blobIds: aFew(aBlob) };
  const status = oneOf("running", "error");
  yield oneOf(
    [
      "agents",
      put,
      { agent: { agentId, cwd: aFolder(), status, sdkMetadata: { k: aValue() }, ...common() } },
    ],
    ["runs", put, { run: { runId, agentId, turnNumber: oneOf(1, 2, 10), status, ...common() } }],
    ["checkpoints", put, { agentId, blobId, data: new Uint8Array(below(5)).map(() => below(256)) }],
  );
  const idempotencyKey = oneOf(undefined, null, "", "once", "long".repeat(200));
  yield oneOf(
    [
      "runEvents",
      "append",
      { runId, eventType: "e", payload: aValue(), payloadRef: oneOf(null, "r"), idempotencyKey },
    ],
    ["runEvents", "append", { runId, eventType: "f", payload: aValue() }],
    ["runEvents", "list", { runId, limit: aLimit(), afterOffset: oneOf(undefined, "1", "99") }],
    ["agents", "get", { agentId }],
    ["agents", "list", { cwd: oneOf(undefined, aFolder()), limit: aLimit() }],
    ["runs", "get", { agentId: oneOf(agentId, anAgent()), runId }],
    ["runs", "list", { ...runs, limit: aLimit() }],
    ["checkpoints", "get", { agentId: oneOf(agentId, anAgent()), blobId }],
    ["checkpoints", "list", { ...blobs, limit: aLimit() }],
  );
  if (below(15) > 0) return;
  yield oneOf(
    ["agents", "delete", { filter: { agentIds: aFew(anAgent), cwd: oneOf(undefined, aFolder()) } }],
    ["runs", "delete", { filter: runs }],
    ["runEvents", "delete", { filter: { runIds: runs.runIds } }],
    ["checkpoints", "delete", { filter: blobs }],
  );
}

const call = (store, [substore, method, input]) =>
  method === "list" ? pages(store, substore, input) : store[substore][method](input);

async function reference(operation) {
  const [substore, method, input] = operation;
  const agentIds = async () => (await pages(theirs, "agents", {})).flat().map((it) => it.agentId);
  const before = await agentIds();
  if (method === "append")
    assert.ok((await theirs.runs.list({ filter: { runIds: [input.runId] } })).items[0]);
  if (method === "create" && substore !== "agents")
    assert.ok(before.includes((input.run ?? input).agentId));
  const output = await call(theirs, operation);
  const after = await agentIds();
  for (const agentId of before.filter((it) => !after.includes(it))) {
    await theirs.runs.delete({ filter: { agentIds: [agentId] } });
    await theirs.checkpoints.delete({ filter: { agentIds: [agentId] } });
  }
  return output;
}

/** Converts an output to JSON without event times, which come from each store's own clock. */
function comparable(output) {
  if (output instanceof Uint8Array) return [...output];
  const untimed = (_, value) =>
    value?.seq ? { ...value, createdAt: typeof value.createdAt } : value;
  return output === undefined ? "nothing" : JSON.parse(JSON.stringify(output, untimed));
}

const succeeded = new Set();
for (let n = 0; n < STEPS; n++) {
  for (const operation of step()) {
    const expected = await reference(operation).then(comparable, () => "refused");
    const actual = await call(ours, operation).then(comparable, (error) =>
      ["not_found", "already_exists"].includes(error.code) ? "refused" : error,
    );
    const context = { seed, step: n, operation };
    assert.deepEqual({ ...context, output: actual }, { ...context, output: expected });
    if (actual !== "refused") succeeded.add(operation.slice(0, 2).join("."));
  }
}
assert.equal(succeeded.size, 18, "every operation must have succeeded at least once");
