import assert from "node:assert/strict";
import { button, pageTest, see } from "./support/session.js";

/**
 * Waits until the list has exactly these agents.
 * @param {import("playwright-core").Page} page
 * @param {string[]} names
 */
function seeAgents(page, names) {
  return page.waitForFunction((expected) => {
    const listed = [...document.querySelectorAll(".agents .name")].map((it) => it.textContent);
    return listed.join() === expected;
  }, names.join());
}

pageTest("search and status filters narrow the list, and are saved in the URL", async (session) => {
  const { server, page } = session;
  server.abide("archive", await server.run("Hello", { name: "old apples" }));
  await server.run("Hello", { name: "apples & pears" });
  const plums = await server.run("Hello", { name: "plums" });
  await server.run("Deploy", { name: "apples to ship", until: "waiting" });
  await seeAgents(page, ["apples to ship", "plums", "apples & pears"]);

  const search = page.getByRole("searchbox");
  await search.fill(plums.slice(0, 8));
  await seeAgents(page, ["plums"]);
  await search.fill("s & p");
  await seeAgents(page, ["apples & pears"]);
  await search.fill("apples");
  await page.getByRole("radio", { name: "Waiting" }).check();
  await seeAgents(page, ["apples to ship"]);
  await page.reload();
  await seeAgents(page, ["apples to ship"]);
  assert.equal(await search.inputValue(), "apples");

  await page.getByRole("radio", { name: "Archived" }).check();
  await seeAgents(page, ["old apples"]);
  await page.getByRole("radio", { name: "Stopped" }).check();
  await see(page, "No agents match");
});

pageTest("older agents are on further pages", async ({ server, page }) => {
  for (let n = 0; n < 53; n++) await server.api("agents", { name: `agent ${n}` });
  await see(page, "agent 52");
  await page.getByRole("link", { name: "Older" }).click();
  await page.getByRole("link", { name: "Latest" }).waitFor();
  assert.equal(await page.locator(".agents li").count(), 3);
});

pageTest("a conversation is started and continued", async ({ page }) => {
  await page.getByLabel("Start a conversation").fill("First things");
  await button(page, "Start").click();
  await see(page, "You said: First things");
  await page.getByRole("heading", { name: "First things" }).waitFor();
  const box = page.getByLabel("Continue the conversation");
  await box.fill("Second");
  await box.press("Shift+Enter");
  await box.pressSequentially("line");
  await box.press("Enter");
  await see(page, "You said: Second");
  assert.deepEqual(await page.locator(".entries :is(.prose, .markdown p)").allInnerTexts(), [
    ...["First things", "You said: First things"],
    ...["Second\nline", "You said: Second\nline"],
  ]);
});

pageTest("sending again after a lost response starts only one run", async ({ server, page }) => {
  await page.route("**/runs", (route) => route.fetch().then(() => route.abort()), { times: 1 });
  await page.getByLabel("Start a conversation").fill("Only once");
  await button(page, "Start").click();
  await see(page, "It is safe to try again");
  await page.reload();
  await button(page, "Start").click();
  await see(page, "You said: Only once");

  const { agents } = await server.api("agents");
  assert.equal(agents.length, 1);
  const { events } = await server.api(`agents/${agents[0].agentId}/events`);
  assert.equal(JSON.stringify(events).match(/"runQueued"/g)?.length, 1);
});

pageTest("a broken link shows an error", async ({ server, page, visit }) => {
  const id = await server.run("Hello");
  for (const [route, shown] of Object.entries({
    "/nowhere": "No such page",
    "/agents/nobody": "No such agent",
    "/agents/%E0%A4": "No such page",
    [`/agents/${id}?agent=nobody`]: "No such subagent",
    [`/agents/${id}/changes`]: "No changes to files",
  })) {
    await visit(route);
    await see(page, shown);
  }
  server.abide("rm", id);
  await see(page, "No such agent");
});
