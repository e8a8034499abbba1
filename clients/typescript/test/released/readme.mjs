import { Client } from "abide-client";

function add({ a, b }) {
  return a + b;
}

const agent = await new Client().create({ tools: [add] }); // ABIDE_URL, ABIDE_TOKEN
const run = await agent.send("Please add a=2 and b=3");
console.log((await run.wait()).text);
