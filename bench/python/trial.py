"""Shared code for the Python peers.

bench/harness/benches/compare/trial.rs defines the argument and the report.
"""

import json
import os
import sys
import time
from collections import defaultdict
from itertools import pairwise
from types import SimpleNamespace

trial = SimpleNamespace(**json.loads(sys.argv[1]))
_asked_at: defaultdict[int, list[float]] = defaultdict(list)


def wants_tool(run: int, turns_done: int) -> bool:
    """Simulates the model, and returns whether its reply calls the tool again."""
    _asked_at[run].append(time.perf_counter())
    if trial.workload == "resume":
        assert turns_done == trial.count, f"the run resumed after {turns_done} turns"
    if trial.workload in ("stall", "resume") and turns_done == trial.count:
        _report(0, [])
    return turns_done < int(trial.count)


def tool_output() -> str:
    return os.urandom(512).hex()


def finish(began: float) -> None:
    """Checks that every run has completed all its turns, and prints the report."""
    elapsed = time.perf_counter() - began
    turns = [later - earlier for run in _asked_at.values() for earlier, later in pairwise(run)]
    assert len(turns) == trial.count * trial.width
    _report(elapsed, turns)


def _report(elapsed: float, latencies: list[float]) -> None:
    report = {"elapsedMs": elapsed * 1e3, "latenciesMs": [it * 1e3 for it in latencies]}
    print(json.dumps(report), flush=True)
    sys.stdin.read()
    os._exit(0)
