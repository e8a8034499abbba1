import json
import os
import socket
import subprocess
import sys
import threading
import traceback
from pathlib import Path

import pytest
from harness import LOSE_REPLY, TOKEN, WAIT_SECONDS, Reply, first

from abide_client import AbideError, ToolContext, tool
from abide_client._sse import read_messages


def test_killing_the_server_mid_stream_loses_and_repeats_no_event_or_write(server):
    written, restart = [], threading.Thread(target=server.start)

    def step(n: str):
        written.append(n)
        if n == "3":
            server.kill()
            restart.start()

    with server.client(retry_for=WAIT_SECONDS) as client:
        agent = client.create(tools=[step])
        *streamed, result = agent.send("count").stream(timeout=WAIT_SECONDS)
    restart.join()

    events = server.get(f"/v1/agents/{agent.id}/events")["events"]
    assert result.text == "done"
    assert [event.data for event in streamed] == events
    assert written == ["1", "2", "3", "4", "5"]
    assert not any(event.get("outcome") for event in events if event["type"] == "callFinished")


@pytest.mark.parametrize(
    ("effect", "times", "outcome"), [("write", 0, "interrupted"), ("idempotent", 1, None)]
)
def test_a_killed_clients_call_runs_again_only_if_that_is_safe(
    server, client, effect, times, outcome
):
    program = [sys.executable, Path(__file__).with_name("killed_client.py"), effect]
    env = {**os.environ, "ABIDE_URL": server.url, "ABIDE_TOKEN": TOKEN}
    with subprocess.Popen(program, env=env, stdout=subprocess.PIPE, text=True) as child:
        call_id = child.stdout.readline().strip()
        child.kill()
    repeats = []

    @tool(effect=effect)
    def work(context: ToolContext):
        repeats.append(context.call_id)

    run = client.create(key=effect, tools=[work]).send("work", key="job")
    call = first(run.stream(timeout=WAIT_SECONDS), "callFinished")
    assert (call["call"], call.get("outcome"), repeats) == (call_id, outcome, [call_id] * times)


def test_nothing_is_done_twice_when_the_first_reply_to_every_request_is_lost(server, proxy):
    def lose_first(request):
        is_first = sum(seen[:2] == request[:2] for seen in proxy.seen) == 1
        return LOSE_REPLY if is_first else None

    def work():
        calls.append("work")
        return len(calls)

    proxy.fault, calls = lose_first, []
    with server.client(url=proxy.url) as client:
        agent = client.create(name="lossy", tools=[work])
        assert agent.send("work").wait(timeout=WAIT_SECONDS).text == "1"
        assert len(list(client.list(search="lossy"))) == 1
    events = server.get(f"/v1/agents/{agent.id}/events")["events"]
    assert [event["type"] for event in events].count("runQueued") == 1


def test_a_503_is_retried(server, proxy):
    proxy.fault = lambda _: Reply(503, "<h1>Away</h1>") if len(proxy.seen) < 3 else None
    server.client(url=proxy.url).create()
    assert len(proxy.seen) == 3


def test_a_request_to_a_silent_server_fails(server):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(AbideError, match="Timeout", check=lambda it: it.code == "unavailable"):
            server.client(url=url, timeout=0.05, retry_for=0.1).create()


def test_a_stream_that_keeps_closing_fails(server, proxy):
    run = server.client(url=proxy.url, retry_for=0.1).create().send("hello")
    proxy.fault = lambda _: Reply(200, ": open\n\n", "text/event-stream")
    with pytest.raises(AbideError, match="closed the stream"):
        run.wait(timeout=WAIT_SECONDS)


def test_an_id_is_one_segment_of_the_path(server, proxy):
    for id, code in [("../info?a#b", "not_found"), ("..", "invalid_argument")]:
        with pytest.raises(AbideError) as refused:
            server.client(url=proxy.url).run(id)
        assert refused.value.code == code
    assert [seen.path for seen in proxy.seen] == ["/v1/runs/..%2Finfo%3Fa%23b"]


def test_the_token_is_in_no_error_and_no_repr(server, proxy):
    client = server.client(url=f"{server.url}/#token={TOKEN}")
    agent = client.create()
    shown = [repr(each) + repr(vars(each)) for each in [client, agent, agent.send("hello")]]
    proxy.fault = lambda _: Reply(500, json.dumps({"code": "internal", "message": TOKEN}))
    for options, code in [
        ({"url": proxy.url}, "internal"),
        ({"token": f"{TOKEN}x"}, "unauthenticated"),
        ({"token": f"{TOKEN}\nx"}, "invalid_argument"),
        ({"url": f"http://me:{TOKEN}@127.0.0.1"}, "invalid_argument"),
    ]:
        with pytest.raises(AbideError) as refused:
            server.client(**options).create()
        assert refused.value.code == code
        shown += [repr(refused.value), *traceback.format_exception(refused.value)]
    assert TOKEN not in "".join(shown)


def test_a_stream_parses_the_same_wherever_it_is_split_and_a_partial_message_is_dropped():
    text = b": hi\n\nid: 1\r\ndata:a\r\ndata:b\r\n\r\nevent: result\ndata:c\n\ndata:half\n"
    for cut in range(len(text)):
        messages = list(read_messages([text[:cut], text[cut:]]))
        assert messages == [None, (b"", b"a\nb"), (b"result", b"c")]
