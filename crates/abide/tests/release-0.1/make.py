"""Wrote the fixtures in this directory with abide 0.1.0. README.md describes them.

    make.py ABIDE POSTGRES_BIN_DIRECTORY

Do not run it again here: a later release gets a directory of its own. It needs Linux, `unshare`
and `faketime`, which keep the machine's name and date out of the stores.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

HERE = Path(__file__).resolve().parent
ABIDE, POSTGRES = (Path(it).resolve() for it in sys.argv[1:])
REPOSITORY = "file:///srv/git/release.git"
PROMPTS = {
    "finished": ["Draft the plan.", "--model=openai/lead"],
    "killed": ["Release it.", "--model=anthropic/lead"],
    "waiting": ["Announce it.", "--model=openai-responses/lead"],
}
# The fields of `--json` that differ between stores: times, process ids and random ids.
VOLATILE = {"at", "createdAt", "updatedAt", "heldAt", "deployedAt", "holder", "site"}
SET_HOST_NAME = ["unshare", "--uts", "--map-root-user", "sh", "-c", 'hostname example && exec "$@"']


def run(*command, code=0, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == code, done
    return done.stdout


# The clock starts on 1 January 2020, so every stored lease and due time is in any test's past.
CLOCK = {
    "LD_PRELOAD": run("faketime", "-m", "-f", "+0", "printenv", "LD_PRELOAD").strip(),
    "FAKETIME": str(1_577_836_800 - int(time.time())),
    "FAKETIME_DONT_FAKE_MONOTONIC": "1",
    "NO_FAKE_STAT": "1",
}


class Machine:
    """A home directory, a fresh checkout and a provider, for commands on one store."""

    def __init__(self, root, store, provider):
        self.root, self.provider = root, provider
        url = provider.stdout.readline().strip()
        self.env = {"PATH": os.environ["PATH"], "HOME": root, "MARKS": root, "USER": "ada"}
        self.env |= {"ANTHROPIC_BASE_URL": url, "OPENAI_BASE_URL": url, "GIT_CONFIG_NOSYSTEM": "1"}
        for role in "AUTHOR", "COMMITTER":
            self.env |= {f"GIT_{role}_NAME": "Ada", f"GIT_{role}_EMAIL": "ada@example.com"}
        self.env |= {"ABIDE_STORE": store, "ABIDE_SECRETS_DIR": SCRATCH / "secrets"}
        self.options = {"cwd": root / "project", "env": self.env}
        run(HERE / "check-out.sh", **self.options)

    def command(self, *args):
        return [*SET_HOST_NAME, "sh", "env", *map("=".join, CLOCK.items()), ABIDE, *args]

    def abide(self, *args, **options):
        return run(*self.command(*args), **self.options, **options)

    def json(self, *args):
        def strip(fields):
            return {key: value for key, value in fields.items() if key not in VOLATILE}

        lines = self.abide(*args, "--json").splitlines()
        return [json.loads(line, object_hook=strip) for line in lines]

    def requests(self):
        return [path.read_bytes() for path in sorted(self.root.glob("requests/*"))]


@contextmanager
def machine(store, *flags):
    root = Path(tempfile.mkdtemp(dir=SCRATCH))
    for name in "project", "requests":
        (root / name).mkdir()
    command = [sys.executable, HERE / "provider.py", root / "requests", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as provider:
        try:
            yield Machine(root, store, provider)
        finally:
            provider.kill()


def start(key):
    return "run", *PROMPTS[key], "--key", key, "--lease=2s"


def fill(name, store):
    """Writes the fixtures into a store, and returns the request that was in flight at the kill."""
    with machine(store) as it:
        it.abide("deploy", "--repo", REPOSITORY, "--ref=main", "--slug=prod")
        (HERE / f"{name}.token").write_text(it.abide("token", "create", "ci", "--role=editor"))
        it.abide("submit", "Report the status, s'il vous plaît.", "--key=queued")
        it.abide(*start("finished"))
        agent = it.json("show", "--key=finished")[0]["agentId"]
        it.abide("run", "Sign the plan.", "--model=anthropic/lead", "--key=sign", "--agent", agent)
    with machine(store) as it:
        it.abide(*start("waiting"), code=3)
    with machine(store, "--stall") as it:
        with subprocess.Popen(it.command(*start("killed")), **it.options) as doomed:
            assert it.provider.stdout.readline() == "stalled\n"
            doomed.kill()
        time.sleep(3)  # The lease on Postgres has to expire.
        # The last process to close SQLite folds its log into the file.
        it.abide("store", "check")
        return it.requests()[-1]


def record(store, in_flight):
    """Returns what the release prints about a store and what it sends to resume it, by file."""
    files, printed = {}, {}
    with machine(store) as it:
        commands = ["ls", "approvals", "token list", "deploy get prod"]
        for key in *PROMPTS, "queued":
            agent = it.json("show", "--key", key)[0]["agentId"]
            commands += [f"show {agent}", f"logs {agent}"]
            if key != "queued":
                files[f"{key}.diff"] = it.abide("show", agent, "--diff").encode()
                it.abide("apply", agent, "--branch", key)
                files[f"{key}.commit"] = run("git", "rev-parse", key, **it.options).encode()
        for command in commands:
            printed[command] = it.json(*command.split())
        lines = ({"command": key, "line": line} for key in printed for line in printed[key])
        files["printed.jsonl"] = "".join(json.dumps(line) + "\n" for line in lines).encode()
        it.abide("approve", printed["approvals"][0]["id"])

    worker = "worker", "--drain", "--model=openai/lead"
    for key, args in ("killed", start("killed")), ("waiting", start("waiting")), ("queued", worker):
        with machine(store) as it:
            it.abide(*args)
            assert key != "killed" or it.requests()[0] == in_flight
            files[f"{key}.requests"] = b"".join(body + b"\n" for body in it.requests())
    return files


@contextmanager
def postgres():
    """Starts a cluster with the same clock as the commands, and yields its URL."""
    data = SCRATCH / "postgres"
    data.mkdir()
    options = {"cwd": data, "env": CLOCK}
    if os.getuid() == 0:
        SCRATCH.chmod(0o755)
        shutil.chown(data, "nobody")
        options["user"] = "nobody"
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    run(POSTGRES / "initdb", "-D.", "-Uabide", "-Atrust", "-EUTF8", "--locale=C", **options)
    flags = f"-h 127.0.0.1 -p {port} -k {data}"
    run(POSTGRES / "pg_ctl", "start", "-D.", "-llog", "-o", flags, **options)
    try:
        yield f"postgres://abide@127.0.0.1:{port}/postgres"
    finally:
        run(POSTGRES / "pg_ctl", "stop", "-D.", **options)


def save(name, store):
    if name == "sqlite":
        assert not (SCRATCH / "state.db-wal").exists()
        shutil.copyfile(SCRATCH / "state.db", HERE / "state.db")
    elif name == "jsonl":
        local = shutil.ignore_patterns(".abide-local")
        shutil.copytree(SCRATCH / "jsonl", HERE / "jsonl", ignore=local)
    else:
        flags = "--schema=abide", "--inserts", "--no-owner", "--no-privileges"
        lines = run(POSTGRES / "pg_dump", *flags, store).splitlines(keepends=True)
        # Older versions of psql do not know the backslash commands.
        (HERE / "postgres.sql").write_text("".join(it for it in lines if it[0] != "\\"))


with tempfile.TemporaryDirectory() as scratch:
    SCRATCH = Path(scratch)
    with machine("memory:") as it:
        it.abide("secret", "set", "SIGNING_KEY", input='not a real "key"\nfor café\n')
    shutil.copyfile(SCRATCH / "secrets/secrets.json", HERE / "secrets.json")

    recordings = []
    with postgres() as url:
        stores = {"sqlite": f"sqlite:{scratch}/state.db", "jsonl": f"jsonl:{scratch}/jsonl"}
        for name, store in (stores | {"postgres": url}).items():
            in_flight = fill(name, store)
            save(name, store)
            recordings.append(record(store, in_flight))
    (HERE / "expected").mkdir()
    for name, content in recordings[0].items():
        assert all(it[name] == content for it in recordings), f"{name} differs between stores"
        (HERE / "expected" / name).write_bytes(content)
