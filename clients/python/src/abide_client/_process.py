"""The stdio transport, which is an `abide stdio` child process. See docs/reference/stdio.md."""

from __future__ import annotations

import atexit
import base64
import itertools
import logging
import queue
import subprocess
import threading
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple, Protocol, cast
from weakref import WeakValueDictionary

from ._background import after_fork, in_thread
from ._error import AbideError, ProcessExitedError
from ._sse import split_lines
from ._transport import (
    Backoff,
    StreamMessage,
    Transport,
    encode_json,
    parse_object,
    present,
    with_query,
)
from ._wire import FatalFrame, GuardCallFrame, ServerFrame, ToolCallFrame

VERSION = "0.1.0"
PROTOCOL = 1
EXIT_SECONDS = 10
STDERR_LINES = 20

_log = logging.getLogger("abide_client")
_Inbox = queue.SimpleQueue[dict[str, Any] | None]

Callback = ToolCallFrame | GuardCallFrame
Reply = Callable[[object], None]
"""Sends the result of a callback, or raises `AbideError` if abide would refuse it."""


class Launch(NamedTuple):
    """Everything that determines how a process behaves. Users with equal values share one."""

    binary: Path
    cwd: str
    env: frozenset[tuple[str, str]]
    store: str | None
    blobs: str | None
    workspace: str | None
    project: str | None
    flags: tuple[str, ...] = ()


class Handler(Protocol):
    """Answers the calls to one agent's tools and guards."""

    def handle(self, call: Callback, aborted: Future[None], reply: Reply) -> None: ...


class Process(Transport):
    """A child process. Get one with `acquire`, and call `close` once for each time that you did."""

    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.users = 0
        self.handlers: dict[str, Handler] = {}
        """The handler of each root agent, by the agent's id. Use it under `handler_lock`."""
        self._handler_locks: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
        self._ids = itertools.count()
        self._inboxes: dict[int, _Inbox] = {}
        self._calls: dict[int, Future[None]] = {}
        self._write_lock = threading.Lock()
        self._stderr: deque[str] = deque(maxlen=STDERR_LINES)
        self._is_ready = False
        # Each waiter gets a new error, because raising one changes its traceback.
        self._failure: Callable[[], AbideError] | None = None
        hello = {name: getattr(launch, name) for name in ("store", "blobs", "workspace", "project")}
        first = encode_json(
            {"type": "hello", "protocol": PROTOCOL, "version": VERSION, **present(hello)}
        )
        try:
            # The pipes are unbuffered because a buffer has a lock, which a daemon thread may hold
            # during a fork or an exit.
            self._child = subprocess.Popen(
                [launch.binary, "stdio", *launch.flags],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=launch.cwd,
                env=dict(launch.env),
            )
        except OSError as error:
            raise self._bad_binary(f"cannot be started ({error})") from error
        pipes = self._child.stdin, self._child.stdout, self._child.stderr
        self._input, self._output, self._errors = cast(tuple[IO[bytes], ...], pipes)
        self._stderr_reader = in_thread(self._read_stderr)
        in_thread(self._read_frames)
        self._write(first)

    def request(self, method: str, path: str, body: object = None) -> dict[str, Any]:
        _, inbox = self._open(method, path, body)
        return self._body(inbox.get())

    def download(self, path: str) -> bytes:
        return base64.b64decode(self.get(path)["data"])

    def messages(
        self, path: str, after: int | None, deltas: bool
    ) -> Generator[StreamMessage | None, None, None]:
        route = with_query(path, after=after, deltas="true" if deltas else None)
        id, inbox = self._open("GET", route)
        try:
            yield None
            while True:
                try:
                    frame = inbox.get(timeout=1)
                except queue.Empty:
                    yield None
                    continue
                if frame and frame["type"] != "response":
                    yield frame["type"], frame[frame["type"]]
                elif result := self._body(frame):
                    yield "result", result
                    return
                else:
                    raise AbideError("not_found", "the agent has been deleted")
        finally:
            if self._inboxes.pop(id, None):
                self._write(encode_json({"type": "cancel", "id": id}))

    def handler_lock(self, agent_id: str) -> threading.Lock:
        """Returns the lock that delays an agent's calls while its handler is being decided."""
        with _lock:
            return self._handler_locks.setdefault(agent_id, threading.Lock())

    def backoff(self) -> Backoff:
        # A pipe does not recover from a failure.
        return Backoff(0)

    def close(self) -> None:
        with _lock:
            self.users -= 1
            if self.users:
                return
            if _running.get(self.launch) is self:
                del _running[self.launch]
        self.stop()

    def stop(self) -> None:
        """Ends the process, and waits until it has released its agents."""
        if self._failure:
            return
        self._fail(partial(AbideError, "closed", "the connection has been closed"))
        self._child.terminate()
        self._reap()

    def disown(self) -> None:
        """Gives up a forked process's copy of the connection, without affecting the original."""
        message = "a connection cannot be used after fork(): open it again in the new process"
        self._failure = partial(AbideError, "closed", message)
        self._child.returncode = 0
        self._handler_locks.clear()
        for pipe in self._input, self._output, self._errors:
            pipe.close()

    def _open(self, method: str, path: str, body: object = None) -> tuple[int, _Inbox]:
        id, inbox = next(self._ids), _Inbox()
        request = {"type": "request", "id": id, "method": method, "path": path, "body": body}
        frame = encode_json(present(request), path)
        # Register before the check, so that a failure is either seen here or sent to the inbox.
        self._inboxes[id] = inbox
        if self._failure:
            self._inboxes.pop(id, None)
            raise self._failure()
        if threading.current_thread() is threading.main_thread():
            # Ctrl-C could interrupt this thread with half of a frame written.
            in_thread(partial(self._write, frame))
        else:
            self._write(frame)
        return id, inbox

    def _body(self, response: dict[str, Any] | None) -> dict[str, Any]:
        if response is None:
            assert self._failure
            raise self._failure()
        status, body = response["status"], response["body"] or {}
        if status < 300:
            return body
        if not isinstance(body, dict) or "code" not in body:
            raise AbideError("bad_response", f"abide responded with {status}: {body}", status)
        raise AbideError(body["code"], body["message"], status)

    def _write(self, frame: bytes) -> None:
        if self._failure:
            return
        rest = memoryview(frame + b"\n")
        # The reader reports why the pipe has closed.
        with self._write_lock, suppress(OSError, ValueError):
            while rest:
                rest = rest[self._input.write(rest) :]

    def _read_frames(self) -> None:
        try:
            for line in _lines(self._output):
                self._dispatch(cast(ServerFrame, parse_object(line)))
        finally:
            with self._write_lock:
                self._input.close()
            self._reap()
            wait([self._stderr_reader], 1)
            self._fail(self._exit_error)

    def _dispatch(self, frame: ServerFrame) -> None:
        if "type" not in frame:
            self._fail(partial(self._bad_binary, "does not speak abide's protocol"))
            self._child.kill()
        elif frame["type"] == "event" or frame["type"] == "delta":
            if inbox := self._inboxes.get(frame["id"]):
                inbox.put(dict(frame))
        elif frame["type"] == "response":
            if inbox := self._inboxes.pop(frame["id"], None):
                inbox.put(dict(frame))
        elif frame["type"] == "toolCall" or frame["type"] == "guardCall":
            aborted = self._calls[frame["id"]] = Future()
            in_thread(partial(self._answer, frame, aborted))
        elif frame["type"] == "abort":
            self._abort(frame["id"])
        elif frame["type"] == "ready":
            self._is_ready = True
        elif frame["type"] == "fatal":
            self._fail(partial(self._fatal_error, frame))

    def _answer(self, call: Callback, aborted: Future[None]) -> None:
        def reply(result: object) -> None:
            kind = "toolResult" if call["type"] == "toolCall" else "guardResult"
            frame = encode_json({"type": kind, "id": call["id"], "result": result})
            if self._calls.pop(call["id"], None):
                self._write(frame)

        with self.handler_lock(call["rootAgentId"]):
            handler = self.handlers[call["rootAgentId"]]
        if not (self._failure or aborted.done()):
            handler.handle(call, aborted, reply)

    def _abort(self, id: int) -> None:
        if aborted := self._calls.pop(id, None):
            aborted.set_result(None)

    def _read_stderr(self) -> None:
        for line in _lines(self._errors):
            if text := line.decode(errors="replace").rstrip():
                self._stderr.append(text)
                _log.warning("%s", text)

    def _reap(self) -> None:
        try:
            self._child.wait(EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            self._child.kill()
            self._child.wait()

    def _fail(self, error: Callable[[], AbideError]) -> None:
        self._failure = self._failure or error
        for inbox in list(self._inboxes.values()):
            inbox.put(None)
        for id in list(self._calls):
            self._abort(id)

    def _fatal_error(self, fatal: FatalFrame) -> AbideError:
        if fatal["version"] != VERSION:
            return self._bad_binary(f"is abide {fatal['version']}")
        return AbideError(fatal["error"]["code"], fatal["error"]["message"])

    def _exit_error(self) -> AbideError:
        code = self._child.returncode
        ended = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
        printed = "".join(f"\n{line}" for line in list(self._stderr))
        if not self._is_ready and code >= 0:
            return self._bad_binary(f"{ended} before it was ready", printed)
        message = f"abide {ended}. Create or resume the agent again to continue its runs.{printed}"
        return ProcessExitedError("unavailable", message)

    def _bad_binary(self, problem: str, printed: str = "") -> AbideError:
        return AbideError(
            "bad_binary",
            f"{self.launch.binary} {problem}, and this package needs abide {VERSION}. Reinstall a "
            f"release of abide-client, which includes that binary, or set ABIDE_BINARY to its path."
            f"{printed}",
        )


_running: dict[Launch, Process] = {}
_lock = threading.Lock()


def acquire(launch: Launch) -> Process:
    """Returns the running process for `launch`, which is started if necessary."""
    with _lock:
        process = _running.get(launch)
        if process is None or process._failure:
            process = _running[launch] = Process(launch)
        process.users += 1
        return process


@atexit.register
def _stop_all() -> None:
    for process in list(_running.values()):
        process.stop()


def _disown_all() -> None:
    global _lock
    _lock = threading.Lock()
    while _running:
        _running.popitem()[1].disown()


after_fork(_disown_all)


def _lines(pipe: IO[bytes]) -> Generator[bytes, None, None]:
    with pipe:
        yield from split_lines(iter(partial(pipe.read, 1 << 16), b""))
