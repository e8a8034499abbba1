import assert from "node:assert/strict";
import { pending, press, steadied } from "./support/decisions.js";
import { button, pageTest, see, seeStatus } from "./support/session.js";

pageTest("a click meant for one card never approves the next", async ({ server, page, visit }) => {
  await visit(`/agents/${await server.run("Promote", { until: "waiting" })}`);
  const card = (/** @type {string} */ hasText) => page.locator(".approval", { hasText });
  await see(page, "1 call waiting");
  await steadied(button(card("staging"), "Approve"));
  await button(card("staging"), "Approve").hover();
  const [place, pointer] = await Promise.all([
    card("staging").boundingBox(),
    button(card("staging"), "Approve").boundingBox(),
  ]);
  const click = () => page.mouse.down().then(() => page.mouse.up());

  await server.api(`approvals/${(await pending(server))[0]?.id}/deny`, { by: "a colleague" });
  await see(card("staging"), "Denied by a colleague");
  const approve = button(card("production"), "Approve");
  await approve.waitFor();
  assert.deepEqual(await card("staging").boundingBox(), place);
  await click();

  // Now the second button is brought under the pointer, which has still not moved.
  await approve.evaluate((it, y = 0) => {
    it.closest(".pane")?.scrollBy(0, it.getBoundingClientRect().y - y);
  }, pointer?.y);
  await steadied(approve);
  await click();
  await see(card("production"), "This card has just moved here");
  assert.equal((await pending(server))[0]?.input.target, "production");

  await press(card("production"), "Approve");
  await see(page, "Promoted.");
});

pageTest("a card that has just appeared ignores a click", async ({ server, page, visit }) => {
  await server.run("Deploy", { until: "waiting" });
  await page.evaluate(() => {
    new MutationObserver((_, observer) => {
      const approve = document.querySelector(".approval .primary");
      if (approve?.dispatchEvent(new MouseEvent("click", { detail: 1 }))) observer.disconnect();
    }).observe(document.body, { subtree: true, childList: true });
  });
  await visit("/approvals");
  await see(page, "This card has just moved here");
  assert.equal((await pending(server)).length, 1);
});

pageTest("the slower of two answers is told who won", async ({ server, page, visit }) => {
  const id = await server.run("Deploy", { until: "waiting" });
  const [{ id: approval } = { id: "" }] = await pending(server);
  const inbox = await page.context().newPage();
  await inbox.goto(server.link.href);
  await inbox.getByRole("link", { name: "Approvals 1" }).click();
  await button(inbox, "Deny").waitFor();

  await page.bringToFront();
  await visit(`/agents/${id}`);
  await page.route("**/deny", async (route) => {
    await server.api(`approvals/${approval}/approve`, { by: "a colleague" });
    await route.continue();
  });
  await press(page, "Deny");
  await see(page, "Your answer came too late");
  await seeStatus(page, "finished");
  for (const tab of [page, inbox]) {
    await tab.bringToFront();
    await see(tab, "Approved by a colleague");
    await tab.reload();
    await see(tab, "Approved by a colleague");
  }
});

pageTest("the cancel dialog is for one run", async ({ server, page, visit }) => {
  const id = await server.run("Await", { until: "running" });
  async function replaceRun() {
    await server.api(`agents/${id}/cancel`, {});
    return (await server.api(`agents/${id}/runs`, { prompt: "Await" })).runId;
  }
  await visit(`/agents/${id}`);
  await button(page, "Cancel run").click();
  await see(page.getByRole("dialog"), "“Await”");
  await replaceRun();
  await page.getByRole("dialog").waitFor({ state: "hidden" });

  // The run is replaced again while the confirmation is on its way to the server.
  let latest = "";
  await page.route("**/cancel", async (route) => {
    latest = await replaceRun();
    await route.continue();
  });
  await button(page, "Cancel run").click();
  await Promise.all([page.waitForResponse("**/cancel"), button(page, "Cancel it").click()]);
  assert.match((await server.api(`runs/${latest}`)).status, /queued|running/);
});

pageTest("an answer is not sent again under a new token", async ({ server, page, visit }) => {
  await server.run("Deploy", { until: "waiting" });
  const [first, second] = await Promise.all(
    ["first", "second"].map((name) => server.api("tokens", { name, role: "editor" })),
  );
  await visit(`token=${first.token}`);
  await visit("/approvals");
  const revoke = () => server.abide("token", "revoke", "first");
  await page.route("**/approve", (route) => revoke() && route.continue(), { times: 1 });
  await press(page, "Approve");
  await page.getByLabel("Token", { exact: true }).fill(second.token);
  await button(page, "Connect").click();
  await see(page, "second (editor)");
  await see(page, "Nothing was changed");
  assert.equal((await pending(server)).length, 1);
  await press(page, "Approve");
  await see(page, "Approved by second (the web page)");
});

pageTest("approving a tree of `abide run` offers to resume it", async ({ server, page, visit }) => {
  for (const isInInbox of [true, false]) {
    assert.throws(() => server.abide("run", "Deploy"), { status: 3 });
    const id = (await pending(server))[0]?.rootAgentId;
    await visit(isInInbox ? "/approvals" : `/agents/${id}`);
    await press(page, "Approve");
    await see(page, "Nothing runs until someone resumes this agent");
    await see(page, `abide resume ${id}`);
    await press(page, "Resume");
    await see(page, isInInbox ? "no longer waiting to be resumed" : "Outcome: ");
    await visit(`/agents/${id}`);
    await seeStatus(page, "finished");
  }
});

pageTest(
  "a limit is explained, and is raised up to the server's cap",
  async ({ server, page, visit }) => {
    const { agentId } = await server.api("agents", {});
    const definition = { limits: { maxSteps: 1 } };
    await server.api(`agents/${agentId}/runs`, { prompt: "Promote", definition });
    await visit(`/agents/${agentId}`);
    const field = page.getByLabel("New limit in steps (at most 3)");
    for (const limit of [2, 3]) {
      await field.fill(String(limit));
      await field.press("Enter");
      await see(page, `Suspended: it has used ${limit} steps, and the limit is ${limit}`);
    }
    await see(page, /allows a run no more than 3 steps.*--max-steps/);
    assert.equal(await field.count(), 0);
    await press(page, "Resume");
    await see(page, "stopped again at once: it has used 3 steps, and the limit is 3");
  },
  { flags: ["--max-steps", "3"] },
);

pageTest("no button removes a limit that `abide run` set", async ({ server, page, visit }) => {
  assert.throws(() => server.abide("run", "Promote", "--max-steps", "1"), { status: 75 });
  await visit(`/agents/${(await server.api("agents")).agents[0].agentId}`);
  await page.getByLabel("New limit in steps").waitFor();
  assert.equal(await button(page, "Resume").count(), 0);
  await button(page, "Raise and resume").click();
  await see(page, "Suspended: it has used 2 steps, and the limit is 2");
});

pageTest("a budget that `abide run` set is raised by name", async ({ server, page, visit }) => {
  assert.throws(() => server.abide("run", "Count", "--max-cost", "0.0001"), { status: 75 });
  await visit(`/agents/${(await server.api("agents")).agents[0].agentId}`);
  await page.getByLabel("New limit in US dollars").fill("5");
  await button(page, "Raise and resume").click();
  await see(page, "Counted.");
});

pageTest("a reason is kept like a draft", async ({ server, page, visit }) => {
  const id = await server.run("Deploy", { until: "waiting" });
  await visit("/approvals");
  await page.getByLabel("Reason").fill("Not on a Friday");
  await visit(`/agents/${id}`);
  await page.reload();
  await press(page, "Deny");
  await see(page, /Outcome: .*Not on a Friday/);
});

pageTest("subagents of one name show their tasks, and edits as diffs", async (session) => {
  const { server, page, visit } = session;
  const { agentId } = await server.api("agents", { name: "Two drafts" });
  const definition = { permissions: { ask: ["Edit"] } };
  await server.api(`agents/${agentId}/runs`, { prompt: "Split", definition });
  await visit("/approvals");
  for (const hasText of ["Revise the first draft.", "Revise the second draft."]) {
    const card = page.locator(".approval", { hasText });
    await see(card, "notes.txt");
    assert.deepEqual(await card.getByRole("link").allTextContents(), ["Two drafts", "general"]);
    assert.deepEqual(await card.locator("del, ins").allTextContents(), ["two", "2"]);
  }
});

pageTest("no name, reply or reason can reorder text", async ({ server, page, visit }) => {
  const text = "safe \u202etxt.exe\u2066";
  const said = await server.run(text);
  const asking = await server.run("Deploy", { name: text, until: "waiting" });
  const { id } = (await pending(server))[0] ?? {};
  async function check(/** @type {string} */ route, /** @type {RegExp} */ shown) {
    await visit(route);
    await see(page, shown);
    const all = `${await page.title()} ${await page.locator("body").textContent()}`;
    assert.doesNotMatch(all, /[\u202e\u2066]/, route);
  }
  await check("/", /safe .?U\+202E/);
  await check(`/agents/${said}`, /You said: safe .?U\+202E/);
  await check("/approvals", /safe U\+202E/);
  await server.api(`approvals/${id}/deny`, { by: text, reason: text });
  await check("/approvals", /Denied by safe .?U\+202E/);
  await check(`/agents/${asking}`, /Denied by safe .?U\+202E/);
  await check(`/agents/${asking}/timeline`, /by safe .?U\+202E/);
});

pageTest("the notice of a waiting call leads to its card", async ({ server, page, visit }) => {
  const id = await server.run("Promote", { until: "waiting" });
  await visit(`/agents/${id}/timeline`);
  for (const time of ["from another tab", "from the top of the transcript"]) {
    await page.getByRole("link", { name: "1 call waiting for approval" }).click();
    await page.locator(".entries > li:focus .approval").waitFor();
    const isInView = await button(page, "Approve").evaluate((it) => {
      const { x, y } = it.getBoundingClientRect();
      return document.elementFromPoint(x + 10, y + 10) === it;
    });
    assert(isInView, time);
    await page.locator(".pane").evaluate((it) => it.scrollTo(0, 0));
  }
});
