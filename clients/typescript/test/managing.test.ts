// Tests raising limits, archiving, and reading approvals and patches.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { Server, TOKEN, waitLimit } from "./harness.js";
import { create, directory, model } from "./local.js";

const LATIN1 = Buffer.from("café\n", "latin1");

function commitNotes(cwd: string): string {
  writeFileSync(join(cwd, "notes.txt"), LATIN1);
  const identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"];
  for (const command of [["init"], ["add", "."], ["commit", "--message=Start"]]) {
    execFileSync("git", [...identity, ...command], { cwd, stdio: "pipe" });
  }
  return cwd;
}

const server = new Server();
commitNotes(server.home);
before(() => server.start(model));
after(() => server.remove());

const remote = () => ({ url: server.url, token: TOKEN });
const local = () => ({ workspace: commitNotes(directory()) });

test("a run continues once its limit is raised", async (t) => {
  const tools = [{ name: "work", run: () => "worked" }];
  const run = await (await create(t, { ...remote(), tools, limits: { maxSteps: 1 } })).send("work");
  assert.equal((await run.wait(waitLimit)).status, "suspended");
  await assert.rejects(run.raiseLimits({ maxSteps: 1 }), /must be above/);
  await run.raiseLimits({ maxSteps: 2, by: "a test" });
  assert.equal((await run.wait(waitLimit)).text, "worked");
});

for (const [where, place] of Object.entries({ "a server": remote, "a child process": local })) {
  test(`${where} refuses prompts to an archived agent until it is brought back`, async (t) => {
    const agent = await create(t, place());
    await (await agent.send("hello")).wait(waitLimit);
    assert.equal((await agent.archive()).status, "archived");
    await assert.rejects(agent.send("again"), /archived/);
    await agent.unarchive();
    assert.equal((await (await agent.send("again")).wait(waitLimit)).text, "again");
  });

  test(`${where} returns an approval after it is answered`, async (t) => {
    const tools = [{ name: "work", needsApproval: true, run: () => "" }];
    const agent = await create(t, { ...place(), tools });
    await (await agent.send("work")).wait(waitLimit);
    const id = (await agent.approvals())[0]?.id ?? assert.fail("nothing is pending");
    assert.equal((await agent.approval(id)).answer, null);
    await agent.deny(id, { reason: "no" });
    assert.equal((await agent.approval(id)).answer?.reason, "no");
  });

  test(`${where} returns the exact bytes of a patch`, async (t) => {
    const agent = await create(t, { ...place(), builtinTools: ["shell"] });
    assert.equal((await agent.patch()).length, 0);
    await (await agent.send("copy")).wait(waitLimit);
    assert(Buffer.from(await agent.patch()).includes(LATIN1));
  });
}
