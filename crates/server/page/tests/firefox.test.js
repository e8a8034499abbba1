import assert from "node:assert/strict";
import { press } from "./support/decisions.js";
import { button, pageTest, see, seeStatus } from "./support/session.js";

pageTest(
  "the main flows work in Firefox",
  async ({ server, page }) => {
    const open = (/** @type {string} */ name) => page.getByRole("link", { name }).first().click();
    await page.getByLabel("Start a conversation").fill("Delegate");
    await page.keyboard.press("Enter");
    await see(page, "All is delegated.");
    await page.getByRole("treeitem", { name: /writer/ }).click();
    await see(page, "The notes are written.");
    for (const [tab, shown] of Object.entries({
      Timeline: "Subagent started",
      Waterfall: "missing.txt",
      Cost: "$0.14",
      Changes: "2 files changed",
    })) {
      await open(tab);
      await see(page.locator(".pane"), shown);
    }

    await page.getByRole("treeitem", { level: 1 }).click();
    await page.getByLabel("Continue the conversation").fill("Deploy");
    await page.keyboard.press("Enter");
    await see(page.locator(".approval"), "9007199254740993");
    await press(page, "Approve");
    await see(page, "Outcome:");
    await seeStatus(page, "finished");

    await page.getByLabel("Continue the conversation").fill("Juggle");
    await page.keyboard.press("Enter");
    await see(page, "2 of 2 active");
    await see(page, "1 of 4 done");
    await page.reload();
    await see(page, "Waiting for shell");
    await server.stop("SIGKILL");
    await see(page, "Cannot reach the server");
    await server.start({ flags: ["--concurrency", "0"] });
    await seeStatus(page, "interrupted");
    await button(page, "Cancel run").click();
    await button(page, "Cancel it").click();
    await seeStatus(page, "cancelled");

    await open("Usage");
    await see(page, "Cost per day");
    await open("Agents");
    await see(page.locator(".agents"), "cancelled");
    assert.match(await page.evaluate(() => navigator.userAgent), /Firefox/);
  },
  { browser: "firefox" },
);
