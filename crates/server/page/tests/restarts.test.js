import assert from "node:assert/strict";
import { duration } from "../public/ui/format.js";
import { button, pageTest, see, seeStatus } from "./support/session.js";

/** @param {import("playwright-core").Page} page */
const titles = (page) => page.locator(".moments strong").allTextContents();

pageTest("the page survives a kill -9, and shows the crash and the resume", async (session) => {
  const { server, page, visit } = session;
  const id = await server.run("Await", { until: "running" });
  await visit(`/agents/${id}`);
  await see(page.locator(".call"), "running");
  const killed = server.pid;
  await server.stop("SIGKILL");
  await see(page, "Cannot reach the server");

  // The server has no workers, so nothing claims the tree yet.
  const reconnection = page.waitForRequest(/\/stream\b/);
  await server.start({ flags: ["--concurrency", "0"] });
  assert(Number((await reconnection).headers()["last-event-id"]) > 0);
  await seeStatus(page, "interrupted");
  await page.getByText("Cannot reach the server").waitFor({ state: "hidden" });
  await page.getByRole("link", { name: "Timeline" }).click();
  await see(page.locator(".moments li", { hasText: "Died" }), `process ${killed} `);

  await server.stop("SIGKILL");
  await server.start();
  await see(page.locator(".moments"), "Finished");
  await see(page.locator(".moments li", { hasText: "Resumed" }), `by process ${server.pid} `);
  assert.deepEqual(await titles(page), [
    ...["Prompted", "Started", "Died"],
    ...["Resumed", "A call to shell was interrupted", "Finished"],
  ]);

  // The call ran for some of the time between the last event and the resume, but nothing says how much.
  const events = await server.events(id);
  const resume = events.findLastIndex(({ type }) => type === "claimed");
  const unknown = duration(Number(events[resume]?.at) - Number(events[resume - 1]?.at));
  const [working, ...rest] = await page.locator(".overview .legend li").allTextContents();
  assert.match(String(working), /^Working \d/);
  assert.deepEqual(rest, [`Working or dead ${unknown}`]);
  await see(page, "at an unknown time after its last event");

  await page.getByRole("link", { name: "Waterfall" }).click();
  await see(page.locator(".steps li", { hasText: "shell" }), "interrupted");
  assert.deepEqual(await page.locator(".steps a > :first-child").allTextContents(), [
    "Request",
    "shell",
    "Died",
    "Resumed",
    "Request",
  ]);
  await see(page.locator(".steps li", { hasText: "Died" }), `process ${killed} `);

  await page.getByRole("link", { name: "Transcript" }).click();
  await see(page, "The wait is over.");
  // The new server's worker has a checkout of its own.
  await see(page, "The run continued in another directory.");
  assert.equal(await page.locator(".entries > li").count(), 4);
});

pageTest(
  "a run that stopped at a limit is resumed",
  async ({ server, page, visit }) => {
    await visit(`/agents/${await server.run("Delegate", { until: "suspended" })}/timeline`);
    await see(page, /^Suspended: /);
    await see(page, `process ${server.pid} `);
    await server.stop("SIGTERM");
    await server.start();
    await button(page, "Resume").click();
    await seeStatus(page, "finished");
    await see(page.locator(".moments"), "Resumed");
    const stops = (await titles(page)).filter((title) => /Stopped|Died|Resumed/.test(title));
    assert.deepEqual(stops, ["Stopped at a limit", "Resumed"]);
  },
  { flags: ["--max-steps", "2"] },
);

pageTest("the time before a dead tree is cancelled is not counted as work", async (session) => {
  const { server, page, visit } = session;
  const id = await server.run("Await", { until: "running" });
  await visit(`/agents/${id}/waterfall`);
  await see(page.locator(".steps"), "sleep 600");
  await server.stop("SIGKILL");
  await server.start({ flags: ["--concurrency", "0"] });
  await see(page.locator(".steps"), "Died");
  await server.api(`agents/${id}/cancel`, {});
  await visit(`/agents/${id}/timeline`);
  await seeStatus(page, "cancelled");
  await see(page.locator(".moments"), "Cancelled");
  const events = await server.events(id);
  const cancel = events.findIndex(({ type }) => type === "cancelRequested");
  const silence = duration(Number(events[cancel + 1]?.at) - Number(events[cancel - 1]?.at));
  await see(page.locator(".legend"), `Unrecorded ${silence}`);
});
