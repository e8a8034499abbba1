import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")

_loop: asyncio.AbstractEventLoop | None = None
_loop_lock = threading.Lock()


def in_thread(work: Callable[[], T]) -> Future[T]:
    """Runs `work` on a thread of its own, which does not keep the process alive."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="abide", daemon=True).start()
    return future


def in_loop(work: Awaitable[T], timeout: float) -> T:
    """Awaits `work` on the one loop that all async tools share, as their locks and pools must."""
    global _loop
    with _loop_lock:
        if _loop is None:
            _loop = asyncio.new_event_loop()
            in_thread(_loop.run_forever)

    async def run() -> T:
        try:
            return await work
        except (SystemExit, KeyboardInterrupt) as error:
            # These would end the loop, and every other tool with it.
            raise RuntimeError(repr(error)) from error

    future = asyncio.run_coroutine_threadsafe(run(), _loop)
    try:
        return future.result(timeout)
    finally:
        future.cancel()
