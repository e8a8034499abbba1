"""A Postgres primary and its synchronous standby, behind PgBouncer in transaction mode."""

import json
import os
import secrets
import shutil
import signal
import socket
from dataclasses import dataclass
from glob import glob
from pathlib import Path
from typing import Any

from scale_processes import Process, Processes, wait_until

SETTINGS = """
listen_addresses = '127.0.0.1'
shared_buffers = 1GB
dynamic_shared_memory_type = mmap
shared_preload_libraries = pg_stat_statements
pg_stat_statements.track_planning = on
"""
SERVER_CONNECTIONS = 20


@dataclass
class Cost:
    """The work that the server did for some statements. A page is 8 KiB, cached or not."""

    calls: int
    pages: int
    seconds: float


class Postgres:
    """Starts the primary and PgBouncer. abide connects as `abide`, and `sql` as `admin`."""

    def __init__(self, processes: Processes) -> None:
        self.processes = processes
        self.servers: list[Process] = []
        self._bin = _find("initdb").parent
        self._password = secrets.token_hex()
        self._pooler_port = free_port()
        initdb = "-D primary -N -E UTF8 -U admin --auth-local=trust --auth-host=scram-sha-256"
        processes.run([self._bin / "initdb", *initdb.split()])
        with (processes.folder / "primary/postgresql.conf").open("a") as settings:
            settings.write(f"{SETTINGS}unix_socket_directories = '{processes.folder}'\n")
        self._port = self._start("primary")
        self.sql(f"CREATE ROLE abide LOGIN PASSWORD '{self._password}'")
        self.sql("CREATE EXTENSION pg_stat_statements")
        (processes.folder / "users").write_text(f'"abide" "{self._password}"\n')
        (processes.folder / "users").chmod(0o644)
        self._configure_pooler()
        self.pooler = processes.start("pgbouncer", [_find("pgbouncer"), "pgbouncer.ini"])
        wait_until("PgBouncer is ready", lambda: "process up" in processes.log("pgbouncer"))

    def create_database(self, name: str) -> str:
        """Creates a database, and returns its URL through PgBouncer."""
        self.sql(f"CREATE DATABASE {name} OWNER abide")
        return f"postgres://abide:{self._password}@127.0.0.1:{self._pooler_port}/{name}"

    def add_standby(self) -> None:
        """Copies the primary, and makes every later commit wait for the copy."""
        backup = "-D standby --write-recovery-conf --checkpoint=fast --no-manifest"
        self.processes.run([self._bin / "pg_basebackup", *self._address(), *backup.split()])
        self._standby_port = self._start("standby")
        self.configure("synchronous_standby_names", "*")
        state = "SELECT sync_state FROM pg_stat_replication"
        wait_until("the standby is synchronous", lambda: self.sql(state) == "sync")

    def fail_over(self) -> None:
        """Kills the primary, promotes the standby, and points PgBouncer at it."""
        self.processes.kill(self.servers[0])
        self._port = self._standby_port
        assert self.sql("SELECT pg_promote(true, 300)") == "t", "the standby was not promoted"
        self._configure_pooler()
        self.pooler.send_signal(signal.SIGHUP)

    def configure(self, name: str, value: str) -> None:
        self.sql(f"ALTER SYSTEM SET {name} = '{value}'")
        self.sql("SELECT pg_reload_conf()")

    def sql(self, sql: str, database: str = "postgres") -> str:
        psql = [self._bin / "psql", "-XAtq", *self._address(), "-d", database]
        return self.processes.run([*map(str, psql), "-c", sql]).strip()

    def rows(self, query: str, database: str = "postgres") -> list[dict[str, Any]]:
        found = self.sql(f"SELECT coalesce(json_agg(q), '[]') FROM ({query}) q", database)
        return list(json.loads(found))

    def forget_costs(self) -> None:
        self.sql("SELECT pg_stat_statements_reset()")

    def cost(self, pattern: str = "%") -> Cost:
        """Returns the cost since `forget_costs` of abide's statements that are LIKE `pattern`."""
        (row,) = self.rows(
            f"""SELECT sum(calls) AS calls, sum(shared_blks_hit + shared_blks_read) AS pages,
                       sum(total_plan_time + total_exec_time) / 1000 AS seconds
                FROM pg_stat_statements
                WHERE userid = 'abide'::regrole AND query LIKE '{pattern}'"""
        )
        assert row["calls"], f"no statement was like {pattern}"
        return Cost(**row)

    def _address(self) -> list[str]:
        return ["-h", str(self.processes.folder), "-p", str(self._port), "-U", "admin"]

    def _start(self, name: str) -> int:
        port = free_port()
        command = [str(self._bin / "postgres"), "-D", name, "-p", str(port)]
        # Unlike SIGKILL, SIGQUIT lets the server end its children and free its shared memory.
        server = self.processes.start(name, command, stop=signal.SIGQUIT)
        self.servers.append(server)

        def is_ready() -> bool:
            assert server.poll() is None, self.processes.log(name)
            return "ready to accept" in self.processes.log(name)

        wait_until(f"the {name} is ready", is_ready)
        return port

    def _configure_pooler(self) -> None:
        settings = self.processes.folder / "pgbouncer.ini"
        settings.write_text(
            f"[databases]\n* = host=127.0.0.1 port={self._port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self._pooler_port}\n"
            "unix_socket_dir =\nauth_type = md5\nauth_file = users\npool_mode = transaction\n"
            f"default_pool_size = {SERVER_CONNECTIONS}\nmax_client_conn = 1000\n"
            "server_login_retry = 1\nlog_connections = 0\nlog_disconnections = 0\n"
        )
        settings.chmod(0o644)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def _find(program: str) -> Path:
    """Looks for a program where scripts/install-postgres does."""
    folders = [os.environ["PATH"], f"{os.getenv('CONDA_PREFIX', '/usr')}/bin", "/usr/sbin"]
    folders += sorted(glob("/usr/lib/postgresql/*/bin"), reverse=True)
    found = shutil.which(program, path=os.pathsep.join(folders))
    assert found, f"{program} is not installed: run scripts/install-postgres"
    return Path(found).resolve()
