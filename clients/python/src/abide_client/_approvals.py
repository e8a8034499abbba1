from __future__ import annotations

import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial

from ._background import Caller, in_thread
from ._error import AbideError
from ._transport import Transport, path
from ._types import Approval, ApprovalList, Question, parse


@dataclass(frozen=True)
class Deny:
    """Denies a call or declines a question, with a reason that the model receives."""

    reason: str

    def __bool__(self) -> bool:
        return False


OnApproval = Callable[[Approval], bool | Deny | Awaitable[bool | Deny | None] | None]
OnQuestion = Callable[[Question], str | Deny | Awaitable[str | Deny | None] | None]


def pending(transport: Transport, agent_id: str | None) -> list[Approval]:
    return parse(ApprovalList, transport.get("/v1/approvals", agentId=agent_id)).approvals


def get(transport: Transport, id: str) -> Approval:
    return parse(Approval, transport.get(path("/v1/approvals/{}", id)))


def respond(transport: Transport, id: str, action: str, **fields: str | None) -> Approval:
    return parse(Approval, transport.post(path("/v1/approvals/{}/" + action, id), **fields))


@dataclass
class Approver:
    """Answers one agent's approvals and questions with the user's callbacks."""

    transport: Transport
    caller: Caller
    agent_id: str
    on_approval: OnApproval | None
    on_question: OnQuestion | None
    _asking: dict[str, Future[bool]] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)
    _one_at_a_time: threading.Lock = field(default_factory=threading.Lock)

    def start(self, asked: set[str]) -> list[Future[bool]]:
        """Starts to ask about each pending approval that is not in `asked`, and adds it there.

        Returns a future for each open callback, whose result is whether its approval was answered.
        """
        with self._lock:
            approvals = {each.id: each for each in pending(self.transport, self.agent_id)}
            for id in self._asking.keys() - approvals.keys():
                self._asking.pop(id).set_result(True)
            for id, approval in approvals.items():
                if id not in asked and id not in self._asking:
                    self._asking[id] = Future()
                    in_thread(partial(self._ask, approval, self._asking[id]))
            asked.update(approvals)
            return list(self._asking.values())

    def abandon(self) -> None:
        """Cancels the open callbacks, and leaves their approvals pending."""
        with self._lock:
            while self._asking:
                self._asking.popitem()[1].set_result(False)

    def _ask(self, approval: Approval, outcome: Future[bool]) -> None:
        """Completes `outcome`, unless the approval is settled elsewhere or abandoned first."""
        try:
            reply = self.caller.call(partial(self._call, approval, outcome), outcome)
            if reply is not None and not outcome.done():
                self._settle(approval, reply)
            complete = partial(outcome.set_result, reply is not None)
        except BaseException as error:
            complete = partial(outcome.set_exception, error)
        with self._lock:
            if not outcome.done():
                del self._asking[approval.id]
                complete()

    def _call(self, approval: Approval, outcome: Future[bool]) -> object:
        # A synchronous callback often prompts at a terminal, which shows one prompt at a time.
        with self._one_at_a_time:
            if outcome.done():
                return None
            if approval.cause != "question":
                return self.on_approval(approval) if self.on_approval else None
            question = parse(Question, approval.model_dump(by_alias=True))
            return self.on_question(question) if self.on_question else None

    def _settle(self, approval: Approval, reply: object) -> None:
        try:
            self._respond(approval, reply)
        except AbideError as error:
            # Someone else answered first, or cancelled the run.
            if error.code not in ("conflict", "not_found"):
                raise

    def _respond(self, approval: Approval, reply: object) -> None:
        send = partial(respond, self.transport, approval.id)
        if isinstance(reply, Deny):
            send("deny", reason=reply.reason)
        elif approval.cause == "question":
            if not isinstance(reply, str):
                message = f"on_question must return a string, Deny or None, not {reply!r}"
                raise AbideError("invalid_argument", message)
            send("answer", text=reply)
        elif isinstance(reply, bool):
            send("approve" if reply else "deny")
        else:
            # Truthiness is not enough, because the string "no" would approve the call.
            message = f"on_approval must return True, False, Deny or None, not {reply!r}"
            raise AbideError("invalid_argument", message)
