"""Runs a handler on deliveries: `concurrency` at once, and those of one key one after another."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from ._connection import Head
from ._errors import DeadLetter, RetryLater, log, reason_of
from ._events import Delivery, key_of
from ._options import milliseconds
from ._read_ahead import ReadAheadWindow
from ._settlements import Settlements
from ._tasks import Background, is_being_cancelled, now

#: Extensions in the time of one lease, so that one may be late without harm.
RENEWALS_PER_LEASE = 3
#: A lease starts at the server, an unknown time before its event arrives.
TRUSTED_SHARE_OF_FIRST_LEASE = 0.5
#: The server refuses a nack with a longer delay, and cuts a longer reason.
DELAY_MAX = 7 * 24 * 3600
REASON_LENGTH_MAX = 512

Handler = Callable[[Delivery], Awaitable[object]]


@dataclass(eq=False, slots=True)
class _KeyQueue:
    """The events of one key, or one event without a key."""

    jobs: deque["_Job"] = field(default_factory=deque)
    last_offset: int = -1
    #: The server may have taken events back. Their leases are checked before the next one runs.
    is_in_doubt: bool = False


@dataclass(eq=False, slots=True)
class _Job:
    delivery: Delivery
    queue: _KeyQueue
    #: The lease is known to last until then. After that, the server must confirm it.
    held_until: float


class Runner:
    def __init__(
        self,
        handler: Handler,
        settlements: Settlements,
        on_window: Callable[[], None],
        *,
        concurrency: int,
        reads_ahead: bool,
        exact_numbers: bool,
    ) -> None:
        self._handler = handler
        self._settlements = settlements
        self._on_window = on_window
        self._exact_numbers = exact_numbers
        self._read_ahead = ReadAheadWindow(concurrency, reads_ahead)
        self._window = self._read_ahead.window
        self._slots = asyncio.Semaphore(concurrency)
        self._queues: dict[object, _KeyQueue] = {}
        self._held: set[_Job] = set()
        self._running = 0
        self._is_idle = asyncio.Event()
        self._work = Background()
        self._lease_ms = 0
        self._renewer: asyncio.Task[None] | None = None
        self._is_stopped = False

    @property
    def window(self) -> int:
        """How many deliveries it wants to have open."""
        return 0 if self._is_stopped else self._window

    def accept(self, head: Head, texts: list[str]) -> None:
        if self._is_stopped:
            self._settlements.release(head["deliveryIds"])
            return
        self._renew_leases_of(head["ackTimeoutMs"])
        held_until = now() + self._lease_ms / 1000 * TRUSTED_SHARE_OF_FIRST_LEASE
        for index, raw in enumerate(texts):
            delivery = self._delivery_at(head, index, raw)
            key = "" if head["ordering"] == "none" else key_of(raw)
            queue = self._queue_of((delivery.topic, key) if key else delivery.id)
            # An event is redelivered only after it and its key's later ones were taken back.
            queue.is_in_doubt |= delivery.offset <= queue.last_offset
            queue.last_offset = delivery.offset
            job = _Job(delivery, queue, held_until)
            queue.jobs.append(job)
            self._held.add(job)
        self._review_window()

    def disconnected(self) -> None:
        """The node may not know yet that the connection is gone, so the queue is given back."""
        self._release_queued()
        for job in self._held:
            job.held_until = 0

    def stop(self) -> None:
        self._is_stopped = True
        self._on_window()
        self._release_queued()

    async def handlers_finished(self) -> None:
        if self._running:
            await self._is_idle.wait()

    async def abandon(self) -> None:
        await self._work.cancel()

    def _delivery_at(self, head: Head, index: int, raw: str) -> Delivery:
        trace = head["traces"][index] if "traces" in head else {}
        return Delivery(
            id=head["deliveryIds"][index],
            topic=head["topic"],
            partition=head["partition"],
            offset=head["offsets"][index],
            attempt=head["attempts"][index],
            raw=raw,
            traceparent=trace.get("traceparent"),
            tracestate=trace.get("tracestate"),
            _exact_numbers=self._exact_numbers,
        )

    def _queue_of(self, name: object) -> _KeyQueue:
        if name not in self._queues:
            self._queues[name] = _KeyQueue()
            self._work.start(self._drain(name, self._queues[name]))
        return self._queues[name]

    async def _drain(self, name: object, queue: _KeyQueue) -> None:
        while self._queues.get(name) is queue:
            async with self._slots:
                answer = await self._take_turn(queue)
            # Without a slot, so that other keys go on meanwhile.
            if answer:
                await answer
            if not queue.jobs:
                del self._queues[name]
            self._review_window()

    def _review_window(self) -> None:
        before = self._window
        self._window = self._read_ahead.window_with(len(self._held), len(self._queues))
        if self._window != before:
            self._on_window()

    async def _take_turn(self, queue: _KeyQueue) -> Awaitable[object] | None:
        """Runs the queue's next event if it may. Returns what the queue must then wait for."""
        if not queue.jobs:
            return None
        if queue.is_in_doubt or queue.jobs[0].held_until <= now():
            queue.is_in_doubt = False
            return self._renew(list(queue.jobs))
        job = queue.jobs.popleft()
        nack = await self._run(job.delivery)
        self._held.discard(job)
        if not nack and not queue.is_in_doubt and job.held_until > now():
            self._settlements.ack(job.delivery.id)
            return None
        # By the time of the answer, all that was taken back has arrived.
        queue.is_in_doubt = True
        return asyncio.shield(self._settlements.send(nack or {"type": "ack"}, [job.delivery.id]))

    async def _run(self, delivery: Delivery) -> Head | None:
        self._running += 1
        self._is_idle.clear()
        self._read_ahead.started(now())
        try:
            await self._handler(delivery)
        except (Exception, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError) and is_being_cancelled():
                raise
            return _nack_for(error, delivery)
        finally:
            self._running -= 1
            if self._running == 0:
                self._is_idle.set()
            self._read_ahead.finished(now())
        return None

    def _renew_leases_of(self, lease_ms: int) -> None:
        if lease_ms == self._lease_ms:
            return
        self._lease_ms = lease_ms
        if self._renewer:
            self._renewer.cancel()
        self._renewer = self._work.start(self._renew_for_ever())

    async def _renew_for_ever(self) -> None:
        while True:
            if self._held:
                await self._renew(list(self._held))
            await asyncio.sleep(self._lease_ms / 1000 / RENEWALS_PER_LEASE)

    async def _renew(self, jobs: list[_Job]) -> None:
        """Extends leases, which is also the way to learn which of them are lost."""
        until = now() + self._lease_ms / 1000
        command = {"type": "extend", "ackTimeoutMs": self._lease_ms}
        stale = set(await self._settlements.send(command, [job.delivery.id for job in jobs]))
        for job in self._held.intersection(jobs):
            if job.delivery.id not in stale:
                job.held_until = until
                continue
            self._held.remove(job)
            job.queue.is_in_doubt = True
            if job in job.queue.jobs:
                job.queue.jobs.remove(job)

    def _release_queued(self) -> None:
        queued = [job for queue in self._queues.values() for job in queue.jobs]
        for queue in self._queues.values():
            queue.jobs.clear()
        self._held.difference_update(queued)
        self._settlements.release([job.delivery.id for job in queued])


def _nack_for(error: BaseException, delivery: Delivery) -> Head:
    nack = {"type": "nack", "reason": reason_of(error)[:REASON_LENGTH_MAX]}
    if isinstance(error, DeadLetter):
        return {**nack, "deadLetter": True}
    if isinstance(error, RetryLater):
        return {**nack, "delayMs": milliseconds(min(max(0, error.delay), DELAY_MAX))}
    place = f"{delivery.topic}, partition {delivery.partition}, offset {delivery.offset}"
    log.error("the handler failed at %s, attempt %d", place, delivery.attempt, exc_info=error)
    return nack
