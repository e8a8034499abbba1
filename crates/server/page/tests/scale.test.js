import assert from "node:assert/strict";
import { button, pageTest, see } from "./support/session.js";

/** @param {import("playwright-core").Page} page */
async function assertSmall(page) {
  const elements = await page.locator("*").count();
  assert(elements < 2000, `the document has ${elements} elements`);
}

pageTest(
  "10,000 events make a small document, and all can be reached",
  async ({ server, page, visit }) => {
    const id = await server.run("Toil", { until: "running" });
    await visit(`/agents/${id}`);
    await page.getByText("The toil is over.").waitFor({ timeout: 600_000 });
    await assertSmall(page);

    await page.reload();
    await see(page, "The toil is over.");
    await assertSmall(page);
    await page.locator(".pane").evaluate((it) => it.scrollBy(0, -300));
    await button(page, "↑ Start").click();
    await see(page.locator(".prompt"), "Toil");
    await assertSmall(page);

    await page.getByRole("link", { name: "Waterfall" }).click();
    await see(page, "401 requests · 10,000 calls");
    const steps = page.getByRole("list", { name: "Steps" });
    const last = steps.locator('li[style*="--index: 10400"] a');
    await steps.press("End");
    await last.waitFor();
    await assertSmall(page);
    await last.click();
    await see(page, "The toil is over.");
    await page.goBack();
    await see(page, "401 requests");
    assert((await steps.evaluate((it) => it.scrollTop)) > 200_000, "the waterfall kept its place");
  },
  { flags: ["--max-steps", "1000", "--context-tokens", "10000000"] },
);

pageTest(
  "the deepest agent of 200 can be read",
  async ({ server, page, visit }) => {
    await visit(`/agents/${await server.run("Dive")}`);
    await page.getByRole("treeitem", { level: 1 }).press("End");
    await page.keyboard.press("Enter");
    const deepest = page.getByRole("treeitem", { level: 201, selected: true });
    const name = await deepest.getByText("diver").boundingBox();
    assert(name && name.width > 100 && name.y < 720, "its name has room, and is in view");
    await see(page, "Go deeper.");
    await assertSmall(page);
  },
  { flags: ["--max-depth", "200"] },
);

pageTest("a page has 200 timeline items or 500 diff lines", async ({ server, page, visit }) => {
  // The hunk header adds one line.
  const id = await server.run(`Copy${"\nline".repeat(498)}`);
  await visit(`/agents/${id}/changes`);
  await see(page, "+499");
  assert.equal(await page.locator(".patch li").count(), 500);
  assert.equal(await button(page, "Later").isVisible(), false);
  await server.api(`agents/${id}/runs`, { prompt: `Copy${"\nline".repeat(499)}` });
  await see(page, "1–500 of 501");

  for (let n = 0; n < 100; n++) await server.api(`agents/${id}/runs`, { prompt: "Hello" });
  await visit(`/agents/${id}/timeline`);
  await button(page, "First").click();
  await see(page, /^1–200 of /);
  await page.reload();
  await see(page, /^1–200 of /);
});

pageTest("a long text grows by a million characters a click", async ({ server, page, visit }) => {
  await visit(`/agents/${await server.run(`${"word ".repeat(204_000)}.`)}`);
  const prompt = page.locator(".prompt");
  await button(prompt, "Show more (1,000,001 characters left)").click();
  await button(prompt, "Show more (1 character left)").waitFor();
});
