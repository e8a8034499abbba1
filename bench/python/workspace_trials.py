"""The trials of the `workspace` section, each of which runs a real command in a git checkout."""

import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from mock_model import Call, MockModel

ABIDE = "abide"
SDK = "Claude Agent SDK"
MODEL = "claude-sonnet-4-5"
TURNS = 30
LARGE_FILE_BYTES = 20_000_000
APPENDS = 12


@dataclass
class Ran:
    """The output and the costs of one command. Times are in seconds."""

    stdout: str
    began_at: float
    elapsed: float
    cpu: float


class Trials:
    """Runs trials with the command `abide`, and creates all their files under `scratch`."""

    def __init__(self, abide: Path, scratch: Path) -> None:
        self.abide = abide
        self.scratch = scratch
        self.temp = scratch / "tmp"
        self.temp.mkdir()
        (scratch / "home").mkdir()
        # No setting, key or address is inherited from the user.
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(scratch / "home"),
            "TMPDIR": str(self.temp),
            "GIT_CONFIG_NOSYSTEM": "1",
            "ANTHROPIC_API_KEY": "made-up-for-the-mock",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_TELEMETRY": "1",
            "DISABLE_ERROR_REPORTING": "1",
            "DISABLE_AUTOUPDATER": "1",
        }

    def run(
        self, cwd: Path, *command: str | Path, url: str = "", stdin: bytes = b"", code: int = 0
    ) -> Ran:
        """Runs a command that must exit with `code`. `url` is the model and the HTTP proxy."""
        urls = dict.fromkeys(["ANTHROPIC_BASE_URL", "HTTP_PROXY", "HTTPS_PROXY"], url)
        env = self.env | (urls | {"NO_PROXY": "127.0.0.1"} if url else {})
        cpu_before, began_at = _cpu_of_children(), time.monotonic()
        done = subprocess.run(
            command, cwd=cwd, env=env, input=stdin, capture_output=True, timeout=600, check=False
        )
        elapsed, cpu = time.monotonic() - began_at, _cpu_of_children() - cpu_before
        assert done.returncode == code, f"{command} failed: {done.stderr.decode()}"
        return Ran(done.stdout.decode(), began_at, elapsed, cpu)

    def converse(
        self,
        system: str,
        cwd: Path,
        calls: Sequence[Call],
        *flags: str,
        on_request: Callable[[], None] | None = None,
    ) -> tuple[Ran, MockModel]:
        """Runs one prompt, to which the model replies with `calls`."""
        command: list[str | Path] = [self.abide, "run", "--model", f"anthropic/{MODEL}", "Work."]
        if system == SDK:
            command = [sys.executable, Path(__file__).with_name("claude_turns.py"), MODEL]
        return self.run_with_model(cwd, [*command, *flags], calls, on_request)

    def run_with_model(
        self,
        cwd: Path,
        command: Sequence[str | Path],
        calls: Sequence[Call],
        on_request: Callable[[], None] | None,
    ) -> tuple[Ran, MockModel]:
        """Runs `command` against a mock model, and checks that it made all of `calls`."""
        with MockModel(calls, on_request) as model:
            try:
                ran = self.run(cwd, *command, url=model.url)
            finally:
                model.shutdown()
        model.check()
        return ran, model

    def checkout(self, name: str, files: dict[str, str]) -> Path:
        """Creates a checkout with one commit of `files`, whose objects are packed as in a clone."""
        root = self.scratch / name / "work"
        shutil.rmtree(root.parent, ignore_errors=True)
        root.mkdir(parents=True)
        stream = ["commit refs/heads/main\ncommitter bench <bench@localhost> 0 +0000\ndata 0\n"]
        stream += [f"M 644 inline {path}\ndata {len(it)}\n{it}\n" for path, it in files.items()]
        self.run(root, "git", "init", "--quiet", "--initial-branch=main")
        self.run(root, "git", "fast-import", "--quiet", stdin="".join(stream).encode())
        self.run(root, "git", "reset", "--quiet", "--hard")
        return root

    def workspace(self, size: int) -> Path:
        """Creates a checkout of `size` files of 1 KiB."""
        root = self.checkout(str(size), {_path(n): _hex_lines(1024) for n in range(size)})
        # Git reads every file that is no older than the index, so let the clock pass them.
        time.sleep(1.1)
        self.run(root, "git", "status", "--porcelain")
        os.sync()
        return root

    def git_status(self, root: Path) -> float:
        return self.run(root, "git", "status", "--porcelain").elapsed

    def turns(self, system: str, root: Path, kind: str) -> tuple[float, float]:
        """Returns the time to the first request and the median turn, and cleans the checkout."""
        ran, model = self.converse(
            system, root, [_call(system, root, kind, turn) for turn in range(TURNS)]
        )
        last = _turn_text(TURNS - 1)
        if kind != "read":
            changed = f"new/{TURNS - 1}.txt" if kind == "write" else _path(0)
            assert last in (root / changed).read_text(), f"{system} did not change {changed}"
            if system == ABIDE:
                assert last in self.diff(root).stdout, "the last change was not saved"
        for made in ["new", ".git/abide"]:
            shutil.rmtree(root / made, ignore_errors=True)
        self.run(root, "git", "checkout", "--quiet", "--", _path(0))
        began_at = float(ran.stdout) if system == SDK else ran.began_at
        return model.asked_at[0] - began_at, statistics.median(model.turns())

    def agent(self, root: Path) -> str:
        """Returns the id of the only agent in the checkout's store."""
        return str(json.loads(self.run(root, self.abide, "ls", "--json").stdout)["agentId"])

    def diff(self, root: Path) -> Ran:
        return self.run(root, self.abide, "show", self.agent(root), "--diff")

    def after_edits(self, edits: int) -> dict[str, float]:
        """Returns the CPU time of a restore, a diff and a follow-up after edits of a 2 MB file."""
        text = _hex_lines(2_000_000)
        root = self.checkout("edits", {"large.txt": text})
        lines = text.splitlines()
        calls: list[Call] = [
            ("edit", {"path": "large.txt", "old_string": old, "new_string": _turn_text(turn)})
            for turn, old in enumerate(lines[:: len(lines) // edits][:edits])
        ]
        self.converse(ABIDE, root, calls)
        agent = self.agent(root)

        # The clone gets its own copy of the store, so that neither run sees the other.
        clone = root.parent / "clone" / root.name
        self.run(root, "git", "clone", "--quiet", ".", clone)
        (clone / ".git/abide").mkdir()
        for file in (root / ".git/abide").glob("state.db*"):
            if file.is_file():
                shutil.copy(file, clone / ".git/abide")

        diff = self.diff(root)
        assert diff.stdout.count("\n+turn ") == edits, "the diff lacks an edit"
        follow_up, _ = self.converse(ABIDE, root, [], "--agent", agent)
        restore, _ = self.converse(ABIDE, clone, [], "--agent", agent)
        restored, edited = ((it / "large.txt").read_text() for it in (clone, root))
        assert restored == edited != text, "the file was not restored"
        return {"restore": restore.cpu, "diff": diff.cpu, "follow-up": follow_up.cpu}

    def scratch_bytes(self) -> int:
        """Returns the most scratch space that is in use between appends to a large file."""
        root = self.checkout("appends", {"large.txt": _hex_lines(LARGE_FILE_BYTES)})
        sizes: list[int] = []

        def measure() -> None:
            folders = [*os.walk(root / ".git"), *os.walk(self.temp)]
            files = (Path(folder, name) for folder, _, names in folders for name in names)
            sizes.append(sum(_size(it) for it in files if not it.name.startswith("state.db")))

        measure()
        commands = [f"echo {_turn_text(turn)} >> large.txt" for turn in range(APPENDS)]
        calls = [("shell", {"command": command}) for command in commands]
        self.converse(ABIDE, root, calls, on_request=measure)
        assert _turn_text(APPENDS - 1) in self.diff(root).stdout, "the last append was not saved"
        return max(sizes) - sizes[0]


def _call(system: str, root: Path, kind: str, turn: int) -> Call:
    is_sdk = system == SDK
    if kind == "shell":
        command = f"echo {_turn_text(turn)} >> {_path(0)}"
        return ("Bash" if is_sdk else "shell", {"command": command})
    path = _path(turn) if kind == "read" else f"new/{turn}.txt"
    arguments = {"file_path": str(root / path)} if is_sdk else {"path": path}
    if kind == "write":
        arguments["content"] = f"{_turn_text(turn)}\n{_hex_lines(1024)}"
    return (kind.title() if is_sdk else kind, arguments)


def _turn_text(turn: int) -> str:
    return f"turn {turn} was here"


def _path(number: int) -> str:
    return f"src/{number // 50}/{number}.txt"


def _hex_lines(size_bytes: int) -> str:
    return os.urandom(size_bytes // 2).hex("\n", -32)[: size_bytes - 1] + "\n"


def _size(file: Path) -> int:
    try:
        return file.lstat().st_size
    except FileNotFoundError:
        return 0


def _cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
