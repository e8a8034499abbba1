import assert from "node:assert/strict";
import { appendFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { duration } from "../public/ui/format.js";
import { pending } from "./support/decisions.js";
import { answer, finish, heldReply, withProvider } from "./support/provider.js";
import { pageTest, see } from "./support/session.js";

const GUARD = `
[hooks.no-listing]
before = ["ls"]
command = "echo Not here >&2; exit 2"
`;

/** @param {import("playwright-core").Page} page */
const states = (page) => page.locator(".call .badge").allTextContents();

pageTest(
  "a call runs only after those before it, and its time leaves out the wait",
  async ({ server, page, visit }) => {
    const gate = join(server.folder, "..", "gate");
    const command = `until [ -e ${gate} ]; do sleep 0.05; done`;
    const prompt = answer(
      "Order",
      [
        ["shell", { command }],
        ["ls", {}],
        ["deploy", { target: "a" }],
        ["ls", {}],
      ],
      "Over.",
    );
    const id = await server.run(prompt, { until: "running" });
    await visit(`/agents/${id}`);
    await see(page.locator(".call"), "running");
    assert.deepEqual(await states(page), ["running", "not started", "not started", "not started"]);
    writeFileSync(gate, "");
    await see(page.locator(".call"), "waiting");
    assert.deepEqual(await states(page), ["done", "done", "waiting", "not started"]);
    await server.api(`approvals/${(await pending(server))[0]?.id}/approve`, {});
    await see(page, "Over.");

    /** @type {{ events: import("../wire.js").Event[] }} */
    const { events } = await server.api(`agents/${id}/events`);
    const times = (/** @type {string} */ type) =>
      events.filter((it) => it.type === type).map((it) => it.at);
    const [starts, ends] = [times("callStarted"), times("callFinished")];
    const expected = [starts[0], ends[0], starts[1], ends[2]].map(
      (at, n) => Number(ends[n]) - Number(at),
    );
    assert.deepEqual(
      await page.locator(".call .state small").allTextContents(),
      expected.map((ms) => duration(ms)),
    );
  },
  withProvider,
);

pageTest(
  "a steer waits at the end, and then stands where the model received it",
  async ({ server, page, visit }) => {
    const first = heldReply();
    const id = await server.run(answer("Begin", first.reply, "Changed."), { until: "running" });
    await visit(`/agents/${id}`);
    const response = await first.asked;
    await server.api(`agents/${id}/steer`, { text: "Use the other file" });
    await server.api(`agents/${id}/runs`, { prompt: "And then" });
    await see(page.locator(".prompt", { hasText: "other file" }), "The model will receive this");
    await see(page.locator(".prompt", { hasText: "And then" }), "Queued");
    finish(response, "Begun.");
    await see(page.locator(".reply:not(.draft)"), "Nothing more.");
    const texts = await page.locator(".entries :is(.prose, .markdown)").allTextContents();
    assert.deepEqual(texts, [
      "Begin",
      "Begun.",
      "Use the other file",
      "Changed.",
      "And then",
      "Nothing more.",
    ]);
    assert.equal(await page.locator(".delivery:not(:empty)").count(), 0);
  },
  withProvider,
);

pageTest(
  "background work, guards and a summary are told in the transcript",
  async ({ server, page, visit }) => {
    await server.stop("SIGTERM");
    appendFileSync(join(server.folder, "abide.toml"), GUARD);
    await server.start(withProvider);
    const child = heldReply();
    const task = {
      subagent_type: "writer",
      prompt: answer("Survey", child.reply),
      background: true,
    };
    /** @type {import("./support/provider.js").Reply} */
    const tooLong = (it) =>
      it.writeHead(400).end('{"error":{"code":"context_length_exceeded","message":"Too long"}}');
    const prompt = answer(
      "Coordinate",
      [
        ["task", task],
        ["shell", { command: "true", background: true }],
        ["ls", {}],
      ],
      [["shell_output", { id: 1, wait_seconds: 60 }]],
      "Waiting.",
    );
    await visit(`/agents/${await server.run(prompt, { until: "running" })}`);
    await see(page, "sent to background");
    await see(page, /A guard refused the call: .*Not here/);
    await see(page, "Waiting.");
    answer("Coordinate", tooLong, "The **story** so far.", "Finished.");
    finish(await child.asked, "All is **surveyed**.");
    await page.getByText("writer reported from the background").click();
    await see(page.locator(".call strong"), "surveyed");
    await see(page, "The conversation was too long for the model");
    await page.getByText("Older messages were summarised").click();
    await see(page.locator(".aside strong"), "story");
  },
  withProvider,
);
