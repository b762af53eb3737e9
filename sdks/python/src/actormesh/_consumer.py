"""One subscription, consumed over a connection of its own."""

import asyncio
import itertools
import json
import uuid
from typing import Self

from ._connection import Connection, Head, Reconnector
from ._errors import MeshError, log
from ._json import to_json
from ._options import ConsumeOptions, check_names, count, to_wire
from ._runner import Handler, Runner
from ._settlements import Settlements
from ._tasks import cancel, now
from ._transport import Backoff, Transport

CONCURRENCY = 16
#: How long a stop tries to reach the mesh, once the handlers have finished.
STOP_GRACE = 10.0
#: Keeps an event that we cannot handle from coming straight back.
FOREIGN_DELAY_MS = 5000
#: Nobody can resume a subscription with a generated name, so it must not hold events for ever.
EXPIRE_AFTER_IDLE_MS = 3_600_000


class AsyncConsumer:
    """What `consume` and `serve` return. Leaving an `async with` stops it and waits."""

    def __init__(
        self, transport: Transport, topic: str, handler: Handler, options: ConsumeOptions
    ) -> None:
        check_names(options, ConsumeOptions)
        self.subscription_id = ""
        self.client_id = options.get("client_id", f"client-{uuid.uuid4().hex}")
        self._is_id_generated = "client_id" not in options
        self._subscription = to_wire(options, without=["concurrency", "read_ahead"])
        self._subscription.update(topic=topic, clientId=self.client_id)
        # A group outlives its members, and nobody could ever rejoin one named after a generated id.
        if self._is_id_generated and "group" not in options:
            self._subscription.setdefault("mode", "BROADCAST")
        if (
            self._is_id_generated
            and self._subscription.get("mode", "LOAD_BALANCE") != "LOAD_BALANCE"
        ):
            self._subscription.setdefault("expireAfterIdleMs", EXPIRE_AFTER_IDLE_MS)

        self._transport = transport
        self._reconnector = Reconnector(
            transport, {"clientId": self.client_id}, self._delivered, self._lost
        )
        self._settlements = Settlements(self._reconnector, Reconnector(transport))
        self._runner = Runner(
            handler,
            self._settlements,
            self._send_credit,
            concurrency=count(options.get("concurrency", CONCURRENCY), "concurrency"),
            reads_ahead=options.get("read_ahead", True),
            exact_numbers=transport.exact_numbers,
        )
        self._credited: Connection | None = None
        self._stopping = asyncio.Event()
        self._stopped = asyncio.Event()

    def stop(self) -> None:
        """Starts no more handlers and returns at once, so a handler may call it too."""
        if not self._stopping.is_set():
            self._stopping.set()
            self._runner.stop()

    async def wait(self) -> None:
        """Waits until it has been stopped, its handlers have finished and their acks are sent."""
        await self._stopped.wait()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.stop()
        await self.wait()

    async def _subscribe(self) -> None:
        answer = await self._transport.call("/events/subscribe", to_json(self._subscription))
        self.subscription_id = json.loads(answer)["subscriptionId"]

    async def _subscribe_again(self, connection: Connection) -> None:
        """It may have expired while we were away. A conflict shows that it has not."""
        body = to_json({**self._subscription, "update": False})
        while not connection.ended.done():
            try:
                answer = await self._transport.call("/events/subscribe", body)
            except MeshError as error:
                if error.code != "SUBSCRIPTION_CONFLICT":
                    log.warning("%s could not subscribe again: %s", self.client_id, error)
                if error.is_transient:
                    continue
            else:
                if json.loads(answer)["created"]:
                    log.error(
                        "the subscription of %s had expired, and was made again; "
                        "events may have been missed",
                        self.client_id,
                    )
            return

    async def _run_until_stopped(self) -> None:
        connecting = asyncio.create_task(self._stay_connected())
        try:
            await self._stopping.wait()
            await self._runner.handlers_finished()
            await self._runner.abandon()
            await cancel(connecting)
            await self._leave()
        finally:
            # Only if its loop is ending has it got here with work under way.
            self.stop()
            await cancel(connecting)
            await self._runner.abandon()
            await self._reconnector.leave(0)
            await self._settlements.abandon()
            self._stopped.set()

    async def _stay_connected(self) -> None:
        backoff = Backoff()
        for attempt in itertools.count():
            try:
                connection = await self._reconnector.connection()
            except MeshError as error:
                await backoff.after(error)
                continue
            # Acks left from the last connection go first, or their events would come again.
            await self._settlements.answered()
            self._credited = connection
            self._send_credit()
            if attempt > 0 and self._subscription.get("expireAfterIdleMs"):
                await self._subscribe_again(connection)
            cause = await asyncio.shield(connection.ended)
            if connection.has_received:
                backoff = Backoff()
            await backoff.after(cause)

    async def _leave(self) -> None:
        deadline = now() + min(self._transport.retry_for, STOP_GRACE)
        try:
            await asyncio.wait_for(self._settlements.answered(), deadline - now())
        except TimeoutError:
            log.warning("stopped with acks unconfirmed; events may come again")
        await self._settlements.abandon()
        await self._reconnector.leave(max(0, deadline - now()))
        if not self._is_id_generated:
            return
        try:
            body = to_json({"clientId": self.client_id})
            left = max(0.001, deadline - now())
            await self._transport.call("/events/unsubscribe", body, retry_for=left)
        except MeshError as error:
            log.warning("%s could not unsubscribe: %s", self.client_id, error)

    def _send_credit(self) -> None:
        if self._credited and not self._credited.ended.done():
            self._credited.tell({"type": "credit", "window": self._runner.window})

    def _lost(self) -> None:
        self._runner.disconnected()

    def _delivered(self, head: Head, events: list[str]) -> None:
        if head["subscriptionId"] == self.subscription_id:
            self._runner.accept(head, events)
            return
        # A connection carries all of its client id's subscriptions. This handler must not ack them.
        give_back = {"type": "nack", "release": True, "delayMs": FOREIGN_DELAY_MS}
        self._settlements.send(give_back, head["deliveryIds"])
        log.error(
            "client_id %s has another subscription, to %s; give each its own client_id",
            self.client_id,
            head["topic"],
        )
