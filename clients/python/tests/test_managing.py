import asyncio
import subprocess

import pytest
from harness import AGENT_MODEL, TOKEN, WAIT_SECONDS, Server, add, finish, here_and_on_a_server

from abide_client import AbideError, Agent, AsyncAgent, tool


@pytest.mark.parametrize("where", ["server"], indirect=True)
def test_a_run_continues_once_its_limit_is_raised(where):
    async def main():
        async with await AsyncAgent.create(**where, tools=[add], limits={"max_steps": 1}) as agent:
            run = await agent.send("add")
            assert (await run.wait(timeout=WAIT_SECONDS)).status == "suspended"
            with pytest.raises(AbideError, match="must be above"):
                await run.raise_limits(max_steps=1)
            await run.raise_limits(max_steps=2, by="a test")
            assert (await run.wait(timeout=WAIT_SECONDS)).status == "finished"

    asyncio.run(main())


@here_and_on_a_server
def test_an_archived_agent_refuses_prompts_until_it_is_brought_back(create):
    agent = create()
    finish(agent, "hello")
    assert agent.archive().status == "archived"
    with pytest.raises(AbideError, match="archived"):
        agent.send("again")
    agent.unarchive()
    assert finish(agent, "again").text == "again"


@here_and_on_a_server
def test_an_approval_can_be_read_after_it_is_answered(create):
    agent = create(tools=[tool(lambda: "", name="work", needs_approval=True)])
    finish(agent, "work")
    [pending] = agent.approvals()
    assert agent.approval(pending.id).answer is None
    agent.deny(pending.id, reason="no")
    assert agent.approval(pending.id).answer.reason == "no"


def commit_latin1_notes(folder):
    (folder / "notes.txt").write_bytes(b"caf\xe9\n")
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for command in [["init"], ["add", "."], ["commit", "--message=Start"]]:
        subprocess.run(["git", *identity, *command], cwd=folder, check=True, capture_output=True)


def test_a_child_process_returns_the_exact_bytes_of_a_patch(create, folder):
    commit_latin1_notes(folder)
    agent = create(builtin_tools=["shell"])
    assert agent.patch() == b""
    finish(agent, "copy")
    assert b"+caf\xe9\n" in agent.patch()


def test_a_server_returns_the_exact_bytes_of_a_patch(folder, request):
    commit_latin1_notes(folder)
    server = Server(folder, AGENT_MODEL)
    server.start()
    request.addfinalizer(server.kill)
    with Agent.create(url=server.url, token=TOKEN) as agent:
        assert agent.patch() == b""
        finish(agent, "copy")
        assert b"+caf\xe9\n" in agent.patch()
