import threading
import uuid
from concurrent.futures import Future, wait
from functools import partial
from typing import NamedTuple

from ._background import in_thread
from ._error import AbideError
from ._http import Http, path
from ._tools import Tool, Toolbox, ToolContext
from ._types import Call, CallList, RunInfo, Taken, parse


class Served(NamedTuple):
    """A run, and the functions that this process has for it."""

    agent_id: str
    run_id: str
    tools: Toolbox


class Calls:
    """The calls that one client runs. A call outlives the stream that found it."""

    def __init__(self, http: Http) -> None:
        self._http = http
        self._lock = threading.Lock()
        self._in_hand: dict[str, Future[bool]] = {}

    def start(self, run: Served, take_over: bool, stop: threading.Event) -> list[Future[bool]]:
        """Starts the calls that wait for `run`'s tools, unless `stop` is set by then.

        Gives each call that is now in hand, as a future of whether it ran here.
        """
        calls = parse(CallList, self._http.get(path("/v1/agents/{}/calls", run.agent_id))).calls
        if not calls:
            return []
        # The list is the whole agent's. Unless this run is under way, the calls are another run's,
        # whose tools may be other functions with the same names.
        now = parse(RunInfo, self._http.get(path("/v1/runs/{}", run.run_id)))
        if now.status == "queued" or now.has_ended or stop.is_set():
            return []

        with self._lock:
            for call in calls:
                tool = run.tools.get(call.tool)
                if tool and call.id not in self._in_hand and (take_over or not call.taken_by):
                    self._in_hand[call.id] = in_thread(partial(self._serve, call, tool))
            return [self._in_hand[call.id] for call in calls if call.id in self._in_hand]

    def finish(self) -> None:
        """Waits for the calls in hand."""
        with self._lock:
            in_hand = list(self._in_hand.values())
        wait(in_hand)

    def _serve(self, call: Call, tool: Tool[..., object]) -> bool:
        try:
            # The id is new for each attempt at a call, so the server can never take a second
            # attempt for a repeat of the first one's request, and let a write run twice.
            taken = self._http.post(
                path("/v1/calls/{}/take", call.id),
                clientId=str(uuid.uuid4()),
                takeOver=bool(call.taken_by),
            )
            if not parse(Taken, taken).run:
                return False
            context = ToolContext(call.call_id, call.agent_id, call.purpose)
            self._post_result(call, *tool.invoke(call.input, context))
            return True
        except AbideError as error:
            # The call was cancelled or taken over meanwhile.
            if error.code in ("conflict", "not_found"):
                return False
            raise
        finally:
            with self._lock:
                del self._in_hand[call.id]

    def _post_result(self, call: Call, output: str, is_error: bool) -> None:
        route = path("/v1/calls/{}/result", call.id)
        try:
            self._http.post(route, output=output, isError=is_error)
        except AbideError as error:
            if error.code != "too_large":
                raise
            output = f"The tool ran, but its result is too large to send: {error}"
            self._http.post(route, output=output, isError=True)
