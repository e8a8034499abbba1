import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pageTest, see } from "./support/session.js";

/** Canned plugin responses. The plugin reports one item, and accepts every other call. */
const FRAMES = [{ protocol_version: 2 }, { ok: true }, { values: [] }, { values: null }]
  .map((result, index) => JSON.stringify({ id: index + 1, result }))
  .map((body) => body.length.toString(16).padStart(8, "0") + body)
  .join("");

const SETTINGS = `name = "page-tests"
model = "script/script.toml"
plugins.canned = { type = "command", args = ["printf", "%s", '${FRAMES}'] }
automations.fix = { trigger_type = "canned/item", prompt = "Fix the item" }
`;

pageTest("an automation's run shows its origin and errands", async ({ server, page, visit }) => {
  const dir = mkdtempSync(join(tmpdir(), "abide-page-"));
  writeFileSync(join(dir, "abide.toml"), SETTINGS);
  writeFileSync(
    join(dir, "script.toml"),
    '[[conversation]]\n[[conversation.reply]]\ntext = "Done"',
  );
  await server.stop("SIGTERM");
  const lines = server.abide(
    "dispatch",
    "--json",
    "--dir",
    dir,
    "--store=sqlite:.git/abide/state.db",
  );
  rmSync(dir, { recursive: true });
  await server.start();

  await visit(`/agents/${JSON.parse(lines.toString().split("\n")[0] ?? "").agentId}`);
  await see(page, "Errand onStarted: told plugin canned");
  await see(page, "Errand keepBranch: no files were changed");
  await page.getByRole("link", { name: "Timeline" }).click();
  await see(page, "Prompted by automation fix");
  await see(page, "Errand onFinished");
});
