"""Compares the cost of listing, claiming and pruning in a small store and a large one."""

import time
from collections.abc import Callable
from statistics import median

from scale_store import Store
from table import ms, row

ROUNDS = 7
CALLS_PER_ROUND = 10
PRUNED_PER_ROUND = 20
TARGET = 1.5
CLAIM = "CALL %.claim(%"

# The seconds and the pages that one operation took.
Trial = Callable[[Store], tuple[float, float]]


def _timed(operation: Callable[[Store], object], calls: int = CALLS_PER_ROUND) -> Trial:
    def trial(store: Store) -> tuple[float, float]:
        store.postgres.forget_costs()
        times = []
        for _ in range(calls):
            began_at = time.monotonic()
            operation(store)
            times.append(time.monotonic() - began_at)
        return median(times), store.postgres.cost().pages / calls

    return trial


def _claim(store: Store) -> tuple[float, float]:
    for _ in range(CALLS_PER_ROUND * 2):
        store.submit("Answer.")
    store.postgres.forget_costs()
    store.run("worker", "--drain", "--concurrency=1")
    cost = store.postgres.cost(CLAIM)
    return cost.seconds / cost.calls, cost.pages / cost.calls


def compare(small: Store, large: Store) -> None:
    """Prints two rows for each operation. The stores take turns, so other load affects both."""
    trials: dict[str, Trial] = {
        "`abide ls`": _timed(lambda it: it.run("ls")),
        "`abide ls` of unfinished agents": _timed(
            lambda it: it.run("ls", "--status=queued,running")
        ),
        "`GET /v1/agents`": _timed(lambda it: it.request("/v1/agents")),
        "A claim, in the server": _claim,
        f"Pruning {PRUNED_PER_ROUND} trees": _timed(lambda it: it.prune(PRUNED_PER_ROUND), calls=1),
    }
    print(f"| Measure | {large.agents:,} agents | {small.agents:,} agents | Ratio | Target | Met |")
    print("|---|--:|--:|--:|---|---|")
    for name, trial in trials.items():
        rounds = [(trial(large), trial(small)) for _ in range(ROUNDS)]
        for index, (unit, show) in enumerate([("time", ms), ("pages read", "{:,.0f}".format)]):
            ours, other = (median(it[side][index] for it in rounds) for side in (0, 1))
            cells = f"{name}: {unit}", show(ours), show(other), f"{ours / other:.2f}"
            if name.startswith("Pruning"):
                print(f"| {' | '.join(cells)} | | |", flush=True)
            else:
                row(*cells, f"≤ {TARGET}", ours / other <= TARGET)
