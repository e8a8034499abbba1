/** @import { Page } from "playwright-core" */
import assert from "node:assert/strict";
import { duration } from "../public/ui/format.js";
import { pageTest, see, seeStatus } from "./support/session.js";

/** @type {(page: Page, selector: string) => Promise<string[]>} */
const texts = (page, selector) => page.locator(selector).allTextContents();

/** @type {(page: Page, name: string | RegExp) => Promise<void>} */
const seeRow = (page, name) => page.getByRole("row", { name, exact: true }).waitFor();

pageTest("a live tree shows its tasks, waits, to-dos and background work", async (session) => {
  const { server, page, visit } = session;
  const id = await server.run("Juggle", { until: "running" });
  await see(page.locator(".agents"), /^Waiting for shell \(\d+ s\)/);

  await page.getByRole("link", { name: "Workers" }).click();
  await see(page, `process ${server.pid} `);
  await see(page, "Running 1 of at most 4 trees");
  await page.getByRole("link", { name: /Juggle/ }).click();

  await page.getByRole("treeitem", { name: /^scout finished Look at the docs\./ }).waitFor();
  const watcher = /^scout running Keep watch on the logs\. Waiting for script/;
  await page.getByRole("treeitem", { name: watcher }).waitFor();
  const progress = page.getByRole("region", { name: "Progress" });
  await see(progress, "Waiting for shell");
  await see(progress, "1 of 4 done");
  const current = progress.getByRole("listitem").filter({ hasText: "Run the checks" });
  await current.getByRole("img", { name: "In progress" }).waitFor();
  await see(progress, "2 of 2 active");
  await see(progress.locator("li", { hasText: "sleep 601" }), "running");

  await server.api(`agents/${id}/runs`, { prompt: "Await" });
  await see(progress, "1 follow-up queued");
  await progress.getByRole("link", { name: "scout-1" }).click();
  await see(progress, "Waiting for script");
  assert.equal(await progress.getByText("To-do").isVisible(), false);

  await server.api(`agents/${id}/cancel`, {});
  await visit(`/agents/${id}`);
  await seeStatus(page, "cancelled");
  await see(progress, "0 of 2 active");
  await see(progress.locator("li", { hasText: "scout-1" }), "cancelled");
  assert.equal(await page.getByText("Waiting for").filter({ visible: true }).count(), 0);
});

pageTest(
  "a prompt that no worker can run says so",
  async ({ server, page, visit }) => {
    await visit(`/agents/${await server.run("Hello", { until: "queued" })}`);
    await see(page.getByRole("region", { name: "Progress" }), "Waiting for a worker");
    await visit("/workers");
    await see(page, "No worker is running");
  },
  { flags: ["--concurrency", "0"] },
);

pageTest("costs are shown, and one that is partly unknown is a lower bound", async (session) => {
  const { server, page, visit } = session;
  // 2,740 tokens in at $100 a million, and 76 out at $1,000.
  const id = await server.run("Delegate");
  await see(page.locator(".agents"), "$0.35");
  await visit(`/agents/${id}/cost`);
  await see(page.locator(".tree-header"), "2,816 tokens · $0.35");
  await seeRow(page, "The root agent 2 2,002 $0.20");
  await seeRow(page, "writer 2 770 $0.14");
  await page.getByRole("img", { name: /^Cost per .*The highest is \$0\.\d/ }).waitFor();
  await page.getByRole("img", { name: /^Tokens per / }).waitFor();

  await server.api(`agents/${id}/runs`, { prompt: "Unmetered" });
  await see(page, "The cost of 1 step is unknown.");
  await see(page.locator(".tree-header"), "at least $0.35");

  await page.getByRole("link", { name: "Usage" }).click();
  await seeRow(page, "script/script.toml 7 2,816 at least $0.35");
  await seeRow(page, "the operator 7 2,816 at least $0.35");
  const days = page.getByRole("img", { name: /^Cost per day/ }).locator(".bars > div");
  assert.equal(await days.count(), 30);
  await page.getByRole("radio", { name: "7 days" }).check();
  await days.nth(7).waitFor({ state: "detached" });
  // The run may have been just before midnight.
  const titles = await days.evaluateAll((all) => all.map((it) => it.getAttribute("title")));
  assert.match(titles.slice(-2).join(), /\$0\.\d?[1-9]/);
  assert.match(String(titles[0]), /\$0\.00$/);
});

pageTest("the waterfall nests subagents, and keeps a wait apart from the work", async (session) => {
  const { server, page, visit } = session;
  const id = await server.run("Delegate");
  await visit(`/agents/${id}/waterfall`);
  await see(page, "6 requests · 3 calls · 2 subagents");
  assert.deepEqual(await texts(page, ".steps a > :first-child"), [
    ...["Request", "planner", "Request", "writer"],
    ...["Request", "write", "write", "read", "Request", "Request", "Request"],
  ]);
  await see(page.locator(".steps li", { hasText: "missing.txt" }), "error");

  await server.api(`agents/${id}/runs`, { prompt: "Deploy" });
  const call = page.locator(".steps li", { hasText: "deploy" });
  await see(call, "waiting");
  await see(page.locator(".steps"), "Stopped");
  const { approvals } = await server.api("approvals");
  await server.api(`approvals/${approvals[0].id}/approve`, {});
  await see(page, "2 requests · 1 call");
  await seeStatus(page, "finished");
  const events = await server.events(id);
  const last = (/** @type {string} */ type) =>
    Number(events.findLast((it) => it.type === type)?.at);
  assert.equal(
    await call.locator("small").textContent(),
    duration(last("callFinished") - last("callStarted")),
  );
  assert.deepEqual(await texts(page, ".steps a > :first-child"), [
    "Request",
    "deploy",
    "Stopped",
    "Resumed",
    "Request",
  ]);

  await page.getByLabel("Run", { exact: true }).selectOption("Run 1: Delegate");
  await page.getByRole("link", { name: "writer Write the notes." }).click();
  await see(page, "The notes are written.");
});

pageTest("another framework's agent is listed and can be read", async ({ server, page, visit }) => {
  const id = await server.importSession("It has **three** words. <img src=x>");
  await page.getByRole("link", { name: /What is in the notes.*Claude Agent SDK/ }).click();
  await see(page, "Claude Agent SDK runs this agent · 4 messages");
  await see(page.locator(".reply"), "<img src=x>");
  await see(page.locator(".reply strong"), "three");
  assert.equal(await page.locator("main :is(img, textarea)").count(), 0);
  await page.locator("summary", { hasText: "Read" }).click();
  await see(page.locator(".output"), "notes.txt");

  await visit("/");
  await visit(`/agents/${id.slice(0, 8)}`);
  await see(page.locator(".prompt"), "What is in the notes?");

  await visit("/search?q=three+words");
  await page.locator(".hits a", { hasText: "reply" }).click();
  await see(page.locator(":focus .markdown strong"), "three");
});

pageTest(
  "1,000 subagents make a small document, and all can be reached",
  async ({ server, page, visit }) => {
    const id = await server.run("Swarm", { until: "running" });
    await visit(`/agents/${id}/waterfall`);
    await see(page, "1,101 requests · 0 calls · 1,000 subagents");
    await seeStatus(page, "finished");
    const endOfAxis = page.locator(".axis small").last();
    const whole = await endOfAxis.innerText();
    await page.getByLabel("Zoom to the rows in view").check();
    assert.notEqual(await endOfAxis.innerText(), whole);

    await page.getByRole("treeitem", { level: 1 }).press("End");
    await see(page.locator(":focus"), "Look at part 100.9.");
    await page.locator(".outline").evaluate((it) => it.scrollTo(0, it.scrollHeight / 2));
    await see(page.locator(".outline"), "Look at part 51.0.");
    assert((await page.locator("*").count()) < 1500);

    // The focused row stays in the document when it is scrolled away.
    await page.keyboard.press("ArrowUp");
    await page.keyboard.press("Enter");
    await see(page, "Done: Look at part 100.8.");
    const row = await page.getByRole("treeitem", { selected: true }).boundingBox();
    assert(row && row.y > 0 && row.y < 720, "the selected row is in view");
  },
  { flags: ["--max-subagents", "1000", "--max-steps", "2000"] },
);
