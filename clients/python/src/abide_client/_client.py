from __future__ import annotations

import builtins
import os
import uuid
from collections.abc import Generator, Iterator, Sequence
from functools import partial
from typing import cast

from ._calls import Calls, Served
from ._error import AbideError
from ._follow import Follower
from ._http import Http, path
from ._tools import Toolbox, Tools, toolbox
from ._types import (
    AgentInfo,
    AgentPage,
    Approval,
    ApprovalList,
    Event,
    RunInfo,
    RunResult,
    Status,
    parse,
)


class Client:
    """The agents of one `abide serve`. Threads may share it.

    `url` is `ABIDE_URL` by default, or else `http://127.0.0.1:7077`, and `token` is `ABIDE_TOKEN`.
    An attempt at a request may be silent for `timeout` seconds, and a server that is away is tried
    for `retry_for` seconds.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        timeout: float = 30,
        retry_for: float = 30,
    ) -> None:
        if url is None:
            url = os.environ.get("ABIDE_URL") or "http://127.0.0.1:7077"
        if token is None:
            token = os.environ.get("ABIDE_TOKEN", "")
        self._http = Http(url, token, timeout, retry_for)
        self._calls = Calls(self._http)

    def __repr__(self) -> str:
        return f"Client({self._http.url!r})"

    def __enter__(self) -> Client:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, KeyboardInterrupt):
            self._http.close()
        else:
            self.close()

    def close(self) -> None:
        """Waits for the tools that are running to post their results, and then disconnects."""
        self._calls.finish()
        self._http.close()

    def create(
        self, *, name: str | None = None, key: str | None = None, tools: Tools = ()
    ) -> Agent:
        """Creates an agent, or finds the one that `key` created before."""
        box = toolbox(tools)
        info = parse(AgentInfo, self._http.post("/v1/agents", name=name, key=_or_new(key)))
        return Agent(self._http, self._calls, info.agent_id, box)

    def resume(self, agent_id: str, *, tools: Tools = ()) -> Agent:
        """Finds an agent, and puts its unfinished runs in the workers' queue."""
        box = toolbox(tools)
        self._http.post(path("/v1/agents/{}/resume", agent_id))
        return Agent(self._http, self._calls, agent_id, box)

    def list(
        self,
        *,
        status: Status | Sequence[Status] = (),
        search: str | None = None,
        page_size: int | None = None,
    ) -> Iterator[AgentInfo]:
        """Root agents, latest first, a page at a time. `search` is sought in names and ids."""
        statuses = status if isinstance(status, str) else ",".join(status)
        get = partial(self._http.get, "/v1/agents", status=statuses, q=search, limit=page_size)
        cursor = None
        while True:
            page = parse(AgentPage, get(cursor=cursor))
            yield from page.agents
            if not (cursor := page.next_cursor):
                return

    def run(self, run_id: str, *, tools: Tools = ()) -> Run:
        """Finds a run, and gives it the functions for the tools that it was sent with."""
        box = toolbox(tools)
        info = parse(RunInfo, self._http.get(path("/v1/runs/{}", run_id)))
        return Run(self._http, self._calls, Served(info.agent_id, info.run_id, box))

    def approvals(self, *, agent_id: str | None = None) -> builtins.list[Approval]:
        """The approvals with no answer, oldest first: all, or those of one root agent's tree."""
        return parse(ApprovalList, self._http.get("/v1/approvals", agentId=agent_id)).approvals

    def approve(self, id: str, *, reason: str | None = None, by: str | None = None) -> Approval:
        """Lets a held call run."""
        route = path("/v1/approvals/{}/approve", id)
        return parse(Approval, self._http.post(route, reason=reason, by=by))

    def deny(self, id: str, *, reason: str | None = None, by: str | None = None) -> Approval:
        """Refuses a held call. The model is told the reason."""
        route = path("/v1/approvals/{}/deny", id)
        return parse(Approval, self._http.post(route, reason=reason, by=by))


class Agent:
    """One conversation. `Client.create` and `Client.resume` give one."""

    def __init__(self, http: Http, calls: Calls, id: str, tools: Toolbox) -> None:
        self.id = id
        self._http = http
        self._calls = calls
        self._tools = tools

    def __repr__(self) -> str:
        return f"Agent({self.id!r})"

    def info(self) -> AgentInfo:
        return parse(AgentInfo, self._http.get(path("/v1/agents/{}", self.id)))

    def send(
        self,
        prompt: str,
        *,
        key: str | None = None,
        retry: bool = False,
        tools: Tools | None = None,
    ) -> Run:
        """Queues a prompt, or finds the run that `key` queued before.

        `tools` replace the agent's for this run. With `retry`, a key whose run failed runs again.
        """
        box = self._tools if tools is None else toolbox(tools)
        reply = self._http.post(
            path("/v1/agents/{}/runs", self.id),
            prompt=prompt,
            key=_or_new(key),
            retry=retry,
            tools=[tool.declaration for tool in box.values()],
        )
        return Run(self._http, self._calls, Served(self.id, parse(RunInfo, reply).run_id, box))

    def current_run(self) -> Run:
        """The run that is under way, or else the last, with the agent's tools."""
        run_id = self.info().run_id
        if run_id is None:
            raise AbideError("not_found", f"agent {self.id} has had no prompt")
        return Run(self._http, self._calls, Served(self.id, run_id, self._tools))

    def watch(
        self, *, after: int | None = None, timeout: float | None = None
    ) -> Generator[Event, None, None]:
        """The events of all its runs and subagents, without end. It runs no tools."""
        events = Follower(self._http, path("/v1/agents/{}/stream", self.id), after).follow(timeout)
        return cast("Generator[Event, None, None]", events)

    def cancel(self) -> AgentInfo:
        """Ends its unfinished runs for good."""
        return parse(AgentInfo, self._http.post(path("/v1/agents/{}/cancel", self.id)))


class Run:
    """One prompt, and all the work up to its answer."""

    def __init__(self, http: Http, calls: Calls, served: Served) -> None:
        self.id = served.run_id
        self.agent_id = served.agent_id
        self._http = http
        self._start_calls = partial(calls.start, served) if served.tools else None

    def __repr__(self) -> str:
        return f"Run({self.id!r})"

    def info(self) -> RunInfo:
        return parse(RunInfo, self._http.get(path("/v1/runs/{}", self.id)))

    def stream(
        self, *, after: int | None = None, timeout: float | None = None
    ) -> Generator[Event | RunResult, None, None]:
        """Its tree's events, each once and in order, and then its result. Meanwhile its tools run.

        `after` is the `seq` of the last event that you have. After `timeout` seconds it gives up
        with the code `timeout`, and the run goes on.
        """
        route = path("/v1/runs/{}/stream", self.id)
        return Follower(self._http, route, after, self._start_calls).follow(timeout)

    def wait(self, *, timeout: float | None = None) -> RunResult:
        """Runs its tools until it has ended or waits for a person. Check the `status`."""
        [result] = (each for each in self.stream(timeout=timeout) if isinstance(each, RunResult))
        return result

    def cancel(self) -> RunInfo:
        """Ends it for good."""
        return parse(RunInfo, self._http.post(path("/v1/runs/{}/cancel", self.id)))


def _or_new(key: str | None) -> str:
    """With a key, a request whose reply was lost can be sent again and not act twice."""
    return str(uuid.uuid4()) if key is None else key
