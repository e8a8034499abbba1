import assert from "node:assert/strict";
import { answer, finish, heldReply, send, withProvider } from "./support/provider.js";
import { colourOf, downloaded, inView, PHONE } from "./support/reading.js";
import { button, pageTest, see } from "./support/session.js";

const PIXEL =
  "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";

pageTest(
  "an answer is Markdown that fits a phone and opens at its start",
  async ({ server, page, visit }) => {
    const row = (/** @type {string} */ cell) => `|${`${cell}|`.repeat(12)}`;
    const text = [
      "# Findings",
      "It is **bold**, &lt;escaped&gt;, in main.rs and [linked](https://example.com/a).",
      "```rust\nfn main() {}\n```",
      [row("Column"), row("--:"), row("value")].join("\n"),
      "- point\n".repeat(80),
    ].join("\n\n");
    await page.setViewportSize(PHONE);
    await visit(`/agents/${await server.run(answer("Report", text) + "\nplease".repeat(40))}`);
    await inView(page.getByRole("heading", { name: "Findings" }));
    const reply = page.locator(".markdown");
    await see(reply, "It is bold, <escaped>, in main.rs and linked.");
    assert.deepEqual(await reply.getByRole("link").allTextContents(), ["linked"]);
    assert.notEqual(await colourOf(reply.getByText("fn", { exact: true })), await colourOf(reply));
    const scrolls = (/** @type {Element} */ it) => it.scrollWidth > it.clientWidth;
    assert(await reply.getByRole("group", { name: "Table" }).evaluate(scrolls));
    assert(!(await page.locator(".pane").evaluate(scrolls)));
  },
  withProvider,
);

pageTest(
  "Markdown cannot add HTML, run a script, load an image or reorder text",
  async ({ server, page, visit }) => {
    const text = [
      "<b>raw</b><img src=x><style>*{display:none}</style>",
      "![chart](http://127.0.0.2:9/pixel.png) ![inline](data:image/png;base64,AAAA)",
      "[one](javascript:alert(1)) [two](#token=other) [three](//127.0.0.2:9/)",
      `[four](${server.link.origin}#token=other) [five](HTTP://${server.link.host}/#token=other)`,
      "a&#x202e;b `c\u202ed`",
      '```"><img src=x>\n<img src=x>\n```',
    ].join("\n\n");
    await visit(`/agents/${await server.run(answer("Quote", text))}`);
    const reply = page.locator(".markdown");
    await see(reply, "<b>raw</b><img src=x>");
    await see(reply, "a[U+202E]b c[U+202E]d");
    assert.equal(await reply.locator("b, img, style").count(), 0);
    assert.deepEqual(await reply.locator("a").allTextContents(), ["Image: chart"]);
  },
  withProvider,
);

pageTest(
  "a code block copies only the text that it shows",
  async ({ server, page, visit }) => {
    await page.context().grantPermissions(["clipboard-read", "clipboard-write"]);
    const text = "```\nls \x1b]0;; echo hidden;\x07-l\n```";
    await visit(`/agents/${await server.run(answer("Suggest", text))}`);
    await see(page, /^ls -l$/);
    await button(page.locator(".code"), "Copy").click();
    await see(page, "Copied");
    assert.equal(await page.evaluate(() => navigator.clipboard.readText()), "ls -l");
  },
  withProvider,
);

pageTest(
  "a short text that would make millions of table cells is shown as it is",
  async ({ server, page, visit }) => {
    const table = `${"|a".repeat(250)}|\n${"|-".repeat(250)}|\n${"b\n".repeat(250)}\n`;
    await visit(`/agents/${await server.run(answer("Tabulate", table.repeat(100)))}`);
    await see(page.locator(".markdown"), "|a|a|a");
    assert.equal(await page.locator("table").count(), 0);
  },
  withProvider,
);

pageTest(
  "text streams in, survives a reload, and is dropped when the request is retried",
  async ({ server, page, visit }) => {
    const [first, second] = [heldReply(), heldReply()];
    const id = await server.run(answer("Write", first.reply, second.reply), { until: "running" });
    await visit(`/agents/${id}`);
    send(await first.asked, { content: "A **false** start" });
    await see(page.locator(".draft strong"), "false");
    await page.reload();
    await see(page, /^A false start$/);
    (await first.asked).destroy();
    send(await second.asked, { content: "The first half" });
    await see(page, /^The first half$/);
    finish(await second.asked, " and the second.");
    await see(page.locator(".reply:not(.draft)"), "The first half and the second.");
    assert.equal(await page.locator(".reply").count(), 1);
  },
  withProvider,
);

pageTest(
  "an output has colours, and a huge one is a download",
  async ({ server, page, visit }) => {
    const command = String.raw`printf '\033[31mfailed\033[0m \033[8mhidden\033[0m\n'; seq 1000000`;
    await visit(`/agents/${await server.run(answer("Test", [["shell", { command }]], "Done."))}`);
    await page.locator(".call summary").click();
    const output = page.locator(".output");
    assert.match(await output.innerText(), /^failed hidden\n1\n/);
    assert.notEqual(
      await colourOf(output.getByText("failed", { exact: true })),
      await colourOf(output),
    );
    await button(page, "Show the full output").click();
    await see(page, /The output has 6,88\d,\d+ bytes/);
    assert((await output.innerText()).length < 100_000);
    const all = String(await downloaded(page, "Download the full output"));
    assert.equal(all.trimEnd().split("\n").length, 1_000_001);
  },
  withProvider,
);

pageTest(
  "attached images and those that a tool returns are shown",
  async ({ server, page, visit }) => {
    const command = `echo ${PIXEL} | base64 -d > dot.png`;
    const prompt = answer(
      "Look",
      [["shell", { command }]],
      [["read", { path: "dot.png" }]],
      "Seen.",
    );
    const { agentId } = await server.api("agents", {});
    const attachments = [
      { name: "sent.png", data: PIXEL },
      { name: "a.txt", text: "Some notes" },
    ];
    await server.api(`agents/${agentId}/runs`, { prompt, attachments });
    await visit(`/agents/${agentId}`);
    await see(page, "Seen.");
    await page.waitForFunction(() => {
      const images = [...document.querySelectorAll("img")].filter((it) => it.closest(".entries"));
      return images.length === 2 && images.every((it) => it.naturalWidth === 1);
    });
    await page.getByText("Attached: a.txt").click();
    await see(page, "Some notes");
  },
  withProvider,
);

pageTest(
  "a retry is shown, and a provider's error page takes a few lines",
  async ({ server, page, visit }) => {
    const body = `<!DOCTYPE html><html><head><title>Gateway trouble</title></head><body>${"<p>Sorry</p>".repeat(200)}`;
    /** @type {(status: number) => import("./support/provider.js").Reply} */
    const failure = (status) => (it) =>
      it.writeHead(status, { "content-type": "text/html" }).end(body);
    const second = heldReply();
    const id = await server.run(answer("Retry", failure(502), second.reply), { until: "running" });
    await page.setViewportSize(PHONE);
    await visit(`/agents/${id}`);
    const retry = page.locator(".transcript .notice", { hasText: "Attempt 2" });
    await see(retry, /502.*Gateway trouble/);
    await page.getByRole("button", { name: /Waiting for a retry/ }).click();
    await see(page.getByRole("region", { name: "Progress" }), /502: Gateway trouble/);
    (await second.asked).writeHead(403, { "content-type": "text/html" }).end(body);
    await see(page.locator(".entries .notice"), /403.*Gateway trouble/);
    await retry.waitFor({ state: "hidden" });
    assert.doesNotMatch(await page.locator("main").innerText(), /<head>/);
    await page.locator(".entries .notice summary").click();
    await see(page, "<p>Sorry</p>");
  },
  withProvider,
);
