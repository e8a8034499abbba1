/** A client for a test to kill. Its tool prints the call's id and then blocks. */

import { setTimeout as sleep } from "node:timers/promises";
import { Client, type Effect, type ToolContext } from "../src/index.js";

const effect = process.argv[2] as Effect;

async function work(_input: unknown, { callId }: ToolContext) {
  console.log(callId);
  await sleep(100_000);
}

const agent = await new Client().create({ key: effect, tools: [{ run: work, effect }] });
await (await agent.send("work", { key: "job" })).wait();
