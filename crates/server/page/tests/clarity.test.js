// Checks that the page gives its room to the conversation, and says each thing once and truly.

import assert from "node:assert/strict";
import { pending, press } from "./support/decisions.js";
import { answer, withProvider } from "./support/provider.js";
import { PHONE } from "./support/reading.js";
import { button, pageTest, see, seeStatus } from "./support/session.js";

pageTest("a busy tree leaves most of a phone to its transcript", async (session) => {
  const { server, page, visit } = session;
  await page.setViewportSize(PHONE);
  await visit(`/agents/${await server.run("Juggle", { until: "running" })}`);
  const toggle = button(page, "2 subagents Waiting for shell · Run the checks");
  await toggle.waitFor();
  assert(Number((await page.locator(".pane").boundingBox())?.height) > PHONE.height * 0.6);

  await toggle.click();
  await see(page.getByRole("region", { name: "Progress" }), "1 of 4 done");
  await page.getByRole("treeitem", { name: /Look at the docs/ }).click();
  await see(page, "Done: Look at the docs.");
  await page.getByRole("tree").waitFor({ state: "hidden" });
  await button(page, "scout Look at the docs.").and(page.locator(":focus")).waitFor();

  // A finished agent with no subagents has nothing to fold.
  await visit(`/agents/${await server.run("Hello")}`);
  await see(page, "You said: Hello");
  const stage = await page.locator(".stage").boundingBox();
  assert.equal(stage && Math.round(stage.y + stage.height), PHONE.height);
});

pageTest("an answer leaves no banner, and does not move the transcript", async (session) => {
  const { server, page, visit } = session;
  for (const size of [PHONE, { width: 760, height: 800 }, { width: 1280, height: 800 }]) {
    await page.setViewportSize(size);
    await visit(`/agents/${await server.run("Deploy", { until: "waiting" })}`);
    await see(page, "1 call waiting");
    await see(page.locator(".gist"), "target: Deploy");
    const height = async () => (await page.locator(".tree-header").boundingBox())?.height;
    const before = await height();
    await server.api(`approvals/${(await pending(server))[0]?.id}/approve`, {});
    await seeStatus(page, "finished");
    assert.equal(await height(), before);
    assert.doesNotMatch(await page.locator(".tree-header").innerText(), /waiting/);
  }
});

pageTest("a phone shows all of a card, and floats nothing over its buttons", async (session) => {
  const { server, page, visit } = session;
  await page.setViewportSize(PHONE);
  const { agentId } = await server.api("agents", {});
  const definition = { permissions: { ask: ["Edit"] } };
  await server.api(`agents/${agentId}/runs`, { prompt: "Split", definition });
  await visit(`/agents/${agentId}`);
  await page.getByRole("link", { name: "2 calls waiting" }).click();
  await page.locator("li:focus .approval").waitFor();
  const [deny, pane] = await Promise.all(
    [button(page, "Deny"), page.locator(".pane")].map((it) => it.boundingBox()),
  );
  assert(deny && pane && deny.y + deny.height <= pane.y + pane.height);

  await page.setViewportSize({ ...PHONE, height: 500 });
  await page.locator(".pane").evaluate((it) => it.scrollTo(0, 0));
  await see(page.locator(".jumps"), "Latest");
  const jumps = await page.locator(".jumps > div").boundingBox();
  assert(jumps && jumps.x + jumps.width < deny.x);
});

pageTest("calls are counted as shown, and one in the background is not done", async (session) => {
  const { server, page, visit } = session;
  await visit(`/agents/${await server.run("Juggle", { until: "running" })}`);
  await see(page.locator(".call", { hasText: "sleep 600" }), "running");
  await see(page, "2 steps · 5 calls");
  for (const hasText of ["sleep 601", "Keep watch"]) {
    const state = page.locator(".call", { hasText }).locator(".state");
    assert.equal(await state.innerText(), "sent to background");
  }
});

pageTest("a question's options are shown once, to editors and viewers", async (session) => {
  const { server, page, visit } = session;
  await server.run("Consult", { until: "waiting" });
  for (const role of ["editor", "viewer"]) {
    const { token } = await server.api("tokens", { name: role, role });
    await visit(`token=${token}`);
    await see(page, `${role} (${role})`);
    await visit("/approvals");
    await see(page, "Which colour?");
    assert.equal((await page.locator(".approval").innerText()).match(/Blue/g)?.length, 1);
  }
});

pageTest("a message to an agent that is not running says what it waits for", async (session) => {
  const { server, page, visit } = session;
  async function steer() {
    await page.getByLabel("Continue the conversation").fill("Be brief");
    await button(page, "Send").click();
  }
  assert.throws(() => server.abide("run", "Deploy"), { status: 3 });
  await visit(`/agents/${(await pending(server))[0]?.rootAgentId}`);
  await steer();
  await see(page, "Your message waits until the pending calls are answered.");
  await press(page, "Approve");
  await see(page, "Your message waits until this agent is resumed.");
  await press(page, "Resume");
  await seeStatus(page, "finished");
  assert.equal(await page.getByText("Your message waits").count(), 0);

  // A worker has its own checkout. The model's notice of that is long, and full of paths.
  await see(page, "The run continued in another directory.");
  assert(!(await page.locator(".entries").innerText()).includes(server.folder));
});

pageTest("the timeline says which subagent finished", async ({ server, page, visit }) => {
  await visit(`/agents/${await server.run("Delegate")}/timeline`);
  await see(page.locator(".moments li", { hasText: "Finished · writer" }), "Write the notes.");
});

pageTest(
  "lists have ordinary bullets, and task lists have boxes",
  async ({ server, page, visit }) => {
    await visit(`/agents/${await server.run(answer("List", "- [x] one\n- [ ] two\n- `[x] `"))}`);
    const list = page.locator(".markdown ul");
    await list.waitFor();
    assert.deepEqual(await list.locator("li").allTextContents(), ["☑ one", "☐ two", "[x] "]);
    assert.equal(await list.evaluate((it) => getComputedStyle(it).listStyleType), "disc");
  },
  withProvider,
);
