import assert from "node:assert/strict";
import axe from "axe-core";
import { pageTest, see } from "./support/session.js";

pageTest("every view passes axe, in both themes and at a phone's width", async (session) => {
  const { server, page, visit } = session;
  const [id, held, live] = await Promise.all([
    server.run("Delegate", { name: "a-name-that-is-long-".repeat(4) }),
    server.run(`Deploy ${"far".repeat(100)}`, { until: "waiting" }),
    server.run("Juggle", { until: "running" }),
  ]);
  const foreign = await server.importSession(
    "It has three words.\n\n```js\nconst count = 3; // words\n```",
  );
  const views = {
    "/": "Claude Agent SDK",
    [`/agents/${id}`]: "All is delegated.",
    [`/agents/${id}/timeline`]: "Subagent started",
    [`/agents/${id}/waterfall`]: "missing.txt",
    [`/agents/${id}/cost`]: "The root agent",
    [`/agents/${id}/changes`]: "2 files changed",
    [`/agents/${held}`]: "Always needs approval",
    [`/agents/${live}`]: "1 of 4 done",
    [`/frameworks/${foreign}`]: "It has three words.",
    "/approvals": "Always needs approval",
    "/search?q=notes": "results",
    "/usage": "the operator",
    "/workers": "Juggle",
    "/agents/nobody": "No such agent",
    "/nowhere": "No such page",
  };
  await page.evaluate(axe.source);
  /** @type {string[]} */
  const faults = [];
  for (const [route, shown] of Object.entries(views)) {
    await visit(route);
    await see(page, shown);
    for (const [theme, width] of /** @type {const} */ ([
      ["dark", 360],
      ["light", 1280],
    ])) {
      await page.emulateMedia({ colorScheme: theme, reducedMotion: "reduce" });
      await page.setViewportSize({ width, height: 720 });
      await page.locator(`html[data-theme="${theme}"]`).waitFor();
      /** @type {axe.AxeResults} */
      const { violations } = await page.evaluate(
        'axe.run({ preload: false, resultTypes: ["violations"] })',
      );
      const tooWide = await page
        .locator("html, main, nav, .pane")
        .evaluateAll((all) =>
          all.filter((it) => it.scrollWidth > it.clientWidth).map((it) => it.tagName),
        );
      const found = [
        ...violations.flatMap((rule) => rule.nodes.map((it) => `${rule.id}: ${it.html}`)),
        ...tooWide.map((tag) => `${tag} scrolls sideways`),
      ];
      faults.push(...found.map((fault) => `${route} (${theme}): ${fault}`));
    }
  }
  assert.deepEqual(faults, []);
});
