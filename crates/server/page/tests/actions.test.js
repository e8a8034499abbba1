/** @import { Server } from "./support/server.js" */
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { press } from "./support/decisions.js";
import { button, pageTest, see, seeStatus } from "./support/session.js";

/**
 * @template {import("../wire.js").Event["type"]} Type
 * @param {Server} server
 * @param {string} id
 * @param {Type} type
 * @returns {Promise<import("../wire.js").EventOf<Type>[]>}
 */
async function eventsOf(server, id, type) {
  const { events } = await server.api(`agents/${id}/events`);
  return events.filter((/** @type {{ type: string }} */ it) => it.type === type);
}

pageTest("a live agent is steered, or given a later prompt", async ({ server, page, visit }) => {
  const id = await server.run("Ponder", { until: "running" });
  await visit(`/agents/${id}`);
  const box = page.getByLabel("Continue the conversation");
  for (const [label, text] of Object.entries({
    "After this run": "Afterwards",
    "At its next step": "Be brief",
    "Now, interrupting it": "Stop that",
  })) {
    await page.getByLabel("When the agent sees it").selectOption({ label });
    await box.fill(text);
    await box.press("Enter");
    await page.locator(".composer textarea:placeholder-shown").waitFor();
  }
  await see(page, "You said: Afterwards");
  const steers = (await eventsOf(server, id, "steered")).map(({ text, now }) => [text, now]);
  assert.deepEqual(steers, [
    ["Be brief", undefined],
    ["Stop that", true],
  ]);
  await page.getByLabel("When the agent sees it").waitFor({ state: "hidden" });
});

pageTest("a prompt whose response was lost is not repeated as a steer", async (session) => {
  const { server, page, visit } = session;
  const id = await server.run("Hello");
  await visit(`/agents/${id}`);
  await page.route("**/runs", (route) => route.fetch().then(() => route.abort()), { times: 1 });
  await page.getByLabel("Continue the conversation").fill("Ponder");
  await button(page, "Send").click();
  await see(page, "It is safe to try again");
  await seeStatus(page, "running");
  await button(page, "Send").click();
  await page.locator(".composer textarea:placeholder-shown").waitFor();
  assert.equal((await eventsOf(server, id, "runQueued")).length, 2);
  assert.deepEqual(await eventsOf(server, id, "steered"), []);
});

pageTest("a subagent is steered", async ({ server, page, visit }) => {
  await visit(`/agents/${await server.run("Outsource", { until: "running" })}`);
  await page.getByRole("treeitem", { name: /general/ }).click();
  await page.getByLabel("Steer general").fill("Just answer");
  await page.getByLabel("When the agent sees it").selectOption("now");
  await button(page, "Steer").click();
  await seeStatus(page, "finished");
  await page.getByLabel("Steer general").waitFor({ state: "hidden" });
  await page.getByRole("treeitem").first().click();
  await see(page, /The helper says: You said: .*Just answer/);
});

pageTest("images are picked, pasted and dropped", async ({ server, page }) => {
  const box = page.getByLabel("Start a conversation");
  await box.fill("Look");
  const buffer = await page.screenshot({ clip: { x: 0, y: 0, width: 40, height: 30 } });
  const chooser = page.waitForEvent("filechooser");
  await button(page, "Attach an image").click();
  const image = (/** @type {string} */ name) => ({ name, mimeType: "image/png", buffer });
  const broken = { ...image("broken.png"), buffer: Buffer.from("text") };
  await (await chooser).setFiles([image("picked.png"), broken, image("unwanted.png")]);
  await see(page, "broken.png is not a PNG, JPEG, GIF or WebP image");
  await button(page, "Remove unwanted.png").click();
  await box.evaluate(
    (it, bytes) => {
      /** @param {string} name */
      function transfer(name, padding = 0) {
        const data = new DataTransfer();
        const parts = [Uint8Array.from(bytes), new Uint8Array(padding)];
        data.items.add(new File(parts, name, { type: "image/png" }));
        return data;
      }
      const clipboardData = transfer("pasted.png");
      it.dispatchEvent(new ClipboardEvent("paste", { bubbles: true, clipboardData }));
      // This file is larger than a request can be.
      const dataTransfer = transfer("dropped.png", 11 << 20);
      it.dispatchEvent(new DragEvent("drop", { bubbles: true, dataTransfer }));
    },
    [...buffer],
  );
  await see(page, "dropped.png");
  await page.reload();
  await button(page, "Start").click();
  await seeStatus(page, "finished");

  const [queued] = await eventsOf(
    server,
    (await server.api("agents")).agents[0].agentId,
    "runQueued",
  );
  const sent = queued?.attachments?.map(({ type, name }) => `${type} ${name}`);
  assert.deepEqual(sent, ["image picked.png", "image pasted.png", "image dropped.png"]);
});

pageTest("a question is answered", async ({ server, page, visit }) => {
  await visit(`/agents/${await server.run("Consult", { until: "waiting" })}`);
  await see(page, "1 question waiting for an answer");
  await button(page, "Blue").click();
  await page.keyboard.type(", but dark");
  await page.keyboard.press("Enter");
  await see(page, "Answered by the web page: Blue, but dark");
  await see(page, /Heard: .*Blue, but dark/);
});

pageTest("a fork has the conversation and the files up to its step", async (session) => {
  const { server, page, visit } = session;
  const id = await server.run("Copy the first");
  await server.api(`agents/${id}/runs`, { prompt: "Copy the second" });
  /** @param {import("playwright-core").Locator} row */
  async function forkFrom(row) {
    await button(row, "Fork from here").click();
    await page.waitForURL((url) => !url.hash.includes(id));
    const fork = new URL(page.url()).hash.split("/")[2];
    assert.match((await server.api(`agents/${fork}/diff`)).patch, /\+Copy the first/);
  }
  await visit(`/agents/${id}`);
  const replies = page.locator(".entries > .reply");
  await replies.nth(1).waitFor();
  await forkFrom(replies.first());
  await seeStatus(page, "finished");
  assert.equal(await page.getByText("Copy the second").count(), 0);

  await visit(`/agents/${id}`);
  await page.locator(".call summary").first().click();
  await forkFrom(page.locator(".call").first());
  await press(page, "Resume");
  await see(page, "Copied.");
});

pageTest("an archived agent is found and brought back", async ({ server, page, visit }) => {
  await visit(`/agents/${await server.run("Hello", { name: "Old work" })}`);
  await press(page, "Archive");
  await seeStatus(page, "archived");
  assert.equal(await page.getByLabel("Continue the conversation").isVisible(), false);
  await visit("/");
  await page.getByLabel("Archived").check();
  await page.getByRole("link", { name: /Old work/ }).click();
  await press(page, "Unarchive");
  await seeStatus(page, "finished");
});

pageTest("the page names the commit that a run starts from", async ({ server, page }) => {
  const head = execFileSync("git", ["rev-parse", "--short=7", "HEAD"], { cwd: server.folder });
  const commit = String(head).trim();
  await see(page, `Starts from commit ${commit}`);
  assert.equal(await page.getByText("uncommitted").count(), 0);
  writeFileSync(join(server.folder, "notes.txt"), "changed\n");
  await page.getByLabel("Start a conversation").fill("Hello");
  await see(page, "uncommitted changes, which the agent will not see");
  await button(page, "Start").click();
  await see(page.locator(".tree-header"), `from commit ${commit}`);
});
