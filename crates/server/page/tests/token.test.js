import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer, request } from "node:http";
import { button, pageTest, see } from "./support/session.js";

pageTest("the token leaves the address bar and survives a reload", async ({ page }) => {
  await see(page, "No agents yet");
  assert.equal(new URL(page.url()).hash, "#/");
  await page.reload();
  await see(page, "No agents yet");
  await see(page, "page-tests");
});

pageTest("a new tab asks for the token, then shows the linked view", async (session) => {
  const { server, page } = session;
  const id = await server.run("Hello");
  const tab = await page.context().newPage();
  await tab.goto(new URL(`#/agents/${id}`, server.link).href);
  const field = tab.getByLabel("Token", { exact: true });
  for (const [given, shown] of Object.entries({
    "“curly”": "That is not a token",
    "not-the-right-token": "The server refused that token",
    [` ${server.token} `]: "You said: Hello",
  })) {
    await field.fill(given);
    await field.press("Enter");
    await see(tab, shown);
  }
});

pageTest(
  "a restart with a new token loses no draft",
  async ({ server, page }) => {
    await page.getByLabel("Start a conversation").fill("Half a thought");
    await server.stop("SIGTERM");
    await server.start({ env: {} });
    await see(page, "The server refused that token");
    await page.getByLabel("Token", { exact: true }).fill(server.link.href);
    await button(page, "Connect").click();
    await button(page, "Start").click();
    await see(page, "You said: Half a thought");
  },
  { env: {} },
);

pageTest("the page works under a proxy's path prefix", async ({ server, page, context }) => {
  const proxy = createServer((incoming, outgoing) => {
    const { url = "", method, headers } = incoming;
    if (!url.startsWith("/abide/")) return outgoing.writeHead(404).end();
    const target = new URL(url.slice("/abide".length), server.link);
    const forwarded = request(target, { method, headers }, (answer) => {
      answer.pipe(outgoing.writeHead(answer.statusCode ?? 502, answer.headers));
    });
    incoming.pipe(forwarded).on("error", () => outgoing.destroy());
  }).listen(0, "127.0.0.1");
  context.after(() => proxy.close().closeAllConnections());
  await once(proxy, "listening");
  const { port } = /** @type {import("node:net").AddressInfo} */ (proxy.address());

  await page.goto(`http://127.0.0.1:${port}/abide/${server.link.hash}`);
  await page.getByLabel("Start a conversation").fill("Hello");
  await button(page, "Start").click();
  await see(page, "You said: Hello");
  assert.equal(new URL(page.url()).pathname, "/abide/");
});

pageTest("a viewer sees everything, but gets no controls", async ({ server, page, visit }) => {
  const id = await server.run("Deploy to staging", { until: "waiting" });
  /** @param {string} role */
  async function signIn(role) {
    const { token } = await server.api("tokens", { name: `the-${role}`, role });
    await visit(`token=${token}`);
  }
  await signIn("viewer");
  await see(page, "the-viewer (viewer)");
  await visit(`/agents/${id}`);
  await see(page, "Waiting for an editor to answer.");
  const controls = [button(page, "Approve"), button(page, "Cancel run"), page.getByRole("textbox")];
  assert.deepEqual(await Promise.all(controls.map((it) => it.count())), [0, 0, 0]);

  await signIn("editor");
  await visit("/approvals");
  await button(page, "Approve").click();
  await see(page, "Approved by the-editor (the web page)");
  await signIn("worker");
  await see(page, "this route needs the viewer role");
});
