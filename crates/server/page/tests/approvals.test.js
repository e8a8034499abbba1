import assert from "node:assert/strict";
import { button, pageTest, see, seeStatus } from "./support/session.js";

pageTest("the inbox approves one call and denies another", async ({ server, page, visit }) => {
  const first = await server.run("Deploy to staging", { until: "waiting" });
  const second = await server.run("Deploy to production", { until: "waiting" });
  await page.getByRole("link", { name: "Approvals 2" }).click();
  const production = page.locator(".approval", { hasText: "production" });
  const place = await button(production, "Approve").boundingBox();

  await button(page.locator(".approval", { hasText: "staging" }), "Approve").click();
  await see(page, "Approved by the web page");
  await page.getByRole("link", { name: "Approvals 1" }).waitFor();
  assert.deepEqual(await button(production, "Approve").boundingBox(), place);
  await production.getByLabel("Reason").fill("Not on a Friday");
  await button(production, "Deny").click();
  await see(page, "Denied by the web page: Not on a Friday");

  await visit(`/agents/${first}`);
  await see(page, /Outcome: .*"Deploy to staging"/);
  await visit(`/agents/${second}`);
  await see(page, /Outcome: .*Not on a Friday/);
  await visit("/approvals");
  await see(page, "Nothing is waiting");
});

pageTest("arguments show every character and digit", async ({ server, page, visit }) => {
  const filler = "x".repeat(100_000);
  const unseen = "\u202e\u001b[2K\r\u200b\u00a0\u{e0041}";
  await server.run(`Deploy ${unseen}${filler}\nthe end`, { until: "waiting" });
  await visit("/approvals");
  const list = page.locator(".approval .arguments");
  await list.waitFor();
  assert.deepEqual((await list.locator("dd").allTextContents()).toSorted(), [
    "9007199254740993",
    `Deploy U+202E U+001B[2KU+000D U+200B U+00A0 U+E0041${filler}\nthe end`,
  ]);
  const isClipped = (/** @type {Element} */ it) =>
    it.scrollHeight > it.clientHeight || it.scrollWidth > it.clientWidth;
  assert.equal(await list.evaluate(isClipped), false);
});

pageTest("a call is approved from its transcript", async ({ server, page, visit }) => {
  const id = await server.run("Deploy", { until: "waiting" });
  await visit(`/agents/${id}`);
  await see(page, "1 call waiting for approval");
  await button(page, "Approve").click();
  await seeStatus(page, "finished");
  await page.getByRole("link", { name: "Timeline" }).click();
  await see(page, "Asked to run deploy");
  await see(page.locator(".moments li", { hasText: "Approved" }), "by the web page");
  assert.equal(await page.getByText("Died").count(), 0);
});

pageTest("a call that was answered elsewhere cannot be answered", async (session) => {
  const { server, page, visit } = session;
  await server.run("Deploy", { until: "waiting" });
  await visit("/approvals");
  await button(page, "Approve").waitFor();
  server.abide("deny", (await server.api("approvals")).approvals[0].id);
  await see(page, /^Denied by /);
  assert.equal(await button(page, "Approve").count(), 0);
});

pageTest("a call that waits for a client is not an approval", async ({ server, page, visit }) => {
  const tools = [{ name: "lookup", description: "Looks up.", inputSchema: { type: "object" } }];
  await visit(`/agents/${await server.run("Lookup", { tools, until: "waiting" })}`);
  await see(page, "waiting for client");
  assert.equal(await page.getByText(/waiting for approval|^Approve$/).count(), 0);
  await visit("/approvals");
  await see(page, "Nothing is waiting");
});
