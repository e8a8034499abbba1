"""The benchmark's `limits` section, which prints its own table.

`bench/run` passes the path of the abide command. docs/reference/performance.md has the method.
"""

import json
import os
import platform
import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from threading import Event
from urllib.parse import urlsplit

from mock_model import MockModel
from table import ms
from workspace_trials import MODEL, Trials

ROUNDS = int(os.getenv("ABIDE_BENCH_ROUNDS", "3"))
READERS = 8
SUBAGENTS = 60
TOKEN = "a-token-for-the-benchmark"
TASK = '{ name = "task", input = { subagent_type = "general", prompt = "Write." } }'
SCRIPT = f"""
[[conversation]]
prompt = "Delegate"
reply = [{{ calls = [{", ".join([TASK] * SUBAGENTS)}] }}, {{ text = "Done." }}]

[[conversation]]
reply = [{{ text = "{"word " * 190_000}" }}]
"""


def row(measure: str, result: str, target: str, is_met: bool) -> None:
    print(f"| {measure} | {result} | {target} | {'yes' if is_met else '**no**'} |", flush=True)


def takeover(trials: Trials, root: Path, key: str) -> float:
    """Kills a run during its request, and returns the time until the same command repeats it."""
    command: list[str | Path] = [trials.abide, "run", "Work.", "--model", f"anthropic/{MODEL}"]
    command += ["--key", key, "--store", os.environ["ABIDE_TEST_POSTGRES"]]
    asked, killed = Event(), Event()

    def stall() -> None:
        asked.set()
        killed.wait()

    with MockModel([], stall) as model:
        env = trials.env | {"ANTHROPIC_BASE_URL": model.url}
        with subprocess.Popen(command, cwd=root, env=env, stderr=subprocess.DEVNULL) as owner:
            has_asked = asked.wait(60)
            owner.kill()
            killed_at = time.monotonic()
        killed.set()
        assert has_asked, "the first owner sent no request"
        trials.run(root, *command, url=model.url)
        model.shutdown()
    return model.asked_at[1] - killed_at


@contextmanager
def served(trials: Trials, root: Path) -> Iterator[tuple[int, int]]:
    """Starts `abide serve`, and yields its process id and its port."""
    command = [str(trials.abide), "serve", "--listen", "127.0.0.1:0", "--model", "script/s.toml"]
    env, pipe = trials.env | {"ABIDE_TOKEN": TOKEN}, subprocess.PIPE
    with subprocess.Popen(command, cwd=root, env=env, stdout=pipe, stderr=pipe) as server:
        try:
            assert server.stdout
            port = urlsplit(server.stdout.readline().decode().strip()).port
            assert port, "the server printed no link"
            yield server.pid, port
        finally:
            server.kill()


def peak_mib(pid: int) -> float:
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    assert found
    return int(found[1]) / 1024


def stalled_readers(trials: Trials, root: Path) -> None:
    command = ["run", "Delegate.", "--json", "--model", "script/s.toml"]
    agent = json.loads(trials.run(root, trials.abide, *command).stdout.splitlines()[-1])["agentId"]
    size_mb = len(trials.run(root, trials.abide, "logs", agent, "--json").stdout) / 1e6
    request = f"GET /v1/agents/{agent}/stream HTTP/1.1\r\nhost: 127.0.0.1\r\n"
    with served(trials, root) as (pid, port), ExitStack() as readers:
        before = peak_mib(pid)
        for _ in range(READERS):
            reader = readers.enter_context(socket.create_connection(("127.0.0.1", port)))
            reader.sendall(f"{request}authorization: Bearer {TOKEN}\r\n\r\n".encode())
            assert reader.recv(12) == b"HTTP/1.1 200"
        time.sleep(5)
        each = (peak_mib(pid) - before) / READERS
    measure = f"Memory for each of {READERS} stalled readers of a {size_mb:.0f} MB history"
    row(measure, f"{each:.1f} MiB", "≤ 10 MiB", each <= 10)


def huge_schema(trials: Trials, root: Path) -> None:
    properties = {f"p{number:06}": {"type": "string"} for number in range(326_000)}
    tool = {"name": "huge", "description": "", "inputSchema": {"properties": properties}}
    body = json.dumps({"prompt": "Work.", "tools": [tool]}, separators=(",", ": ")).ljust(9_800_000)
    headers = {"authorization": f"Bearer {TOKEN}", "content-type": "application/json"}
    with served(trials, root) as (pid, port):
        connection = HTTPConnection("127.0.0.1", port)
        connection.request("POST", "/v1/agents", "{}", headers)
        agent = json.load(connection.getresponse())["agentId"]
        before, began_at = peak_mib(pid), time.monotonic()
        connection.request("POST", f"/v1/agents/{agent}/runs", body, headers)
        status = connection.getresponse().status
        elapsed, growth = time.monotonic() - began_at, peak_mib(pid) - before
    result = f"Status {status} in {ms(elapsed)}, with {growth:.0f} MiB"
    measure = f"A {len(body) / 1e6:.1f} MB body with a huge tool schema"
    row(measure, result, "Refused within 1 s", status == 400 and elapsed < 1)


def main() -> None:
    machine = f"{os.cpu_count()} cores, Linux {platform.release()}"
    print(f"{machine}. Load average: {os.getloadavg()[0]:.2f}.\n")
    print("| Measure | Result | Target | Met |")
    print("|---|--:|---|---|")
    with TemporaryDirectory(prefix="abide-bench-", dir="/tmp") as folder:
        trials = Trials(Path(sys.argv[1]).resolve(), Path(folder))
        root = trials.checkout("limits", {"s.toml": SCRIPT})
        seconds = median(takeover(trials, root, f"round-{it}") for it in range(ROUNDS))
        row(
            "From a kill to the next owner's request, on Postgres",
            ms(seconds),
            "< 1 s",
            seconds < 1,
        )
        stalled_readers(trials, root)
        huge_schema(trials, root)


main()
