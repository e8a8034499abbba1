import math
import queue
import threading
import time
from collections.abc import Callable, Generator
from concurrent.futures import Future
from contextlib import closing
from typing import Any

from ._background import in_thread
from ._error import AbideError
from ._http import Http, parse_object
from ._types import Event, RunResult, parse

READ_AHEAD_EVENTS = 256

StartCalls = Callable[[bool, threading.Event], list[Future[bool]]]


class Follower:
    """One reading of a stream, over as many connections as it takes.

    Other threads read and look for calls, so that the caller waits in one place, where a deadline,
    Ctrl-C or any thread's failure can reach it.
    """

    def __init__(
        self, http: Http, path: str, after: int | None, start_calls: StartCalls | None = None
    ) -> None:
        self._http = http
        self._path = path
        self._after = after
        self._start_calls = start_calls
        self._inbox: queue.SimpleQueue[Event | RunResult | BaseException] = queue.SimpleQueue()
        self._room = threading.Semaphore(READ_AHEAD_EVENTS)
        self._stop = threading.Event()
        self._look_wanted = threading.Event()
        self._look_lock = threading.Lock()
        self._has_looked = False

    def follow(self, timeout: float | None) -> Generator[Event | RunResult, None, None]:
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        try:
            in_thread(self._read).add_done_callback(self._report)
            if self._start_calls:
                in_thread(self._look_for_calls).add_done_callback(self._report)
            while (left := deadline - time.monotonic()) > 0:
                try:
                    item = self._inbox.get(timeout=min(left, 3600))
                except queue.Empty:
                    continue
                if isinstance(item, BaseException):
                    raise item
                self._room.release()
                yield item
                if isinstance(item, RunResult):
                    return
            raise AbideError("timeout", f"gave up after {timeout} s; the run goes on")
        finally:
            # The reader leaves at its next message, which the server sends within 10 seconds.
            self._stop.set()
            self._room.release()
            self._look_wanted.set()

    def _read(self) -> None:
        backoff = self._http.backoff()
        while not self._stop.is_set():
            try:
                result = self._read_connection(on_progress=backoff.reset)
            except AbideError as error:
                backoff.after(error)
                continue
            # A run may wait for a person and for this process at once. Its share is done first.
            if result.has_ended or not [call for call in self._look() if call.result()]:
                self._inbox.put(result)
                return

    def _read_connection(self, on_progress: Callable[[], None]) -> RunResult:
        with closing(self._http.messages(self._path, self._after)) as messages:
            for index, message in enumerate(messages):
                if self._stop.is_set():
                    break
                # The first message is a greeting, which a server sends even if it then fails.
                if index == 0:
                    self._look_wanted.set()
                else:
                    on_progress()
                if message is None:
                    continue
                data = parse_object(message.data)
                if message.name == b"result":
                    return parse(RunResult, data)
                event = parse(Event, {**data, "data": data})
                self._after = event.seq
                if event.type == "callHeld" and data.get("cause") == "client":
                    self._look_wanted.set()
                self._room.acquire()
                self._inbox.put(event)
        raise AbideError("unavailable", f"{self._http.url} closed the stream")

    def _look_for_calls(self) -> None:
        while self._look_wanted.wait():
            self._look_wanted.clear()
            if self._stop.is_set():
                return
            self._look()

    def _look(self) -> list[Future[bool]]:
        if not self._start_calls:
            return []
        with self._look_lock:
            # Calls that were taken before this stream began are those of a client that died.
            calls = self._start_calls(not self._has_looked, self._stop)
            self._has_looked = True
        for call in calls:
            call.add_done_callback(self._report)
        return calls

    def _report(self, work: Future[Any]) -> None:
        if (error := work.exception()) is not None:
            self._inbox.put(error)
