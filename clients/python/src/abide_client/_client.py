from __future__ import annotations

import builtins
import os
from typing import TYPE_CHECKING, cast

from . import _approvals
from ._agent import Agent, Run
from ._background import Caller
from ._calls import Calls
from ._history import History
from ._session import Session
from ._tools import Tools, toolbox
from ._transport import path
from ._types import Approval, RunInfo, parse

if TYPE_CHECKING:
    from ._http import Http


class Client(History):
    """A client for one `abide serve` server. Several threads can share it.

    `url` defaults to `ABIDE_URL`, or to `http://127.0.0.1:7077` if that is unset. `token` defaults
    to `ABIDE_TOKEN`. An attempt at a request fails if the server is silent for `timeout` seconds.
    While the server is unavailable, requests are retried for `retry_for` seconds.

    The constructor raises `AbideError` if the URL or the token is missing or malformed. Each method
    raises `AbideError` if its request fails.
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
        super().__init__(url=url, token=token, timeout=timeout, retry_for=retry_for)
        self._http = cast("Http", self._transport)
        self._calls = Calls(self._http, Caller())

    def __repr__(self) -> str:
        return f"Client({self._http.url!r})"

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, KeyboardInterrupt):
            super().close()
        else:
            self.close()

    def close(self) -> None:
        """Waits for the tools that are running to post their results, and then disconnects."""
        self._calls.finish()
        super().close()

    def create(
        self, *, name: str | None = None, key: str | None = None, tools: Tools = ()
    ) -> Agent:
        """Creates an agent, or returns the agent that was already created with `key`."""
        return Agent(Session(self._http, toolbox(tools), calls=self._calls).create(name, key))

    def resume(self, agent_id: str, *, tools: Tools = ()) -> Agent:
        """Puts an existing agent's unfinished runs in the workers' queue, and returns the agent."""
        session = Session(self._http, toolbox(tools), agent_id, calls=self._calls)
        session.resume()
        return Agent(session)

    def run(self, run_id: str, *, tools: Tools = ()) -> Run:
        """Returns an existing run.

        Pass `tools` to provide the functions for the client tools that the run was started with.
        """
        by_name = toolbox(tools)
        info = parse(RunInfo, self._http.get(path("/v1/runs/{}", run_id)))
        session = Session(self._http, by_name, info.agent_id, calls=self._calls)
        return Run(session, info.run_id, by_name)

    def approvals(self, *, agent_id: str | None = None) -> builtins.list[Approval]:
        """Returns the pending approvals, oldest first.

        Pass the id of a root agent to list only the approvals in that agent's tree.
        """
        return _approvals.pending(self._http, agent_id)

    def approval(self, id: str) -> Approval:
        """Returns one approval or question, with its answer if it has one."""
        return _approvals.get(self._http, id)

    def approve(self, id: str, *, reason: str | None = None, by: str | None = None) -> Approval:
        """Approves a pending call, so that it can run."""
        return _approvals.respond(self._http, id, "approve", reason=reason, by=by)

    def deny(self, id: str, *, reason: str | None = None, by: str | None = None) -> Approval:
        """Denies a pending call. The model is told the reason."""
        return _approvals.respond(self._http, id, "deny", reason=reason, by=by)

    def answer(self, id: str, text: str, *, by: str | None = None) -> Approval:
        """Answers a question, which is an approval whose `cause` is `question`."""
        return _approvals.respond(self._http, id, "answer", text=text, by=by)
