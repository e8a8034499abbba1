"""The processes and files of the `scale` section, which end with it even if it is killed."""

import os
import pwd
import resource
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp

Process = subprocess.Popen[bytes]
Command = Sequence[str | Path]

# The pipe closes however the benchmark exits. Servers may write for a moment longer.
_CLEAN_UP = 'read -r _; for _ in 1 2 3; do sleep 1; rm -rf "$1"; done'


class Processes:
    """Runs programs in `folder`. Each is killed if the thread that started it ends."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.started: dict[Process, signal.Signals] = {}
        self._cpu_seconds: dict[Process, float] = {}
        self._killed_cpu_seconds = 0.0
        self._as_server: list[str] = []
        if os.getuid() == 0:
            # PostgreSQL and PgBouncer refuse to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            self._as_server = ["--reuid=nobody", f"--regid={nobody.pw_gid}", "--clear-groups"]

    def start(
        self,
        name: str,
        command: Command,
        env: Mapping[str, str] | None = None,
        stop: signal.Signals = signal.SIGKILL,
    ) -> Process:
        """Starts a program that the signal `stop` ends, and whose output goes to `name`.log.

        Without `env`, it runs as the database servers' user.
        """
        with (self.folder / f"{name}.log").open("ab") as log:
            process = self._spawn(command, env, log.fileno(), stop)
        self.started[process] = stop
        return process

    def run(self, command: Command, env: Mapping[str, str] | None = None) -> str:
        """Runs a program that must succeed, and returns its output. `env` is as for `start`."""
        with self._spawn(command, env, subprocess.PIPE, signal.SIGKILL) as process:
            try:
                output, errors = process.communicate()
            finally:
                process.kill()
        if process.returncode != 0:
            raise RuntimeError(f"{command} failed: {errors.decode()}")
        return output.decode()

    def _spawn(
        self, command: Command, env: Mapping[str, str] | None, output: int, stop: signal.Signals
    ) -> Process:
        flags = [*([] if env else self._as_server), f"--pdeathsig={stop.name}"]
        return subprocess.Popen(
            ["setpriv", *flags, *command],
            cwd=self.folder,
            env={"PATH": os.environ["PATH"], "LC_ALL": "C", **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )

    def log(self, name: str) -> str:
        return (self.folder / f"{name}.log").read_text(errors="replace")

    def cpu_seconds(self, processes: Sequence[Process]) -> float:
        """Returns the CPU time that `processes` and their descendants have used."""
        for process in processes:
            if process.poll() is None:
                self._cpu_seconds[process] = sum(map(_cpu_seconds, _family(process.pid)))
        return sum(self._cpu_seconds.get(process, 0) for process in processes)

    def own_cpu_seconds(self) -> float:
        """Returns the CPU time of this process, and of the programs that it has `run`."""
        usages = map(resource.getrusage, [resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN])
        return sum(it.ru_utime + it.ru_stime for it in usages) - self._killed_cpu_seconds

    def kill(self, process: Process) -> None:
        """Kills `process` and its descendants without warning, as the loss of a machine would."""
        self.cpu_seconds([process])
        process.send_signal(signal.SIGSTOP)
        self._killed_cpu_seconds += _cpu_seconds(process.pid)
        for pid in _family(process.pid):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        process.wait()


@contextmanager
def processes() -> Iterator[Processes]:
    """Yields a new folder's `Processes`. They end, and the folder is removed, on any exit."""
    folder = mkdtemp(prefix="abide-scale-", dir="/tmp")
    cleaner = subprocess.Popen(
        ["sh", "-c", _CLEAN_UP, "sh", folder], stdin=subprocess.PIPE, start_new_session=True
    )
    running = Processes(Path(folder))
    try:
        yield running
    finally:
        for process, stop in running.started.items():
            process.send_signal(stop)
        for process in running.started:
            process.wait()
        cleaner.communicate()


def wait_until(what: str, condition: Callable[[], object], seconds: float = 300) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"timed out waiting until {what}")
        time.sleep(0.2)


def private_bytes(process: Process) -> int:
    """Returns a process's resident memory, without the program's file, which processes share."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("RssAnon:")[2].split()[0]) * 1024


def open_files(process: Process) -> int:
    return len(os.listdir(f"/proc/{process.pid}/fd"))


def _family(pid: int) -> list[int]:
    """Returns `pid` and its descendants."""
    children: list[str] = []
    with suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with suppress(OSError):
                children += (thread / "children").read_text().split()
    return [pid, *(it for child in children for it in _family(int(child)))]


def _cpu_seconds(pid: int) -> float:
    """Returns the CPU time of a process and of its children that have exited."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return 0
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
