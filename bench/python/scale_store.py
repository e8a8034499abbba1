"""A large store for the `scale` section, and the commands and requests that use it."""

import json
import secrets
import time
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from scale_model import ScaleModel
from scale_postgres import Postgres, free_port
from scale_processes import Process, wait_until

AGENTS_PER_TREE = 2
TREES_PER_STATEMENT = 20_000
SETTINGS = """
name = "scale"
model = "anthropic/claude-sonnet-4-5"
tools = ["shell", "task"]
checkpoints = false
"""


class Store:
    """Creates a store of `agents` agents in the database `name`, and starts a server for it."""

    def __init__(
        self, abide: Path, postgres: Postgres, model: ScaleModel, name: str, agents: int
    ) -> None:
        self.abide, self.postgres, self.name, self.agents = abide, postgres, name, agents
        self.processes = postgres.processes
        self.pruned_trees = 0
        self._port = free_port()
        self._project = self.processes.folder / name
        self._project.mkdir()
        (self._project / "abide.toml").write_text(SETTINGS)
        # No setting, key or address is inherited from the user.
        self._env = {
            "HOME": str(self.processes.folder / "home"),
            "TMPDIR": str(self.processes.folder),
            "ABIDE_STORE": postgres.create_database(name),
            "ABIDE_TOKEN": secrets.token_hex(),
            "ANTHROPIC_API_KEY": "made-up-for-the-mock",
            "ANTHROPIC_BASE_URL": model.url,
        }
        listen = f"127.0.0.1:{self._port}"
        self.server = self.start(f"serve-{name}", "serve", "--concurrency=0", "--listen", listen)
        wait_until("the server is ready", self._is_serving)
        # Seeded tree N last changed N seconds after this time.
        self._epoch = int(time.time()) - agents // AGENTS_PER_TREE - 60
        self._seed()

    def run(self, *arguments: str) -> str:
        return self.processes.run(self._command(*arguments), self._env)

    def start(self, log: str, *arguments: str) -> Process:
        return self.processes.start(log, self._command(*arguments), self._env)

    def request(self, path: str, body: dict[str, str] | None = None) -> Any:
        """Sends a GET, or a POST if there is a `body`."""
        token = self._env["ABIDE_TOKEN"]
        headers = {"authorization": f"Bearer {token}", "content-type": "application/json"}
        method, text = ("GET", None) if body is None else ("POST", json.dumps(body))
        with closing(HTTPConnection("127.0.0.1", self._port, timeout=120)) as connection:
            connection.request(method, path, text, headers)
            response = connection.getresponse()
            answer = response.read()
        assert response.status < 300, f"{method} {path}: {response.status} {answer!r}"
        return json.loads(answer)

    def submit(self, prompt: str) -> str:
        """Queues a new agent, and returns its id."""
        agent: str = self.request("/v1/agents", {})["agentId"]
        self.request(f"/v1/agents/{agent}/runs", {"prompt": prompt})
        return agent

    def prune(self, trees: int) -> None:
        """Prunes about this many of the oldest trees. The age is only exact to a second or two."""
        age = int(time.time()) - (self._epoch + self.pruned_trees + trees)
        pruned = self.run("store", "prune", "--json", f"--older-than={age}s")
        self.pruned_trees += len(pruned.splitlines())

    def sql(self, sql: str) -> str:
        return self.postgres.sql(sql, self.name)

    def rows(self, query: str) -> list[dict[str, Any]]:
        return self.postgres.rows(query, self.name)

    def _command(self, *arguments: str) -> list[str | Path]:
        return ["env", "--chdir", self._project, self.abide, *arguments]

    def _is_serving(self) -> bool:
        assert self.server.poll() is None, self.processes.log(f"serve-{self.name}")
        try:
            return bool(self.request("/v1/info"))
        except ConnectionError:
            return False

    def _seed(self) -> None:
        """Runs one tree, copies it until the store is full, and checks that a copy works."""
        root = self.submit("run-0")
        self.run("worker", "--drain")
        ids = self.sql(
            f"""SELECT id FROM abide.agents WHERE tree = '{root}' UNION ALL
                SELECT id FROM abide.runs WHERE tree = '{root}'"""
        ).split()
        trees = self.agents // AGENTS_PER_TREE
        for first in range(1, trees, TREES_PER_STATEMENT):
            last = min(first + TREES_PER_STATEMENT, trees) - 1
            self.sql(_copying(root, ids, first, last, self._epoch))
        self.sql("VACUUM (FREEZE, ANALYZE)")
        assert int(self.sql("SELECT count(*) FROM abide.agents")) == trees * AGENTS_PER_TREE

        copy = json.loads(self.run("ls", "--json", "--limit=2").splitlines()[1])["agentId"]
        assert len(self.request(f"/v1/agents/{copy}/tree")["agents"]) == AGENTS_PER_TREE
        events = [len(self.run("logs", "--json", it).splitlines()) for it in (root, copy)]
        assert events[0] == events[1] > 0, f"the tree and its copy have {events} events"
        assert self.run("run", "--agent", copy, "Go on.").strip() == "Done."


def _copying(root: str, ids: list[str], first: int, last: int, epoch: int) -> str:
    """Returns SQL that makes the copies `first` to `last` of a tree, each with its own `ids`.

    Receipts are not copied, because pruning would have deleted them after a day.
    """

    def renamed(column: str) -> str:
        for index, old in enumerate(ids):
            column = f"replace({column}, '{old}', c.ids[{index + 1}])"
        return column

    new_ids = ", ".join(f"left(md5('{old}' || n), 20)" for old in ids)
    new_root = f"c.ids[{ids.index(root) + 1}]"
    return f"""
        SET search_path = abide;
        SET work_mem = '256MB';
        SET jit = off;
        CREATE TEMP TABLE own_runs AS
            SELECT *, rank() OVER (ORDER BY no) AS position FROM runs WHERE tree = '{root}';
        CREATE TEMP TABLE own_events AS
            SELECT e.*, r.position, payload ~ '{"|".join(ids)}' AS has_ids
            FROM events e JOIN own_runs r ON r.no = e.run_no ORDER BY seq;
        CREATE TEMP TABLE c AS
            SELECT ({epoch}::bigint + n) * 1000 AS at_ms, ARRAY[{new_ids}] AS ids,
                   nextval('trees_no_seq') AS no,
                   ARRAY(SELECT nextval('runs_no_seq') FROM own_runs WHERE n > 0) AS run_nos
            FROM generate_series({first}, {last}) n;

        INSERT INTO trees (id, no, revision, last_seq, queue) OVERRIDING SYSTEM VALUE
            SELECT {new_root}, c.no, revision, last_seq, queue FROM c, trees WHERE id = '{root}';
        INSERT INTO agents (id, tree, version, parent, origin, project, status, updated_ms, body)
            SELECT {renamed("id")}, {new_root}, version, {renamed("parent")}, origin, project,
                   status, c.at_ms, {renamed("body")}
            FROM c, LATERAL (SELECT * FROM agents WHERE tree = '{root}' AND c.no > 0 OFFSET 0) a;
        INSERT INTO runs (id, no, tree, version, agent, turn, status, body) OVERRIDING SYSTEM VALUE
            SELECT {renamed("id")}, c.run_nos[position], {new_root}, version, {renamed("agent")},
                   turn, status, {renamed("body")}
            FROM c, LATERAL (SELECT * FROM own_runs WHERE c.no > 0 OFFSET 0) r;
        INSERT INTO events (tree_no, seq, run_no, index, at_ms, kind, key, payload)
            SELECT c.no, seq, c.run_nos[position], index, c.at_ms, kind, key,
                   CASE WHEN has_ids THEN {renamed("payload")} ELSE payload END
            -- The subquery mentions the copy, so that each copy's rows are stored together.
            FROM c, LATERAL (SELECT * FROM own_events WHERE c.no > 0 OFFSET 0) e;
        INSERT INTO blobs (tree, id, data)
            SELECT {new_root}, id, data FROM c, blobs WHERE tree = '{root}'"""
