"""The benchmark's `distant` section, which prints its own table.

`bench/run` passes the path of the abide command. docs/reference/performance.md has the method.
"""

import json
import os
import platform
import sys
from pathlib import Path
from statistics import median_low
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

from delaying_proxy import DelayingProxy
from workspace_trials import ABIDE, Trials

DELAY = 0.05
TURNS = [int(it) for it in os.getenv("ABIDE_BENCH_TURNS", "5,70").split(",")]
SUBAGENTS = int(os.getenv("ABIDE_BENCH_SUBAGENTS", "1000"))
ROUNDS = int(os.getenv("ABIDE_BENCH_ROUNDS", "3"))
POSTGRES = os.environ["ABIDE_TEST_POSTGRES"]
PAGE_EVENTS = 1000
WAITING = 3

# The seconds and the round trips of one trial.
Cost = tuple[float, int]

TOOL = "description = 'Deploys.'\ncommand = 'cat'\nneeds_approval = true\n"
SCRIPT = """
[[conversation]]
prompt = "Delegate"
reply = [{{ calls = [{calls}] }}]

[[conversation]]
reply = [{{ calls = [{{ name = "deploy" }}] }}]
"""
TASK = '{ name = "task", input = { subagent_type = "general", prompt = "Deploy." } }'


def stores(proxy: DelayingProxy, schema: str) -> tuple[str, str]:
    """Returns a store's URL on loopback, and its URL through the proxy."""
    near = f"{POSTGRES}?schema={schema}"
    return near, near.replace(f":{proxy.target_port}/", f":{proxy.port}/")


def row(measure: str, costs: list[Cost], limit: int) -> None:
    seconds, round_trips = median_low(it[0] for it in costs), median_low(it[1] for it in costs)
    met = "yes" if round_trips <= limit else "**no**"
    print(f"| {measure} | {seconds:.2f} s | {round_trips:,} | ≤ {limit} | {met} |", flush=True)


def follow_up(trials: Trials, proxy: DelayingProxy, turns: int) -> None:
    near, far = stores(proxy, f"follow_up_{turns}")
    root = trials.checkout(f"follow-up-{turns}", {"log.txt": "start\n"})
    agent: list[str] = []
    for turn in range(turns):
        edit = ("shell", {"command": f"echo {turn} >> log.txt"})
        ran, _ = trials.converse(ABIDE, root, [edit], "--store", near, "--json", *agent)
        agent = ["--agent", json.loads(ran.stdout.splitlines()[-1])["agentId"]]

    def trial() -> Cost:
        counts = [proxy.round_trips]
        flags = ["--store", far, *agent]
        ran, model = trials.converse(
            ABIDE, root, [], *flags, on_request=lambda: counts.append(proxy.round_trips)
        )
        return model.asked_at[0] - ran.began_at, counts[1] - counts[0]

    measure = f"A follow-up after {turns} turns, to its first request"
    row(measure, [trial() for _ in range(ROUNDS)], 15)


def waiting_subagents(trials: Trials, proxy: DelayingProxy) -> None:
    near, far = stores(proxy, "subagents")
    script = SCRIPT.format(calls=", ".join([TASK] * SUBAGENTS))
    root = trials.checkout("subagents", {"bot/tools/deploy.toml": TOOL, "script.toml": script})
    model = ["--model", "script/script.toml", "--max-subagents", str(SUBAGENTS)]
    command = ["run", "Delegate.", "--json", "--store", near, *model]
    started = trials.run(root, trials.abide, *command, code=WAITING)
    agent = json.loads(started.stdout.splitlines()[-1])["agentId"]
    events = trials.run(root, trials.abide, "logs", agent, "--json", "--store", near).stdout
    pages = -(-len(events.splitlines()) // PAGE_EVENTS)

    def trial(command: list[str], code: int, part: str) -> Cost:
        before = proxy.round_trips
        ran = trials.run(root, trials.abide, *command, "--store", far, code=code)
        assert code or ran.stdout.count(part) == SUBAGENTS, f"{command} printed {ran.stdout}"
        return ran.elapsed, proxy.round_trips - before

    for command, code, part in [
        (["approvals"], 0, "needs approval because"),
        (["show", agent], 0, "is pending for deploy"),
        (["logs", agent], 0, "starts general as"),
        (["resume", agent, *model], WAITING, ""),
    ]:
        measure = f"`{command[0]}` with {SUBAGENTS:,} waiting subagents"
        row(measure, [trial(command, code, part) for _ in range(ROUNDS)], 40 + 5 * pages)


def main() -> None:
    port = urlsplit(POSTGRES).port
    assert port, "the URL of Postgres has no port"
    with (
        TemporaryDirectory(prefix="abide-bench-", dir="/tmp") as folder,
        DelayingProxy(port, DELAY) as proxy,
    ):
        trials = Trials(Path(sys.argv[1]).resolve(), Path(folder))
        print(
            f"{os.cpu_count()} cores, Linux {platform.release()}, Postgres {DELAY * 1e3:.0f} ms "
            f"away. Load average: {os.getloadavg()[0]:.2f}.\n"
        )
        print("| Measure | Time | Round trips | Target | Met |")
        print("|---|--:|--:|---|---|")
        for turns in TURNS:
            follow_up(trials, proxy, turns)
        waiting_subagents(trials, proxy)
        proxy.shutdown()


main()
