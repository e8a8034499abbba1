import assert from "node:assert/strict";
import { answer, finish, send, withProvider } from "./support/provider.js";
import { button, pageTest, see, seeStatus } from "./support/session.js";

pageTest("a tree grows live, with each agent's transcript and tokens", async (session) => {
  const { server, page, visit } = session;
  const { agentId } = await server.api("agents", { name: "notes" });
  await visit(`/agents/${agentId}`);
  await see(page, "No messages yet");
  await server.api(`agents/${agentId}/runs`, { prompt: "Delegate" });
  await see(page, "All is delegated.");
  await seeStatus(page, "finished");
  await see(page, "3 agents · 6 steps · 2,816 tokens");

  await page.getByRole("link", { name: "Open planner" }).click();
  await see(page, "The plan is carried out.");
  await page
    .getByRole("treeitem", { name: /writer finished Write the notes. 770 tokens/, level: 3 })
    .click();
  await see(page, "2 steps · 3 calls · 700 tokens in, 70 out");
  await page.reload();
  await see(page, "The notes are written.");

  const failed = page.locator(".call", { hasText: "missing.txt" });
  await see(failed, "error");
  await failed.locator("summary").click();
  await see(failed.locator(".arguments"), "missing.txt");
  await see(failed.locator(".output"), "missing.txt");
  await page.goBack();
  await see(page, "The plan is carried out.");
});

pageTest("a subagent's id alone leads to its place in the tree", async (session) => {
  const { server, page, visit } = session;
  const { agents } = await server.api(`agents/${await server.run("Delegate")}/tree`);
  await visit(`/agents/${agents[2].agentId}`);
  await page.getByRole("treeitem", { name: /writer/, level: 3, selected: true }).waitFor();
});

pageTest("the diff updates as the tree changes files", async ({ server, page, visit }) => {
  const id = await server.run("Hello");
  await visit(`/agents/${id}/changes`);
  await see(page, "No changes to files");
  await server.api(`agents/${id}/runs`, { prompt: "Delegate" });
  await see(page, "2 files changed +2 −1");
  const texts = (/** @type {string} */ selector) => page.locator(selector).allTextContents();
  assert.deepEqual(await texts(".file summary code"), ["new café.txt", "notes.txt"]);
  assert.deepEqual(await texts(".patch ins"), ["fresh", "++ 2"]);
  assert.deepEqual(await texts('.patch [data-before="2"] del'), ["two"]);
});

pageTest("a long output is loaded in full on demand", async ({ server, page, visit }) => {
  await visit(`/agents/${await server.run("Count")}`);
  await page.locator(".call summary").click();
  const output = page.locator(".output");
  assert.doesNotMatch(await output.innerText(), /\n20000\n/);
  await button(page, "Show the full output").click();
  await see(page, /\b20000\s20001\b/);
  assert.match(await output.innerText(), /^1\n2\n[^]*\n40000\n?$/);
});

pageTest("the latest reply is kept in view, unless the user scrolled away", async (session) => {
  const { server, page, visit } = session;
  const id = await server.run("line\n".repeat(60));
  await visit(`/agents/${id}`);
  await see(page, "You said: line");
  const pane = page.locator(".pane");
  await server.api(`agents/${id}/runs`, { prompt: "Second" });
  await see(page, "You said: Second");
  assert(await pane.evaluate((it) => it.scrollHeight - it.scrollTop - it.clientHeight < 2));
  await pane.evaluate((it) => it.scrollTo(0, 100));
  await server.api(`agents/${id}/runs`, { prompt: "Third" });
  await see(page, "You said: Third");
  assert.equal(await pane.evaluate((it) => it.scrollTop), 100);
});

pageTest("a failed run and a rejected prompt show the reason", async ({ server, page, visit }) => {
  const id = await server.run("Fail", { until: "failed" });
  await visit(`/agents/${id}`);
  await see(page, /The run failed: .*script/);
  const box = page.getByLabel("Continue the conversation");
  await box.fill("One more");
  server.abide("archive", id);
  await box.press("Enter");
  await see(page.getByRole("alert"), "archived");
  assert.equal(await box.inputValue(), "One more");
});

pageTest(
  "reasoning is collapsed until the user expands it",
  async ({ server, page, visit }) => {
    const prompt = answer("Think", (response) => {
      send(response, { reasoning_content: "Six sevens." });
      finish(response, "It is 42.");
    });
    await visit(`/agents/${await server.run(prompt)}`);
    await see(page, "It is 42.");
    assert.equal(await page.getByText("Six sevens.").isVisible(), false);
    await page.getByText("Reasoning").click();
    await see(page, "Six sevens.");
  },
  withProvider,
);

pageTest("a run is cancelled only after confirmation", async ({ server, page, visit }) => {
  const id = await server.run("Await", { until: "running" });
  await visit(`/agents/${id}`);
  await button(page, "Cancel run").click();
  await button(page, "Keep it").click();
  assert.equal((await server.api(`agents/${id}`)).status, "running");
  await button(page, "Cancel run").click();
  await button(page, "Cancel it").click();
  await seeStatus(page, "cancelled");
  await see(page, "The run was cancelled");
  assert.equal(await button(page, "Cancel run").isVisible(), false);
});

pageTest("markup from a user, a model or a tool stays text", async ({ server, page, visit }) => {
  const markup = `<img src=x onerror=alert(1)><script>alert(2)</script> [a](javascript:alert(3))`;
  /** @param {import("playwright-core").Locator} place */
  const isText = async (place) => {
    await see(place, markup);
    assert.equal(await page.locator("main :is(img, script, a:not([href^='#/']))").count(), 0);
  };
  const id = await server.run(`Spread ${markup}`, { name: markup });
  await isText(page.locator(".agents"));
  await visit(`/agents/${id}`);
  await isText(page.locator(".reply"));
  for (const call of await page.locator(".call summary").all()) await call.click();
  for (const place of [".title", ".outline", ".prompt", ".arguments", ".output"]) {
    await isText(page.locator(place));
  }
  await visit(`/agents/${id}/timeline`);
  await isText(page.locator(".moments"));
  await visit(`/agents/${id}/changes`);
  await isText(page.locator(".patch"));
  await server.run(`Deploy ${markup}`, { until: "waiting" });
  await visit("/approvals");
  await isText(page.locator(".approval"));
});
