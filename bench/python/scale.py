"""The benchmark's `scale` section, which prints its own tables.

`bench/run` passes the path of the abide command. docs/concepts/scale.md has the method.
"""

import os
import platform
import signal
import sys
import time
from pathlib import Path

from scale_model import ScaleModel
from scale_postgres import Postgres
from scale_processes import processes
from scale_sizes import PRUNED_PER_ROUND, ROUNDS, compare
from scale_soak import BURST, PERIODS, Soak
from scale_store import AGENTS_PER_TREE, Store

SMALL, LARGE = map(int, os.getenv("ABIDE_BENCH_AGENTS", "10000,1000000").split(","))
WORKERS = int(os.getenv("ABIDE_BENCH_WORKERS", "32"))
SECONDS = float(os.getenv("ABIDE_BENCH_MINUTES", "60")) * 60
RUNS_PER_SECOND = float(os.getenv("ABIDE_BENCH_RUNS_PER_SECOND", "1"))
MODEL_SECONDS = 1
IDLE_SECONDS = 15


def check_sizes() -> None:
    """Exits unless the stores have enough old trees to prune."""
    compared = 2 * ROUNDS * PRUNED_PER_ROUND
    soaked = round(SECONDS * RUNS_PER_SECOND) + PERIODS * (BURST * WORKERS + 1)
    small, large = compared * AGENTS_PER_TREE, (compared + soaked) * AGENTS_PER_TREE
    if small > SMALL or large > LARGE:
        sys.exit(f"bench/run: this load needs ABIDE_BENCH_AGENTS of at least {small},{large}")


def main() -> bool:
    abide, began_at = Path(sys.argv[1]).resolve(), time.monotonic()
    with processes() as running:
        model, postgres = ScaleModel(running.folder / "marks"), Postgres(running)
        postgres.configure("fsync", "off")
        small = Store(abide, postgres, model, "small", SMALL)
        large = Store(abide, postgres, model, "large", LARGE)
        postgres.sql("CHECKPOINT")
        postgres.configure("fsync", "on")
        postgres.add_standby()
        os.sync()
        print(
            f"{os.cpu_count()} cores, Linux {platform.release()}, PostgreSQL "
            f"{postgres.sql('SHOW server_version').split()[0]}. Setting up took "
            f"{time.monotonic() - began_at:.0f} s. Load average: {os.getloadavg()[0]:.2f}.\n"
        )
        compare(small, large)
        running.kill(small.server)
        print()

        model.delay = MODEL_SECONDS
        soak = Soak(large, model, WORKERS)
        soak.measure_idle(IDLE_SECONDS)
        soak.run(SECONDS, RUNS_PER_SECOND)
        return soak.verify()


check_sizes()
for name in (signal.SIGTERM, signal.SIGHUP):
    signal.signal(name, lambda number, _: sys.exit(128 + number))
sys.exit(0 if main() else 1)
