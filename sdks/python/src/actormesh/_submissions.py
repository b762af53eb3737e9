"""Hands events from other threads to the publisher."""

import threading

from ._outcomes import Settle
from ._publisher import Publisher
from ._threads import LoopThread
from ._times import Due


class Submissions:
    """While the publisher has room, a thread leaves its event here and goes on at once."""

    def __init__(self, publisher: Publisher, loop: LoopThread) -> None:
        self._publisher = publisher
        self._loop = loop
        self._lock = threading.Lock()
        self._events: list[tuple[str, bytes, Settle, Due | None]] = []
        self._bytes = 0

    def add(self, topic: str, text: bytes, settle: Settle, due: Due | None) -> None:
        self._loop.check_is_open()
        with self._lock:
            if self._bytes < self._publisher.room:
                if not self._events:
                    self._loop.start(self._hand_over())
                self._events.append((topic, text, settle, due))
                self._bytes += len(text)
                return
        self._loop.run(self._add_when_admitted(topic, text, settle, due))

    async def _hand_over(self) -> None:
        with self._lock:
            events, self._events = self._events, []
        for topic, text, settle, due in events:
            self._publisher.add(topic, text, settle, due)
        with self._lock:
            self._bytes -= sum(len(text) for _, text, _, _ in events)

    async def _add_when_admitted(
        self, topic: str, text: bytes, settle: Settle, due: Due | None
    ) -> None:
        await self._publisher.admit()
        self._publisher.add(topic, text, settle, due)
