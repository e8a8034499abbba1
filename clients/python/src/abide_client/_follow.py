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
    """Reads one event stream, and reconnects whenever the connection is lost.

    Background threads read the stream and check for calls. The caller therefore blocks in only one
    place, where a deadline, Ctrl-C or a failure on any thread can interrupt it.
    """

    def __init__(
        self, http: Http, path: str, after: int | None, start_calls: StartCalls | None = None
    ) -> None:
        self._http = http
        self._path = path
        self._after = after
        self._start_calls = start_calls
        self._inbox: queue.SimpleQueue[Event | RunResult | BaseException] = queue.SimpleQueue()
        self._free_slots = threading.Semaphore(READ_AHEAD_EVENTS)
        self._stop = threading.Event()
        self._check_wanted = threading.Event()
        self._check_lock = threading.Lock()
        self._has_checked = False

    def follow(self, timeout: float | None) -> Generator[Event | RunResult, None, None]:
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        try:
            in_thread(self._read).add_done_callback(self._report)
            if self._start_calls:
                in_thread(self._check_on_request).add_done_callback(self._report)
            while (left := deadline - time.monotonic()) > 0:
                try:
                    item = self._inbox.get(timeout=min(left, 3600))
                except queue.Empty:
                    continue
                if isinstance(item, BaseException):
                    raise item
                self._free_slots.release()
                yield item
                if isinstance(item, RunResult):
                    return
            raise AbideError("timeout", f"gave up waiting after {timeout} s; the run continues")
        finally:
            # The reader thread exits at its next message, which arrives within 10 seconds.
            self._stop.set()
            self._free_slots.release()
            self._check_wanted.set()

    def _read(self) -> None:
        backoff = self._http.backoff()
        while not self._stop.is_set():
            try:
                result = self._read_connection(on_progress=backoff.reset)
            except AbideError as error:
                backoff.after(error)
                continue
            # A run can be waiting for both a person and this client. Finish this client's calls
            # before reporting the result.
            if result.has_ended or not [call for call in self._check_for_calls() if call.result()]:
                self._inbox.put(result)
                return

    def _read_connection(self, on_progress: Callable[[], None]) -> RunResult:
        with closing(self._http.messages(self._path, self._after)) as messages:
            for index, message in enumerate(messages):
                if self._stop.is_set():
                    break
                # The server sends the first message even if it fails straight afterwards, so that
                # message does not count as progress.
                if index == 0:
                    self._check_wanted.set()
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
                    self._check_wanted.set()
                self._free_slots.acquire()
                self._inbox.put(event)
        raise AbideError("unavailable", f"{self._http.url} closed the stream")

    def _check_on_request(self) -> None:
        while self._check_wanted.wait():
            self._check_wanted.clear()
            if self._stop.is_set():
                return
            self._check_for_calls()

    def _check_for_calls(self) -> list[Future[bool]]:
        if not self._start_calls:
            return []
        with self._check_lock:
            # Assume that calls claimed before this stream started belong to a client that died.
            calls = self._start_calls(not self._has_checked, self._stop)
            self._has_checked = True
        for call in calls:
            call.add_done_callback(self._report)
        return calls

    def _report(self, work: Future[Any]) -> None:
        if (error := work.exception()) is not None:
            self._inbox.put(error)
