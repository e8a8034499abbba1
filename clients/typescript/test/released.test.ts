// Runs the examples of the 0.1.0 manual and README, which are frozen in `released/`. They are
// copies, so that an edit to the manual cannot hide a break. Change one only for a break that
// CHANGELOG.md announces. They import the package by its name, which resolves to `dist/`.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { after, before, test } from "node:test";
import { promisify } from "node:util";
import { waitLimit, Server, TOKEN } from "./harness.js";

const server = new Server();
before(() => server.start());
after(() => server.remove());

for (const [example, printed] of [
  ["test/released/readme.mjs", /^5\n$/],
  ["build/test/released/keys.js", /^tool: 5\nfinished 5\n$/],
  ["build/test/released/approval.js", /^waiting\ndeployed latest as call_\w+\n$/],
] as const) {
  test(`${example} prints its answer each time`, async () => {
    const env = { ABIDE_URL: server.url, ABIDE_TOKEN: TOKEN };
    const run = () =>
      promisify(execFile)(process.execPath, [example], { env, timeout: waitLimit.timeoutMs });
    assert.match((await run()).stdout, printed);
    assert.match((await run()).stdout, printed);
  });
}
