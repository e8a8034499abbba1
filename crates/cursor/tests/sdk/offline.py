"""Makes the Python SDK's calls that need no backend, on the data that fill.mjs wrote.

The program does not configure a store: environment variables select it.
"""

from cursor_sdk import Agent, CursorAgentError


def listed():
    return [agent.agent_id for agent in Agent.list({"runtime": "local"}).items]


assert listed() == ["agent-done", "agent-busy"], listed()
assert Agent.get("agent-done").name == "Größe 🦀"
assert sorted(run.id for run in Agent.list_runs("agent-done").items) == ["run-bad", "run-long"]

run = Agent.get_run("run-long")
assert run.status == "finished"
messages = [event.sdk_message for event in run.observe() if event.sdk_message]
assert [it.message.content[0].text for it in messages] == [f"part {n}" for n in range(120)]
assert Agent.messages.list("agent-done") == []

Agent.cancel_run("run-live")
assert Agent.get_run("run-live").status == "cancelled"
Agent.archive("agent-busy")
assert Agent.get("agent-busy").archived
Agent.unarchive("agent-busy")
assert not Agent.get("agent-busy").archived

resumed = Agent.resume("agent-done")
assert resumed.agent_id == "agent-done"
resumed.close()

for agent_id in listed():
    Agent.delete(agent_id)
try:
    Agent.get("agent-done")
except CursorAgentError as error:
    assert "not found" in str(error).lower(), error
else:
    raise AssertionError("a deleted agent was found")
