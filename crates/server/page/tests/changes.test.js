import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { answer, withProvider } from "./support/provider.js";
import { downloaded } from "./support/reading.js";
import { button, pageTest, see } from "./support/session.js";

pageTest(
  "files fold, and git applies the copied and the downloaded patch",
  async ({ server, page, visit }) => {
    /** @type {(command: string) => import("./support/provider.js").Reply} */
    const shell = (command) => [["shell", { command }]];
    const first = shell(
      String.raw`mv notes.txt moved.txt; printf 'a\r\nb' > dos.txt; printf '\0\1' > raw.bin`,
    );
    const second = shell(String.raw`printf 'caf\351\n' > latin.txt`);
    const id = await server.run(answer("Change", first, "Done.", second, "Done."));
    await visit(`/agents/${id}/changes`);
    await see(page, "3 files changed");
    await see(page.locator(".file", { hasText: "moved.txt" }), "renamed from notes.txt");
    await button(page, "Fold all").click();
    await page.locator(".patch li").first().waitFor({ state: "detached" });

    await page.context().grantPermissions(["clipboard-read", "clipboard-write"]);
    await button(page, "Copy patch").click();
    await button(page, "Copied").waitFor();
    const copied = await page.evaluate(() => navigator.clipboard.readText());
    execFileSync("git", ["apply", "--check"], { cwd: server.folder, input: copied, stdio: "pipe" });

    await server.api(`agents/${id}/runs`, { prompt: "More" });
    await see(page, "Download the patch to get its exact bytes");
    assert.deepEqual(await page.locator(".file[open] summary code").allTextContents(), [
      "latin.txt",
    ]);
    const input = await downloaded(page, "Download patch");
    execFileSync("git", ["apply"], { cwd: server.folder, input, stdio: "pipe" });
    const contents = ["dos.txt", "raw.bin", "latin.txt"].map((it) =>
      readFileSync(join(server.folder, it), "latin1"),
    );
    assert.deepEqual(contents, ["a\r\nb", "\0\x01", "café\n"]);
  },
  withProvider,
);

pageTest(
  "changes that were not tracked are not called no changes",
  async ({ server, page, visit }) => {
    server.abide("run", "--no-checkpoints", "Copy this");
    const { agents } = await server.api("agents");
    await visit(`/agents/${agents[0].agentId}/changes`);
    await see(page, "Changes are not tracked");
    assert.equal(await page.getByText("No changes").count(), 0);
  },
);
