"""A trigger plugin using Curupira's SDK. It shares state with its test through files in $MARKS."""

import json
import os
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from curupira_sdk import Curupira

MARKS = Path(os.environ["MARKS"])
MANIFEST = """manifest_version = 1
name = "jobs"
version = "{version}"
protocol_version = 2
runtime = "python"
kind = "trigger"
trigger_types = ["next-job"]

[launch]
type = "executable"
program = "{python}"
"""

app = Curupira(name="jobs", version="1.2.3")
given: list[str] = []


@dataclass
class Job:
    n: int
    title: str
    tags: list[str]


@dataclass
class Window:
    days: int


def note(name: str, line: object) -> None:
    with (MARKS / name).open("a") as file:
        file.write(f"{line}\n")


@app.trigger
def next_job(queue: str, fault: str = "", window: Window | None = None) -> Job | None:
    """Returns one job for each line of the file `queue`, then fails as `fault` specifies."""
    note("polls", queue)
    lines = (MARKS / queue).read_text().splitlines()
    if len(given) < len(lines):
        given.append(lines[len(given)])
        return Job(*json.loads(given[-1]))
    if fault == "hang":
        note("hung", os.getpid())
        time.sleep(3600)
    elif fault == "crash":
        sys.stderr.write("noise\n" * 500_000 + "out of luck\n")
        sys.stderr.flush()
        os._exit(7)
    elif fault == "print":
        print("looking for jobs", flush=True)
    elif fault == "raise":
        raise RuntimeError(f"the token {os.environ.get('JOBS_TOKEN')} was refused")
    elif fault == "repeat":
        return Job(*json.loads(given[-1]))
    return None


def lifecycle(name: str):
    def handle(params: dict) -> dict:
        note("calls", f"{name} {params['values'][0]['value']}")
        if (MARKS / f"refuse-{name}").exists():
            raise RuntimeError("not today")
        return {}

    return handle


app.on("trigger/onStarted", lifecycle("started"))
app.on("trigger/onFinished", lifecycle("finished"))

if "--curupira-print-manifest" in sys.argv:
    app.print_manifest(MANIFEST)
else:
    app.run()
