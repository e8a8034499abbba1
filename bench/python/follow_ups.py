"""The benchmark's `follow-ups` section, which prints its own table.

`bench/run` passes the path of the abide command. docs/reference/performance.md has the method.
"""

import json
import os
import sys
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

from mock_model import Call, MockModel
from table import ms, row
from workspace_trials import MODEL, Trials

SIZES = [int(it) for it in os.getenv("ABIDE_BENCH_FOLLOW_UPS", "100,1000,10000").split(",")]
# This many follow-ups span at least one snapshot, whose cost is therefore included.
SAMPLE = min(100, SIZES[0])
TARGET = 1.5


def costs(trials: Trials, root: Path, store: str, is_editing: bool, count: int) -> list[float]:
    """Sends `count` prompts to a new agent in `root`, and returns the CPU time of each."""
    # The mock reports 20 tokens, so each request follows a summary and has the same context.
    flags = ["--store", store, "--model", f"anthropic/{MODEL}", "--context-tokens", "20", "--json"]
    agent: list[str] = []
    times = []
    with MockModel([], None) as model:
        for turn in range(count):
            edit: Call = ("write", {"path": "note.txt", "content": f"{turn}\n"})
            model.restart([edit] if is_editing else [])
            ran = trials.run(root, trials.abide, "run", "Go on.", *agent, *flags, url=model.url)
            model.check()
            agent = ["--agent", json.loads(ran.stdout.splitlines()[-1])["agentId"]]
            times.append(ran.cpu)
        model.shutdown()
    return times


def main() -> None:
    print(f"{os.cpu_count()} cores. Load average: {os.getloadavg()[0]:.2f}.\n")
    print("| Measure | abide | Compared with | Ratio | Target | Met |")
    print("|---|--:|---|---|---|---|")
    with TemporaryDirectory(prefix="abide-bench-") as scratch:
        trials = Trials(Path(sys.argv[1]), Path(scratch))
        root = trials.workspace(100)
        for name, store, is_editing, sizes in [
            ("SQLite", f"sqlite:{scratch}/answers", False, SIZES),
            ("Postgres", os.environ["ABIDE_TEST_POSTGRES"], False, SIZES),
            # The costs of these two grow with the history, so they stop at the second size.
            ("JSONL", f"jsonl:{scratch}/history", False, SIZES[:2]),
            ("SQLite, each writing a file", f"sqlite:{scratch}/edits", True, SIZES[:2]),
        ]:
            times = costs(trials, root, store, is_editing, sizes[-1] + SAMPLE)
            first, *later = (mean(times[size : size + SAMPLE]) for size in sizes)
            for size, cost in zip(sizes[1:], later, strict=True):
                row(
                    f"CPU time of a follow-up after {size:,}, {name}",
                    ms(cost),
                    f"after {sizes[0]:,}: {ms(first)}",
                    f"{cost / first:.2f} times the cost",
                    f"≤ {TARGET}",
                    cost / first <= TARGET,
                )


if __name__ == "__main__":
    main()
