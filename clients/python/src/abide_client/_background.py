import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")

_loop: asyncio.AbstractEventLoop | None = None
_loop_lock = threading.Lock()


def in_thread(work: Callable[[], T]) -> Future[T]:
    """Runs `work` on a new daemon thread, which does not keep the process alive."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="abide", daemon=True).start()
    return future


def in_loop(work: Awaitable[T], timeout: float) -> T:
    """Awaits `work` on the event loop that all async tools share.

    The tools need a single loop because asyncio locks and connection pools are tied to one loop.
    """
    global _loop
    with _loop_lock:
        if _loop is None:
            _loop = asyncio.new_event_loop()
            in_thread(_loop.run_forever)

    async def run() -> T:
        try:
            return await work
        except (SystemExit, KeyboardInterrupt) as error:
            # These exceptions would stop the loop, and so stop every other async tool.
            raise RuntimeError(repr(error)) from error

    future = asyncio.run_coroutine_threadsafe(run(), _loop)
    try:
        return future.result(timeout)
    finally:
        future.cancel()
