from __future__ import annotations

import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Generic, TypedDict, cast, overload

from typing_extensions import Unpack

from . import _approvals
from ._calls import RunWithTools
from ._connect import StrPath
from ._error import AbideError
from ._files import Attachment, attach
from ._follow import Follower
from ._methods import ClassOrInstance
from ._options import AgentOptions
from ._session import Session, key_or_random
from ._tools import Toolbox, Tools, toolbox
from ._transport import path
from ._types import (
    AgentInfo,
    Applied,
    Approval,
    Delta,
    Diff,
    Event,
    Output,
    RunInfo,
    RunResult,
    Steered,
    T,
    parse,
)


class SendOptions(TypedDict, total=False):
    key: str | None
    retry: bool
    tools: Tools | None
    attachments: Sequence[Attachment | os.PathLike[str]]
    by: str | None


class Agent:
    """An agent, which is one conversation. Several threads can share it.

    Get an agent from `Agent.create` or `Agent.resume`, or from a `Client`. Each method raises a
    subclass of `AbideError` if it fails.
    """

    def __init__(self, session: Session) -> None:
        self.id = session.id
        self._session = session

    @staticmethod
    def create(
        *, key: str | None = None, name: str | None = None, **options: Unpack[AgentOptions]
    ) -> Agent:
        """Creates an agent, or returns the agent that was already created with `key`.

        The agent runs in a child process, or on the server at `url`. The options are not stored
        with the agent, so pass them each time.
        """
        with _opening(options) as session:
            return Agent(session.create(name, key))

    @staticmethod
    def _resume_by_id(agent_id: str, **options: Unpack[AgentOptions]) -> Agent:
        """Returns an existing agent, and continues its unfinished runs with `options`."""
        with _opening(options) as session:
            session.id = agent_id
            if session.info().run_id:
                session.resume()
            return Agent(session)

    def _resume_runs(self) -> AgentInfo:
        """Continues the agent's unfinished runs, such as a run that an outage suspended."""
        self._session.caller.capture()
        return parse(AgentInfo, self._session.resume())

    resume = ClassOrInstance(_resume_by_id, _resume_runs)
    """`Agent.resume(agent_id, **options)` finds an agent and continues its unfinished runs.

    `agent.resume()` continues the runs of an agent that you already have.
    """

    def __repr__(self) -> str:
        return f"Agent({self.id!r})"

    def __enter__(self) -> Agent:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        self._session.close(wait_for_calls=not isinstance(error, KeyboardInterrupt))

    def close(self) -> None:
        """Disconnects. A run that this interrupts can be resumed.

        Agents with the same store, directories and environment share a child process. It ends when
        the last of them is closed, or when the program exits.
        """
        self._session.close()

    def info(self) -> AgentInfo:
        """Returns the agent's current state."""
        return self._session.info()

    @overload
    def send(
        self, prompt: str, *, output: None = None, **options: Unpack[SendOptions]
    ) -> Run[str]: ...
    @overload
    def send(self, prompt: str, *, output: type[T], **options: Unpack[SendOptions]) -> Run[T]: ...
    @overload
    def send(self, prompt: str, *, output: object, **options: Unpack[SendOptions]) -> Run[Any]: ...
    def send(
        self,
        prompt: str,
        *,
        output: object = None,
        key: str | None = None,
        retry: bool = False,
        tools: Tools | None = None,
        attachments: Sequence[Attachment | os.PathLike[str]] = (),
        by: str | None = None,
    ) -> Run[Any]:
        """Stores a prompt as a new run, or returns the run that was already sent with `key`.

        `output` is the type of the answer, such as a pydantic model, or a JSON Schema. With
        `retry`, a key whose run failed starts a new attempt. `tools` replaces the agent's tools.
        `by` is who sends the prompt, which listings and usage reports show.
        """
        by_name = self._session.tools if tools is None else toolbox(tools)
        shape = None if output is None else Output(output)
        self._session.caller.capture()
        reply = self._session.start(
            "/runs",
            by_name,
            prompt=prompt,
            attachments=[attach(each) for each in attachments] or None,
            key=key_or_random(key),
            retry=retry,
            outputSchema=shape and shape.schema,
            by=by,
        )
        return Run(self._session, parse(RunInfo, reply).run_id, by_name, shape)

    def steer(
        self,
        text: str,
        *,
        now: bool = False,
        key: str | None = None,
        to: str | None = None,
        by: str | None = None,
    ) -> Steered:
        """Sends a message to the run in progress, which sees it before its next model request.

        If the run has ended, the message is queued as a follow-up. `now` also abandons the request
        in flight and the calls that have not started. `to` is the id of a subagent to steer
        instead. `by` is who sends the message.
        """
        # A follow-up takes its settings from the previous run, so a first run would have none.
        self._current_run_id()
        route = path("/v1/agents/{}/steer", to or self.id)
        key = key_or_random(key)
        reply = self._session.transport.post(route, text=text, now=now, key=key, by=by)
        steered = parse(Steered, reply)
        self._session.caller.capture()
        self._session.resume_if_local(only_once=not steered.is_follow_up)
        return steered

    def run(self, run_id: str, *, output: type[T] | None = None) -> Run[T]:
        """Returns one of the agent's runs. `output` is the type that the run was sent with."""
        shape: Output[T] | None = None if output is None else Output(output)
        run = Run(self._session, run_id, self._session.tools, shape)
        if run.info().agent_id != self.id:
            raise AbideError("not_found", f"run {run_id} does not belong to agent {self.id}")
        return run

    def current_run(self, *, output: type[T] | None = None) -> Run[T]:
        """Returns the run that is in progress, or else the last run.

        The run uses the agent's tools. Raises `NotFoundError` if the agent has no runs.
        """
        return self.run(self._current_run_id(), output=output)

    def watch(
        self, *, after: int | None = None, timeout: float | None = None, deltas: bool | None = None
    ) -> Generator[Event | Delta, None, None]:
        """Streams the events and deltas of all the agent's runs and subagents.

        The stream does not end when a run ends, and does not start any tools or callbacks.
        """
        items = self._follower(after, deltas).follow(timeout)
        return cast("Generator[Event | Delta, None, None]", items)

    def cancel(self) -> AgentInfo:
        """Cancels the agent's unfinished runs. A cancelled run cannot be resumed."""
        return parse(AgentInfo, self._session.transport.post(self._session.route("/cancel")))

    def archive(self) -> AgentInfo:
        """Archives an agent that has no work left. It keeps its history, and refuses prompts."""
        return parse(AgentInfo, self._session.transport.post(self._session.route("/archive")))

    def unarchive(self) -> AgentInfo:
        """Brings back an archived agent."""
        return parse(AgentInfo, self._session.transport.post(self._session.route("/unarchive")))

    def fork(self, *, at: int | None = None, workspace: StrPath | None = None) -> Agent:
        """Copies the agent up to the event whose `seq` is `at`, or up to its latest event.

        The fork has this agent's options. Its files are restored into `workspace`, which should be
        a clean checkout. The default is this agent's workspace.
        """
        if workspace is not None and self._session.calls:
            raise AbideError("invalid_argument", "an agent on a server has no `workspace`")
        reply = self._session.transport.post(self._session.route("/fork"), at=at)
        return Agent(self._session.copy_for(parse(AgentInfo, reply).agent_id, workspace))

    def diff(self) -> Diff:
        """Returns the changes that the agent and its subagents made to the workspace."""
        return parse(Diff, self._session.transport.get(self._session.route("/diff")))

    def patch(self) -> bytes:
        """Returns the exact bytes of the agent's changes, for `git apply`."""
        return self._session.transport.download(self._session.route("/patch"))

    def apply(self, *, branch: str | None = None) -> Applied:
        """Commits the agent's changes to a git branch. A server refuses this."""
        route = self._session.route("/apply")
        return parse(Applied, self._session.transport.post(route, branch=branch))

    def approvals(self) -> list[Approval]:
        """Returns the pending approvals and questions of the agent's tree, oldest first."""
        return _approvals.pending(self._session.transport, self.id)

    def approval(self, id: str) -> Approval:
        """Returns one approval or question, with its answer if it has one."""
        return _approvals.get(self._session.transport, id)

    def approve(self, id: str, *, reason: str | None = None, by: str | None = None) -> Approval:
        """Approves a pending call, so that it can run."""
        return _approvals.respond(self._session.transport, id, "approve", reason=reason, by=by)

    def deny(self, id: str, *, reason: str | None = None, by: str | None = None) -> Approval:
        """Denies a pending call, or declines a question. The model receives the reason."""
        return _approvals.respond(self._session.transport, id, "deny", reason=reason, by=by)

    def answer(self, id: str, text: str, *, by: str | None = None) -> Approval:
        """Answers a question, which is an approval whose `cause` is `question`."""
        return _approvals.respond(self._session.transport, id, "answer", text=text, by=by)

    def _current_run_id(self) -> str:
        if run_id := self.info().run_id:
            return run_id
        message = f"agent {self.id} has no run, because no prompt was sent to it"
        raise AbideError("not_found", message)

    def _follower(self, after: int | None, deltas: bool | None) -> Follower:
        session = self._session
        route = session.route("/stream")
        return Follower(session.transport, route, after, session.wants_deltas(deltas))


class Run(Generic[T]):
    """A run, which is one prompt and all of the work that leads to its answer."""

    def __init__(
        self, session: Session, id: str, tools: Toolbox, output: Output[T] | None = None
    ) -> None:
        self.id = id
        self.agent_id = session.id
        self._session = session
        self._tools = tools
        self._output = output
        self._ended: RunResult[T] | None = None

    def __repr__(self) -> str:
        return f"Run({self.id!r})"

    def info(self) -> RunInfo:
        """Returns the run's current state."""
        return parse(RunInfo, self._session.transport.get(path("/v1/runs/{}", self.id)))

    def stream(
        self, *, after: int | None = None, timeout: float | None = None, deltas: bool | None = None
    ) -> Generator[Event | Delta | RunResult[T], None, None]:
        """Streams the events and deltas of the run's tree, followed by the run's result.

        Each event is delivered once and in order. `deltas` is on by default, except for a run that
        belongs to a `Client`. To resume a stream, set `after` to the `seq` of the last event that
        you received. After `timeout` seconds, the stream raises `WaitTimeoutError`, and the run
        continues.
        """
        return self._follower(after, deltas).follow(timeout)

    def wait(self, *, timeout: float | None = None) -> RunResult[T]:
        """Waits until the run has ended or needs a person, and returns its result.

        A failed run is a result too, but reading its `output` raises `RunNotFinishedError`.
        """
        if self._ended:
            return self._ended
        [result] = self._follower(only_result=True).follow(timeout)
        return cast("RunResult[T]", result)

    def cancel(self) -> RunInfo:
        """Cancels the run. A cancelled run cannot be resumed."""
        return parse(RunInfo, self._session.transport.post(path("/v1/runs/{}/cancel", self.id)))

    def raise_limits(
        self,
        *,
        max_steps: int | None = None,
        max_tokens: int | None = None,
        max_cost_usd: float | None = None,
        by: str | None = None,
    ) -> RunInfo:
        """Raises the limits of a server's run that has stopped at one, and continues the run.

        A limit cannot exceed the server's own. Without a server, call `Agent.resume` with new
        `limits` and `lift` instead.
        """
        limits = {"maxSteps": max_steps, "maxTokens": max_tokens, "maxCostUsd": max_cost_usd}
        route = path("/v1/runs/{}/limits", self.id)
        return parse(RunInfo, self._session.transport.post(route, by=by, **limits))

    def _follower(
        self, after: int | None = None, deltas: bool | None = False, only_result: bool = False
    ) -> Follower:
        session = self._session
        session.caller.capture()
        return Follower(
            session.transport,
            path("/v1/runs/{}/stream", self.id),
            after,
            deltas=session.wants_deltas(deltas),
            only_result=only_result,
            prepare=partial(session.resume_if_local, only_once=True),
            start_work=session.work(RunWithTools(self.agent_id, self.id, self._tools)),
            on_result=self._on_result,
        )

    def _on_result(self, result: RunResult[T]) -> None:
        result._output = self._output
        if result.has_ended:
            self._ended = result


@contextmanager
def _opening(options: AgentOptions) -> Iterator[Session]:
    """Opens a session, and closes it if the block fails."""
    session = Session.open(options)
    try:
        session.caller.capture()
        yield session
    except BaseException:
        session.close(wait_for_calls=False)
        raise
