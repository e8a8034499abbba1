"""Benchmarks turns as a DBOS workflow, with one step for each reply and one for each call."""

import sqlite3
import threading
import time
from contextlib import closing

from dbos import DBOS
from trial import finish, tool_output, trial, wants_tool

url = trial.place
if trial.backend == "sqlite":
    path = f"{trial.place}/state.db"
    url = f"sqlite:///{path}"
    # DBOS does not enable WAL mode itself, and SQLite's default mode is slower.
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA journal_mode = WAL")

DBOS(
    config={
        "name": "bench",
        "system_database_url": url,
        "application_version": "1",
        "sys_db_pool_size": max(20, trial.width),
        "enable_otlp": False,
        "log_level": "ERROR",
    }
)


@DBOS.step()
def model(run: int, turns_done: int) -> dict[str, object]:
    if wants_tool(run, turns_done):
        return {
            "role": "assistant",
            "call": {"id": f"call_{turns_done}", "name": "look", "input": {}},
        }
    return {"role": "assistant", "text": "Done."}


@DBOS.step()
def look() -> str:
    return tool_output()


@DBOS.workflow()
def agent(run: int) -> int:
    history: list[object] = []
    while "call" in (reply := model(run, len(history) // 2)):
        history += [reply, look()]
    return len(history) // 2


DBOS.launch()
if trial.workload == "resume":
    # DBOS.launch() has recovered the workflow, which prints the report from its first new step.
    threading.Event().wait()

began = time.perf_counter()
runs = [DBOS.start_workflow(agent, run) for run in range(trial.width)]
assert all(run.get_result() == trial.count for run in runs)
finish(began)
