"""Runs a handler on deliveries: `concurrency` at once, and those of one key one after another."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial

from ._connection import Head
from ._errors import DeadLetter, Defer, RetryLater, log, reason_of
from ._events import Delivery, key_of, restore
from ._options import milliseconds
from ._read_ahead import ReadAheadWindow
from ._settlements import Settlements, nack_with
from ._tasks import Background, is_being_cancelled, now

#: Extensions in the time of one lease, so that one may be late without harm.
RENEWALS_PER_LEASE = 3
#: A lease starts at the server, an unknown time before its event arrives.
TRUSTED_SHARE_OF_FIRST_LEASE = 0.5

Handler = Callable[[Delivery], Awaitable[object]]


@dataclass(eq=False, slots=True)
class _KeyQueue:
    """The events of one key, or one event without a key."""

    name: object
    jobs: deque["_Job"]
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
    """A key's queue is ready, or with a worker, or waiting for an answer of the server.

    A worker is a task that takes ready queues until there is none, since a task for each key would
    cost more than a quick handler does.
    """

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
        self._is_review_due = False
        self._free_workers = concurrency
        #: Workers start from it, so that what a handler sets does not outlive its worker.
        self._context = copy_context()
        self._ready: deque[_KeyQueue] = deque()
        self._queues: dict[object, _KeyQueue] = {}
        self._held: set[_Job] = set()
        self._workers = Background()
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
        self._read_ahead.follow(
            is_limited=bool(head.get("limited")), is_fair=bool(head.get("fair"))
        )
        held_until = now() + self._lease_ms / 1000 * TRUSTED_SHARE_OF_FIRST_LEASE
        is_ordered = head["ordering"] != "none"
        for delivery in self._deliveries_of(head, texts):
            key = is_ordered and key_of(delivery.raw)
            name = (delivery.topic, key) if key else delivery.id
            queue = self._queues.get(name)
            if queue is None:
                queue = self._queues[name] = _KeyQueue(name, deque())
                self._ready.append(queue)
            elif delivery.offset <= queue.last_offset:
                # An event is redelivered only after it and its key's later ones were taken back.
                queue.is_in_doubt = True
            queue.last_offset = delivery.offset
            job = _Job(delivery, queue, held_until)
            queue.jobs.append(job)
            self._held.add(job)
        self._start_workers()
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
        await self._workers.wait()

    async def abandon(self) -> None:
        await self._workers.cancel()
        await self._work.cancel()

    def _deliveries_of(self, head: Head, texts: list[str]) -> Iterator[Delivery]:
        topic, partition, traces = head["topic"], head["partition"], head.get("traces")
        columns = zip(head["deliveryIds"], head["offsets"], head["attempts"], texts, strict=True)
        for index, (delivery_id, offset, attempt, raw) in enumerate(columns):
            values = {
                "id": delivery_id,
                "topic": topic,
                "partition": partition,
                "offset": offset,
                "attempt": attempt,
                "raw": raw,
                "_exact_numbers": self._exact_numbers,
                "_follow_ups": [],
            }
            if traces:
                values["traceparent"] = traces[index].get("traceparent")
                values["tracestate"] = traces[index].get("tracestate")
            yield restore(Delivery, values)

    def _start_workers(self) -> None:
        for _ in range(min(self._free_workers, len(self._ready))):
            self._free_workers -= 1
            self._context.run(self._workers.start, self._work_while_ready())

    async def _work_while_ready(self) -> None:
        try:
            while self._ready:
                queue = self._ready.popleft()
                if answer := await self._take_turn(queue):
                    # Without a worker, so that other keys go on meanwhile.
                    answer.add_done_callback(partial(self._answered, queue))
                else:
                    self._end_turn(queue)
                # What a handler has put into a context variable must not reach other keys.
                if copy_context() != self._context:
                    break
        finally:
            self._free_workers += 1
        self._start_workers()

    def _answered(self, queue: _KeyQueue, answer: object) -> None:
        self._end_turn(queue)
        self._start_workers()

    def _end_turn(self, queue: _KeyQueue) -> None:
        if queue.jobs:
            self._ready.append(queue)
        else:
            del self._queues[queue.name]
        if not self._is_review_due:
            self._is_review_due = True
            asyncio.get_running_loop().call_soon(self._review_window)

    def _review_window(self) -> None:
        self._is_review_due = False
        before = self._window
        self._window = self._read_ahead.window_with(len(self._held), len(self._queues))
        if self._window != before:
            self._on_window()

    async def _take_turn(self, queue: _KeyQueue) -> asyncio.Task[object] | None:
        """Runs the queue's next event if it may. Returns what the queue must then wait for."""
        if not queue.jobs:
            return None
        start = now()
        if queue.is_in_doubt or queue.jobs[0].held_until <= start:
            queue.is_in_doubt = False
            return self._work.start(self._renew(list(queue.jobs)))
        job = queue.jobs.popleft()
        nack = None
        self._read_ahead.started(start)
        try:
            await self._handler(job.delivery)
        except (Exception, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError) and is_being_cancelled():
                raise
            nack = _nack_for(error, job.delivery)
        finally:
            end = now()
            self._read_ahead.finished(end)
            follow_ups = job.delivery._take_follow_ups()
        if follow_ups and not nack:
            acking = self._settlements.ack_and_publish(job.delivery.id, follow_ups)
            return self._work.start(self._hold_until_answered(job, acking))
        self._held.discard(job)
        if not nack and not queue.is_in_doubt and job.held_until > end:
            self._settlements.ack(job.delivery.id)
            return None
        # By the time of the answer, all that was taken back has arrived.
        queue.is_in_doubt = True
        return self._settlements.send(nack or {"type": "ack"}, [job.delivery.id])

    async def _hold_until_answered(self, job: _Job, acking: asyncio.Task[bool]) -> None:
        """A refusal of the follow-ups fails the event, so its key's next one must not run yet."""
        is_acked = await asyncio.shield(acking)
        self._held.discard(job)
        if not is_acked:
            job.queue.is_in_doubt = True
        elif job.queue.is_in_doubt or job.held_until <= now():
            job.queue.is_in_doubt = True
            # Only an answer on the deliveries' connection comes after all that was taken back.
            await self._settlements.send({"type": "ack"}, [job.delivery.id])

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
    if isinstance(error, Defer):
        return {"type": "nack", "release": True, "delayMs": milliseconds(error.delay)}
    nack = nack_with(reason_of(error))
    if isinstance(error, DeadLetter):
        return {**nack, "deadLetter": True}
    if isinstance(error, RetryLater):
        return {**nack, "delayMs": milliseconds(error.delay)}
    place = f"{delivery.topic}, partition {delivery.partition}, offset {delivery.offset}"
    log.error("the handler failed at %s, attempt %d", place, delivery.attempt, exc_info=error)
    return nack
