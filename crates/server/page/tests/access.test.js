/** @import { Locator, Page } from "playwright-core" */
import assert from "node:assert/strict";
import { button, pageTest, see, seeStatus } from "./support/session.js";

/**
 * Presses Tab until `target` has the focus.
 * @param {Page} page
 * @param {Locator} target
 */
async function tabTo(page, target) {
  await target.waitFor();
  for (let presses = 0; presses < 60; presses++) {
    if (await target.evaluate((it) => it === document.activeElement)) return;
    await page.keyboard.press("Tab");
  }
  assert.fail(`Tab never reaches ${target}`);
}

pageTest("a conversation needs only the keyboard", async ({ page }) => {
  /** @param {string[]} keys */
  const press = async (...keys) => {
    for (const key of keys) await page.keyboard.press(key);
  };
  await tabTo(page, page.getByLabel("Start a conversation"));
  await page.keyboard.type("Delegate\n");
  await see(page, "All is delegated.");
  assert.equal(await page.locator("h1:focus").textContent(), "Delegate");

  await tabTo(page, page.getByRole("treeitem", { selected: true }));
  await press("ArrowLeft");
  assert.equal(await page.getByRole("treeitem").count(), 1);
  await press("ArrowRight", "ArrowRight", "ArrowDown", "Enter");
  await see(page, "2 steps · 3 calls");
  await tabTo(page, page.locator(".call summary").first());
  await press("Enter");
  await see(page.locator(".arguments"), "++ 2");

  await tabTo(page, page.getByRole("treeitem", { selected: true }));
  await press("Home", "Enter");
  await tabTo(page, page.getByLabel("Continue the conversation"));
  await page.keyboard.type("Deploy\n");
  await tabTo(page, button(page, "Approve"));
  await press("Enter");
  await see(page, "Outcome:");
  await seeStatus(page, "finished");
  await see(page.locator(".outcome:focus"), "Approved");
});

pageTest("the theme follows the system's until the user picks one", async ({ page }) => {
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await page.emulateMedia({ colorScheme: "dark" });
  await page.getByRole("button", { name: "Dark theme", pressed: true }).waitFor();
  assert.notEqual(await background(), light);
  await button(page, "Dark theme").click();
  await page.reload();
  assert.equal(await background(), light);
});
