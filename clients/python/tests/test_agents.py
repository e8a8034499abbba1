import pytest
from harness import WAIT_SECONDS

from abide_client import AbideError


def test_a_run_streams_its_events_and_then_its_answer_whatever_the_text_contains(client):
    prompt = "é😀\u2028\r\n\ndata: x" + "🙂" * 50_000
    run = client.create().send(prompt)
    events = list(run.stream(timeout=WAIT_SECONDS))
    result = events[-1]
    assert events[0].type == "runQueued"
    assert (result.type, result.status, result.text) == ("result", "finished", prompt)
    assert list(run.stream(after=events[0].seq, timeout=WAIT_SECONDS)) == events[1:]


def test_a_key_finds_the_same_agent_and_run_and_refuses_another_prompt(client):
    agent = client.create(key="same")
    run = agent.send("hello", key="first")
    assert client.create(key="same").id == agent.id
    assert agent.send("hello", key="first").id == run.id
    assert agent.send("hello").id != run.id
    with pytest.raises(AbideError) as refused:
        agent.send("goodbye", key="first")
    assert (refused.value.code, refused.value.status) == ("conflict", 409)
    assert refused.value.request_id


def test_a_list_crosses_pages_and_keeps_its_filter(client):
    names = ["a&b 1", "a&b 2", "a&b 3"]
    for name in [*names, "a"]:
        client.create(name=name)
    listed = client.list(search="a&b", status="idle", page_size=2)
    assert sorted(agent.name for agent in listed) == names


def test_a_wait_that_times_out_leaves_the_run_active_and_a_cancel_ends_it(client):
    agent = client.create()
    run = agent.send("stall")
    with pytest.raises(AbideError, check=lambda error: error.code == "timeout"):
        run.wait(timeout=0.1)
    assert not run.info().has_ended
    assert run.cancel().status == "cancelled"

    run = agent.send("stall")
    agent.cancel()
    assert run.wait(timeout=WAIT_SECONDS).status == "cancelled"


def test_a_watch_follows_an_agent_from_one_run_to_the_next(client):
    agent = client.create()
    with pytest.raises(AbideError, match="no prompt"):
        agent.current_run()
    agent.send("one")
    prompts = []
    for event in agent.watch(timeout=WAIT_SECONDS):
        if event.type == "runQueued":
            prompts.append(event.data["prompt"])
        elif event.type == "runEnded":
            if len(prompts) == 2:
                break
            agent.send("two")
    assert prompts == ["one", "two"]
