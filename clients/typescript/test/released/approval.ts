import { Client, type Tool } from "abide-client";

const work: Tool = {
  name: "work",
  description: "Deploy a tag.",
  inputSchema: { type: "object", properties: { tag: { type: "string" } } },
  effect: "idempotent",
  needsApproval: true,
  run: ({ tag = "latest" }, { callId }) => `deployed ${tag} as ${callId}`,
};

const client = new Client();
const agent = await client.create({ tools: [work] });
const run = await agent.send("Get to work");
console.log((await run.wait()).status); // waiting
for (const { id } of await client.approvals({ agentId: agent.id })) await client.approve(id);
console.log((await run.wait()).text);
