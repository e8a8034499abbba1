import { Client } from "abide-client";

function add({ a, b }: { a: number; b: number }) {
  return a + b;
}

const agent = await new Client().create({ key: "sums", tools: [add] });
const run = await agent.send("Please add a=2 and b=3", { key: "first" });
for await (const event of run.stream()) {
  if (event.type === "callFinished") console.log("tool:", event.output);
  if (event.type === "result") console.log(event.status, event.text);
}
