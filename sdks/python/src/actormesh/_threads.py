"""The two crossings between blocking code and an event loop."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from ._errors import closed_error

T = TypeVar("T")


class LoopThread:
    """An event loop on a thread of its own, for other threads to call into."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._ending = asyncio.Event()
        #: Nothing may be handed to the loop once it has been told to end.
        self._lock = threading.Lock()
        self._is_open = True
        self._calls: set[Future[Any]] = set()
        self._thread = threading.Thread(target=self._run, name="actormesh", daemon=True)
        self._thread.start()

    def start(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        with self._lock:
            if not self._is_open or not self._thread.is_alive():
                work.close()
                forked = RuntimeError("a Client does not survive a fork; make one in each process")
                raise forked if self._is_open else closed_error()
            future = asyncio.run_coroutine_threadsafe(work, self._loop)
            self._calls.add(future)
        future.add_done_callback(self._calls.discard)
        return future

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        if threading.current_thread() is self._thread:
            work.close()
            raise RuntimeError("a callback on the client's own thread cannot wait for the client")
        future = self.start(work)
        try:
            return future.result()
        finally:
            # After a KeyboardInterrupt, the work ends too.
            future.cancel()

    def call_soon(self, callback: Callable[[], object]) -> None:
        """It takes no lock, so a signal handler may call it. A loop that has ended ignores it."""
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(callback)

    def end(self) -> None:
        with self._lock:
            self._is_open = False
        self.call_soon(self._ending.set)
        self._thread.join()

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._wait_for_end())

    async def _wait_for_end(self) -> None:
        await self._ending.wait()
        calls = [asyncio.wrap_future(call) for call in self._calls.copy()]
        await asyncio.gather(*calls, return_exceptions=True)


async def in_thread(
    pool: ThreadPoolExecutor, call: Callable[[], T], on_cancel: Callable[[], object] = lambda: None
) -> T:
    """A thread cannot be stopped, so a cancellation only tells it, and then waits for it."""

    def guarded() -> T:
        try:
            return call()
        except (StopIteration, SystemExit, KeyboardInterrupt) as error:
            # A future cannot hold the first, and the others would end the loop.
            raise RuntimeError(f"the handler raised {error!r}") from error

    future = asyncio.get_running_loop().run_in_executor(pool, guarded)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        on_cancel()
        await asyncio.gather(future, return_exceptions=True)
        raise
