"""Publishes in order, in batches, and again until confirmed."""

import asyncio
import re
from collections import deque
from datetime import UTC, datetime, timedelta
from itertools import islice

from ._connection import Head, Reconnector
from ._errors import MeshError, closed_error
from ._events import DelayedReceipt, Receipt
from ._outcomes import AnyReceipt, Settle
from ._tasks import Background, now
from ._times import Due
from ._transport import Backoff, Transport

BATCH_BYTES_MAX = 256 * 1024
#: The index is that in a batch which the caller knows nothing of.
INDEX_NOTE = re.compile(r" \(event at index \d+\)$")
EPOCH = datetime.fromtimestamp(0, UTC)

#: An event's JSON, its deadline, who is told of its outcome, and its delay.
_QueuedEvent = tuple[bytes, float, Settle, Due | None]
#: A topic, and whether the events are delayed.
_QueueName = tuple[str, bool]


class Publisher:
    """Each queue has one batch in flight, which keeps its order whatever fails.

    What is published meanwhile forms the next batch, so no event waits for a timer. A topic's
    delayed events have a queue of their own.
    """

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._reconnector = Reconnector(transport)
        self._queues: dict[_QueueName, deque[_QueuedEvent]] = {}
        self._senders = Background()
        self._queued_bytes = 0
        self._batch_bytes_max = BATCH_BYTES_MAX
        #: It is fair, so those who wait for room keep their order.
        self._admission = asyncio.Lock()
        self._waiting = 0
        self._has_room = asyncio.Event()
        self._is_closed = False

    @property
    def room(self) -> int:
        """While this is positive an event may be added at once, and otherwise after `admit`."""
        if self._waiting or self._is_closed:
            return 0
        return self._transport.max_queued_bytes - self._queued_bytes

    async def admit(self) -> None:
        self._waiting += 1
        try:
            async with self._admission:
                if self._is_closed:
                    raise closed_error()
                while self._queued_bytes >= self._transport.max_queued_bytes:
                    self._has_room.clear()
                    await self._has_room.wait()
        finally:
            self._waiting -= 1

    def add(self, topic: str, text: bytes, settle: Settle, due: Due | None) -> None:
        if self._is_closed:
            # Another thread has found room just before.
            settle(closed_error())
            return
        name = topic, due is not None
        queue = self._queues.get(name)
        if queue is None:
            queue = self._queues[name] = deque()
            self._senders.start(self._send_all(name, queue))
        queue.append((text, now() + self._transport.retry_for, settle, due))
        self._queued_bytes += len(text)

    async def close(self) -> None:
        async with self._admission:
            self._is_closed = True
        await self._senders.wait()
        await self._reconnector.leave(self._transport.silence_max)

    async def _send_all(self, name: _QueueName, queue: deque[_QueuedEvent]) -> None:
        topic, _ = name
        try:
            while queue:
                await self._send_batch(topic, queue)
        finally:
            del self._queues[name]
            for _, _, settle, _ in queue:
                settle(None)

    async def _send_batch(self, topic: str, queue: deque[_QueuedEvent]) -> None:
        _, deadline, _, due = queue[0]
        texts = self._next_batch(queue)
        # Nothing of its queue is behind it, so it need not fail along with an earlier publish.
        command: dict[str, object] = {"type": "publish", "topic": topic, "resume": True}
        if due is not None:
            command["delays"] = [own for _, _, _, own in islice(queue, len(texts))]
        try:
            stored = await self._store(command, texts, deadline)
        except MeshError as error:
            self._refuse(queue, texts, error)
        else:
            for receipt in _receipts_of(stored):
                self._settle(queue.popleft(), receipt)
        self._has_room.set()

    def _next_batch(self, queue: deque[_QueuedEvent]) -> list[bytes]:
        texts: list[bytes] = []
        size = 0
        for text, _, _, _ in queue:
            size += len(text)
            if texts and size > self._batch_bytes_max:
                break
            texts.append(text)
        return texts

    async def _store(self, command: Head, texts: list[bytes], deadline: float) -> Head:
        backoff = Backoff()
        last = MeshError("UNAVAILABLE", "no answer")
        try:
            async with asyncio.timeout(deadline - now()):
                while True:
                    try:
                        connection = await self._reconnector.connection()
                        return await connection.ask(command, texts)
                    except MeshError as error:
                        if not error.is_transient:
                            raise
                        last = error
                    await backoff.after(last)
        except TimeoutError:
            late = f"not confirmed within {self._transport.retry_for:g} s, though it may be stored"
            raise MeshError(last.code, f"{late}: {last.message}") from last

    def _refuse(self, queue: deque[_QueuedEvent], texts: list[bytes], error: MeshError) -> None:
        if error.code == "BODY_TOO_LARGE" and len(texts) > 1:
            self._batch_bytes_max = sum(map(len, texts)) // 2
            return
        code = "EVENT_TOO_LARGE" if error.code == "BODY_TOO_LARGE" else error.code
        message = INDEX_NOTE.sub("", error.message)
        if error.index is not None and not error.is_transient:
            failed = [queue[error.index]]
            del queue[error.index]
        else:
            # When time has run out, those behind fail too, so that none overtakes the batch.
            failed = [queue.popleft() for _ in range(len(queue if error.is_transient else texts))]
        for queued in failed:
            self._settle(queued, MeshError(code, message))

    def _settle(self, queued: _QueuedEvent, outcome: AnyReceipt | MeshError) -> None:
        text, _, settle, _ = queued
        self._queued_bytes -= len(text)
        settle(outcome)


def _receipts_of(stored: Head) -> list[AnyReceipt]:
    duplicates = set(stored["duplicates"])
    if "deliverAtMs" in stored:
        return [
            DelayedReceipt(EPOCH + timedelta(milliseconds=at_ms), index in duplicates)
            for index, at_ms in enumerate(stored["deliverAtMs"])
        ]
    places = enumerate(zip(stored["partitions"], stored["offsets"], strict=True))
    return [
        Receipt(partition, offset, index in duplicates) for index, (partition, offset) in places
    ]
