"""The async API, which runs the synchronous one's requests on threads."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine
from contextlib import closing, suppress
from functools import partial
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, cast, overload

from typing_extensions import Unpack

from ._agent import Agent, Run, SendOptions
from ._background import loop_context, off_loop
from ._connect import StrPath
from ._follow import Follower, Item
from ._methods import ClassOrInstance
from ._options import AgentOptions
from ._types import Delta, Event, RunResult, T

P = ParamSpec("P")
R = TypeVar("R")


def _mirror(
    method: Callable[Concatenate[Any, P], R],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, R]]:
    """Returns the async version of a method of `Agent` or `Run`."""

    async def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return await off_loop(partial(method, self._sync, *args, **kwargs))

    call.__name__, call.__doc__ = method.__name__, method.__doc__
    return call


async def _follow(follower: Follower, timeout: float | None) -> AsyncGenerator[Item, None]:
    loop, arrived = asyncio.get_running_loop(), asyncio.Event()

    def wake() -> None:
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(arrived.set)

    with closing(follower):
        follower.start(timeout, wake)
        while True:
            arrived.clear()
            seconds = follower.seconds_left()
            if (item := follower.take(0)) is None:
                timer = loop.call_later(seconds, arrived.set)
                try:
                    await arrived.wait()
                finally:
                    timer.cancel()
                continue
            yield item
            if isinstance(item, RunResult):
                return


class AsyncAgent:
    """An `Agent` for asyncio. Async tools, guards and callbacks run on the caller's loop."""

    def __init__(self, agent: Agent) -> None:
        self.id = agent.id
        self._sync = agent

    @staticmethod
    async def create(
        *, key: str | None = None, name: str | None = None, **options: Unpack[AgentOptions]
    ) -> AsyncAgent:
        """Creates an agent, or returns the agent that was already created with `key`."""
        return await _open(partial(Agent.create, key=key, name=name, **options))

    @staticmethod
    async def _resume_by_id(agent_id: str, **options: Unpack[AgentOptions]) -> AsyncAgent:
        """Returns an existing agent, and continues its unfinished runs with `options`."""
        return await _open(partial(Agent.resume, agent_id, **options))

    resume = ClassOrInstance(_resume_by_id, _mirror(Agent._resume_runs))
    """`AsyncAgent.resume(agent_id, **options)` or `agent.resume()`, as for `Agent`."""

    def __repr__(self) -> str:
        return f"AsyncAgent({self.id!r})"

    async def __aenter__(self) -> AsyncAgent:
        return self

    async def __aexit__(
        self, _type: object, error: BaseException | None, _traceback: object
    ) -> None:
        is_interrupted = isinstance(error, asyncio.CancelledError | KeyboardInterrupt)
        await off_loop(partial(self._sync._session.close, wait_for_calls=not is_interrupted))

    @overload
    async def send(
        self, prompt: str, *, output: None = None, **options: Unpack[SendOptions]
    ) -> AsyncRun[str]: ...
    @overload
    async def send(
        self, prompt: str, *, output: type[T], **options: Unpack[SendOptions]
    ) -> AsyncRun[T]: ...
    @overload
    async def send(
        self, prompt: str, *, output: object, **options: Unpack[SendOptions]
    ) -> AsyncRun[Any]: ...
    async def send(
        self, prompt: str, *, output: object = None, **options: Unpack[SendOptions]
    ) -> AsyncRun[Any]:
        """Stores a prompt as a new run, or returns the run that was already sent with `key`."""
        return AsyncRun(await off_loop(lambda: self._sync.send(prompt, output=output, **options)))

    async def run(self, run_id: str, *, output: type[T] | None = None) -> AsyncRun[T]:
        """Returns one of the agent's runs."""
        return AsyncRun(await off_loop(lambda: self._sync.run(run_id, output=output)))

    async def current_run(self, *, output: type[T] | None = None) -> AsyncRun[T]:
        """Returns the run that is in progress, or else the last run."""
        return AsyncRun(await off_loop(lambda: self._sync.current_run(output=output)))

    async def fork(self, *, at: int | None = None, workspace: StrPath | None = None) -> AsyncAgent:
        """Copies the agent up to the event whose `seq` is `at`, or up to its latest event."""
        return await _open(partial(self._sync.fork, at=at, workspace=workspace))

    def watch(
        self, *, after: int | None = None, timeout: float | None = None, deltas: bool = True
    ) -> AsyncGenerator[Event | Delta, None]:
        """Streams the events and deltas of all the agent's runs and subagents."""
        items = _follow(self._sync._follower(after, deltas), timeout)
        return cast("AsyncGenerator[Event | Delta, None]", items)

    close = _mirror(Agent.close)
    info = _mirror(Agent.info)
    steer = _mirror(Agent.steer)
    cancel = _mirror(Agent.cancel)
    archive = _mirror(Agent.archive)
    unarchive = _mirror(Agent.unarchive)
    diff = _mirror(Agent.diff)
    patch = _mirror(Agent.patch)
    apply = _mirror(Agent.apply)
    approvals = _mirror(Agent.approvals)
    approval = _mirror(Agent.approval)
    approve = _mirror(Agent.approve)
    deny = _mirror(Agent.deny)
    answer = _mirror(Agent.answer)


class AsyncRun(Generic[T]):
    """A `Run` for asyncio. Cancelling a task that waits for the run does not cancel the run."""

    def __init__(self, run: Run[T]) -> None:
        self.id = run.id
        self.agent_id = run.agent_id
        self._sync = run

    def __repr__(self) -> str:
        return f"AsyncRun({self.id!r})"

    def stream(
        self, *, after: int | None = None, timeout: float | None = None, deltas: bool = True
    ) -> AsyncGenerator[Event | Delta | RunResult[T], None]:
        """Streams the events and deltas of the run's tree, followed by the run's result."""
        return _follow(loop_context().run(self._sync._follower, after, deltas), timeout)

    async def wait(self, *, timeout: float | None = None) -> RunResult[T]:
        """Waits until the run has ended or needs a person, and returns its result."""
        if self._sync._ended:
            return self._sync._ended
        follower = loop_context().run(self._sync._follower, only_result=True)
        [result] = [each async for each in _follow(follower, timeout)]
        return cast("RunResult[T]", result)

    info = _mirror(Run.info)
    cancel = _mirror(Run.cancel)
    raise_limits = _mirror(Run.raise_limits)


async def _open(work: Callable[[], Agent]) -> AsyncAgent:
    return AsyncAgent(await off_loop(work, on_abandoned=Agent.close))
