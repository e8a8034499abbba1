from abide_client import Client, ToolContext, tool


@tool(effect="idempotent", needs_approval=True)
async def work(context: ToolContext, tag: str = "latest") -> str:
    """Deploy a tag."""
    return f"deployed {tag} as {context.call_id}"


with Client() as client:
    agent = client.create(tools=[work])
    run = agent.send("Get to work")
    print(run.wait().status)  # waiting
    for approval in client.approvals(agent_id=agent.id):
        client.approve(approval.id)
    print(run.wait().text)
