"""Keeps workers busy on a large store, prunes it, fails over, and checks what happened."""

import os
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

from scale_model import REQUESTS_PER_RUN, ScaleModel
from scale_processes import Process, open_files, private_bytes, wait_until
from scale_sizes import CLAIM
from scale_store import Store

PERIODS = 12
PRUNES_PER_PERIOD = 2
# Each period starts with this many runs for each worker, so that trees have to wait their turn.
BURST = 2
FAILOVER_DELAY_SECONDS = 2.5
MAX_WAIT_SECONDS = 60
QUEUE_POLL = "SELECT id FROM %.trees%WHERE queue =%"

COLUMNS = [
    *["Minute", "Runs", "Load average"],
    *["Wait: median, longest (s)", "Between requests: median, p99 (ms)"],
    *["Pages: claim, poll, run", "CPU per run: abide, database (ms)", "Cores used"],
    *["Worker memory: median, most (MiB)", "Most open files"],
    *["Tables, indexes (MiB)", "Queue's index (KiB)", "Dead rows"],
]


@dataclass
class Run:
    number: int
    sent_at: float
    queued_at: float
    agent: str


class Soak:
    """Starts `workers` processes, each of which runs one tree at a time."""

    def __init__(self, store: Store, model: ScaleModel, workers: int) -> None:
        self.store, self.model = store, model
        self.postgres, self.processes = store.postgres, store.processes
        self.workers = [store.start("workers", "worker", "--concurrency=1") for _ in range(workers)]
        wait_until(
            "every worker is listed",
            lambda: len(store.request("/v1/workers")["workers"]) == workers,
        )
        self.runs: list[Future[Run]] = []
        self._submitter = ThreadPoolExecutor(4)
        # Pruning and the failover take turns, so that neither delays the submissions.
        self._operator = ThreadPoolExecutor(1)
        self._operations: list[Future[None]] = []
        self._pruned_before = store.pruned_trees
        self._outage_seconds = 0.0

    def measure_idle(self, seconds: float) -> None:
        self.postgres.forget_costs()
        before, began_at = self._cpu_seconds(), time.monotonic()
        time.sleep(seconds)
        after, elapsed = self._cpu_seconds(), time.monotonic() - began_at
        abide, database, _ = ((b - a) / elapsed for a, b in zip(before, after, strict=True))
        print(
            f"{len(self.workers)} idle workers send {self.postgres.cost().calls / elapsed:.0f} "
            f"statements a second. They use {abide:.3f} cores, and the database uses "
            f"{database:.3f}.\n"
        )

    def run(self, seconds: float, runs_per_second: float) -> None:
        """Applies the load, and prints a row after each period."""
        print(f"| {' | '.join(COLUMNS)} |\n|{'--:|' * len(COLUMNS)}", flush=True)
        began_at, length = time.monotonic(), seconds / PERIODS
        steady = round(length * runs_per_second)
        try:
            for period in range(PERIODS):
                self.postgres.forget_costs()
                start, first, cpu = time.monotonic(), len(self.runs), self._cpu_seconds()
                steps: list[tuple[float, Callable[[], None]]] = []
                steps += [(0, self._submit)] * (BURST * len(self.workers))
                steps += [(length * n / steady, self._submit) for n in range(steady)]
                for n in range(PRUNES_PER_PERIOD):
                    steps.append((length * (n + 0.5) / PRUNES_PER_PERIOD, self._prune))
                if period == PERIODS // 2:
                    steps.append((FAILOVER_DELAY_SECONDS, self._fail_over))
                for offset, step in [*sorted(steps, key=lambda it: it[0]), (length, self._check)]:
                    time.sleep(max(0, start + offset - time.monotonic()))
                    step()
                minute = f"{(time.monotonic() - began_at) / 60:.1f}"
                label = f"{minute}, failover" if period == PERIODS // 2 else minute
                self._report(label, start, self.runs[first:], cpu)
        except BaseException:
            self._submitter.shutdown(wait=False, cancel_futures=True)
            self._operator.shutdown(wait=False, cancel_futures=True)
            raise

    def verify(self) -> bool:
        """Waits for the last runs, prints the checks, and returns whether they all passed."""
        runs = [run.result() for run in self.runs]
        due = "SELECT count(*) FROM abide.trees WHERE due_ms IS NOT NULL"
        with suppress(TimeoutError):
            wait_until("the queue is empty", lambda: self.store.sql(due) == "0")
        finished = self.store.sql(
            """SELECT id FROM abide.agents WHERE parent IS NULL AND status = 'finished'
               ORDER BY updated_ms DESC LIMIT """
            + str(len(runs))
        )
        unfinished = len({run.agent for run in runs} - set(finished.split()))
        marks = Counter(map(int, self.model.marks.read_text().split()))
        repeated = sum(marks[run.number] > 1 for run in runs)
        unmarked = [run for run in runs if not marks[run.number]]
        # A write may be lost if its worker loses the lease, but the journal must then say so.
        lost = sum(
            "interrupted" not in self.store.run("logs", "--json", it.agent) for it in unmarked
        )
        starts = self._starts(runs)
        longest = max(at - run.queued_at for run, at in starts)
        overtaken = max(
            sum(other.sent_at > run.queued_at and other_at < at for other, other_at in nearby)
            for index, (run, at) in enumerate(starts)
            for nearby in [starts[index : index + 1000]]
        )
        resent = sum(max(0, len(self.model.exchanges[it.number]) - REQUESTS_PER_RUN) for it in runs)
        print(
            f"\n{len(runs):,} runs were submitted, and "
            f"{self.store.pruned_trees - self._pruned_before:,} trees were pruned. The database "
            f"was away for {self._outage_seconds:.1f} s. {resent} model requests were sent again, "
            f"and {len(unmarked) - lost} writes were interrupted before they ran. No run was "
            f"overtaken by more than {overtaken} later ones.\n"
        )
        checks = [
            ("Runs that did not finish", unfinished, 0),
            ("Writes that ran twice", repeated, 0),
            ("Writes that were lost silently", lost, 0),
            ("The longest wait in the queue (s)", round(longest, 1), MAX_WAIT_SECONDS),
        ]
        print("| Check | Result | At most | Met |\n|---|--:|--:|---|")
        for name, result, most in checks:
            print(f"| {name} | {result} | {most} | {'yes' if result <= most else '**no**'} |")
        return all(result <= most for _, result, most in checks)

    def _submit(self) -> None:
        def submit(number: int) -> Run:
            sent_at = time.monotonic()
            agent = self.store.submit(f"run-{number}")
            return Run(number, sent_at, time.monotonic(), agent)

        self.runs.append(self._submitter.submit(submit, len(self.runs) + 1))

    def _prune(self) -> None:
        """Deletes as many old trees as have been submitted, so that the store keeps its size."""

        def prune() -> None:
            self.store.prune(len(self.runs) - (self.store.pruned_trees - self._pruned_before))

        self._operations.append(self._operator.submit(prune))

    def _fail_over(self) -> None:
        def fail_over() -> None:
            began_at = time.monotonic()
            self.postgres.fail_over()
            self.store.request("/v1/agents")
            self._outage_seconds = time.monotonic() - began_at
            # A standby has no counts of dead rows, which autovacuum needs.
            self.store.sql("ANALYZE")

        self._operations.append(self._operator.submit(fail_over))

    def _check(self) -> None:
        """Waits for the period's requests and commands, and fails if any of them has failed."""
        for run in self.runs:
            run.result()
        for operation in self._operations:
            operation.result()
        for process in [*self.workers, self.store.server]:
            assert process.poll() is None, f"abide exited: {self.processes.log('workers')[-2000:]}"

    def _starts(self, runs: Sequence[Run]) -> list[tuple[Run, float]]:
        """Pairs each run with the time of its first request, or with now if it still waits."""
        asked_at, now = self.model.first_asked_at, time.monotonic()
        return [(run, asked_at.get(run.number, now)) for run in runs]

    def _cpu_seconds(self) -> tuple[float, float, float]:
        """Returns the CPU time of abide, of the database and its pooler, and of everything else."""
        abide: list[Process] = [*self.workers, self.store.server]
        database = [*self.postgres.servers, self.postgres.pooler]
        rest = self.processes.own_cpu_seconds()
        return self.processes.cpu_seconds(abide), self.processes.cpu_seconds(database), rest

    def _report(
        self, label: str, start: float, submitted: list[Future[Run]], cpu: Sequence[float]
    ) -> None:
        runs = [run.result() for run in submitted]
        used = [after - before for before, after in zip(cpu, self._cpu_seconds(), strict=True)]
        waits = [max(0, at - run.queued_at) for run, at in self._starts(runs)]
        gaps = sorted(
            later.asked_at - earlier.replied_at
            for run in runs
            for earlier, later in pairwise(self.model.exchanges[run.number])
        ) or [float("nan")]
        claims, polls, everything = map(self.postgres.cost, [CLAIM, QUEUE_POLL, "%"])
        memory = [private_bytes(worker) / 2**20 for worker in self.workers]
        (sizes,) = self.store.rows(
            """SELECT sum(pg_table_size(relid)) AS tables, sum(pg_indexes_size(relid)) AS indexes,
                      pg_relation_size('abide.trees_by_due') AS queue, sum(n_dead_tup) AS dead
               FROM pg_stat_user_tables WHERE schemaname = 'abide'"""
        )
        cells = [
            *[label, str(len(runs)), f"{os.getloadavg()[0]:.1f}"],
            f"{median(waits):.2f}, {max(waits):.2f}",
            f"{median(gaps) * 1e3:.0f}, {gaps[len(gaps) * 99 // 100] * 1e3:.0f}",
            f"{claims.pages / claims.calls:.0f}, {polls.pages / polls.calls:.0f}, "
            f"{everything.pages / len(runs):.0f}",
            f"{used[0] / len(runs) * 1e3:.0f}, {used[1] / len(runs) * 1e3:.0f}",
            f"{sum(used) / (time.monotonic() - start):.2f}",
            f"{median(memory):.1f}, {max(memory):.1f}",
            str(max(map(open_files, self.workers))),
            f"{sizes['tables'] / 2**20:.1f}, {sizes['indexes'] / 2**20:.1f}",
            str(sizes["queue"] // 1024),
            str(sizes["dead"]),
        ]
        print(f"| {' | '.join(cells)} |", flush=True)
