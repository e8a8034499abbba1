/** @import { Page } from "playwright-core" */
/** @import { ToolCall } from "./support/provider.js" */
import assert from "node:assert/strict";
import { answer, finish, heldReply, withProvider } from "./support/provider.js";
import { inView } from "./support/reading.js";
import { button, pageTest, see } from "./support/session.js";

/** @type {(from: number, count: number) => ToolCall[]} */
const reads = (from, count) =>
  Array.from({ length: count }, (_, n) => ["read", { path: `file${from + n}.txt` }]);

/**
 * Returns the first row in view and its position, once the page has handled any scrolling.
 * @param {Page} page
 */
function place(page) {
  return page.locator(".pane").evaluate(async (pane) => {
    for (let frame = 0; frame < 3; frame++) await new Promise(requestAnimationFrame);
    const topOf = (/** @type {Element} */ it) =>
      it.getBoundingClientRect().top - pane.getBoundingClientRect().top;
    const row = [...pane.querySelectorAll(".gist")].find((it) => topOf(it) > 0);
    return {
      number: Number(row?.textContent?.replace(/\D/g, "")),
      topPx: Math.round(row ? topOf(row) : NaN),
    };
  });
}

pageTest(
  "a reader keeps their place while a run grows, and after leaving",
  async ({ server, page, visit }) => {
    const more = heldReply();
    const prompt = answer("Read", reads(0, 100), more.reply, reads(200, 100), "All read.");
    const id = await server.run(prompt, { until: "running" });
    await visit(`/agents/${id}`);
    const pane = page.locator(".pane");
    await see(page, "file99.txt");
    await pane.press("Home");
    await inView(page.locator(".prompt"));
    finish(await more.asked, reads(100, 100));
    await see(page, "300 calls");
    await inView(page.locator(".prompt"));

    let last = await place(page);
    while (last.number < 170) {
      await pane.evaluate((it) => it.scrollBy(0, 380));
      const next = await place(page);
      assert(
        next.number > last.number && next.number <= last.number + 12,
        `${last.number}, then ${next.number}`,
      );
      last = next;
    }
    await page.getByRole("link", { name: "Agents", exact: true }).click();
    await page.goBack();
    await see(page, `file${last.number}.txt`);
    assert.deepEqual(await place(page), last);
    await page.reload();
    await see(page, `file${last.number}.txt`);
    assert.deepEqual(await place(page), last);

    await page.getByLabel("Continue the conversation").fill("One more thing");
    await page.keyboard.press("Enter");
    await inView(page.locator(".prompt", { hasText: "One more thing" }));
  },
  withProvider,
);

pageTest(
  "the notice of a waiting call leads to its card, every time",
  async ({ server, page, visit }) => {
    const prompt = answer("Ship", [
      ...reads(0, 5),
      ["deploy", { target: "staging" }],
      ...reads(5, 150),
    ]);
    await visit(`/agents/${await server.run(prompt, { until: "waiting" })}`);
    for (let n = 0; n < 2; n++) {
      await see(page, "file154.txt");
      await page.getByRole("link", { name: "1 call waiting" }).click();
      await inView(page.locator(".approval"));
      await button(page, "↓ Latest").click();
    }
  },
  withProvider,
);

pageTest(
  "a search finds a subagent's words, and opens at the match",
  async ({ server, page }) => {
    const command = "seq 300; echo the $(echo ZEBRA) crossing; seq 300";
    const inner = answer(
      "Inspect",
      [...reads(0, 3), ["shell", { command }], ...reads(3, 150)],
      "Inspected.",
    );
    await server.run(
      answer("Audit", [["task", { subagent_type: "writer", prompt: inner }]], "Audited."),
    );
    await page.getByLabel("Filter by name or id").fill("zebra crossing");
    await page.getByRole("link", { name: "Search what was said" }).click();
    await see(page, "2 results");
    await page.getByRole("link", { name: /Audit › writer result/ }).click();
    await page.waitForFunction(() => {
      const match = [...(CSS.highlights.get("match") ?? [])].find((it) =>
        it.startContainer.parentElement?.closest(".output"),
      );
      if (!(match instanceof Range)) return false;
      const { x, y } = match.getBoundingClientRect();
      return (
        String(match) === "ZEBRA" && document.elementFromPoint(x + 2, y + 2)?.matches(".output")
      );
    });
    await page.goBack();
    await see(page, "2 results");
    await page.getByRole("searchbox").fill("unicorn");
    await see(page, "Nothing matches");
  },
  withProvider,
);

pageTest(
  "the short id in the list works in a link, even for an archived agent",
  async ({ server, page, visit }) => {
    const id = await server.run("Hello");
    const short = await page.locator(".agents code").innerText();
    server.abide("archive", id);
    await visit(`/agents/${short}/timeline`);
    await page.waitForURL(`**/#/agents/${id}/timeline`);
    await see(page.getByRole("heading"), "Hello");
  },
);
