"""Acks, nacks and extensions, sent until they are answered, over whichever connection is open."""

import asyncio
from collections.abc import Sequence

from ._connection import Head, Reconnector
from ._errors import MeshError, log
from ._tasks import Background
from ._transport import Backoff

#: With this many commands of acks unanswered, further acks wait for the next.
ACKS_IN_FLIGHT_MAX = 4


class Settlements:
    def __init__(self, reconnector: Reconnector) -> None:
        self._reconnector = reconnector
        self._pending = Background()
        self._acks: list[str] = []
        self._ack_slots = asyncio.Semaphore(ACKS_IN_FLIGHT_MAX)

    def ack(self, delivery_id: str) -> None:
        if not self._acks:
            self._pending.start(self._send_acks())
        self._acks.append(delivery_id)

    def send(self, command: Head, delivery_ids: Sequence[str]) -> asyncio.Task[Sequence[str]]:
        """The task gives those of the ids that are stale."""
        return self._pending.start(self._send(command, delivery_ids))

    def release(self, delivery_ids: Sequence[str]) -> None:
        """Gives events back without using an attempt."""
        if delivery_ids:
            self.send({"type": "nack", "release": True}, delivery_ids)

    async def answered(self) -> None:
        await self._pending.wait()

    async def abandon(self) -> None:
        await self._pending.cancel()

    async def _send_acks(self) -> None:
        async with self._ack_slots:
            delivery_ids, self._acks = self._acks, []
            await self._send({"type": "ack"}, delivery_ids)

    async def _send(self, command: Head, delivery_ids: Sequence[str]) -> Sequence[str]:
        backoff = Backoff()
        while True:
            connection = None
            try:
                connection = await self._reconnector.connection()
                answer = await connection.ask({**command, "deliveryIds": delivery_ids})
            except MeshError as error:
                if connection and not error.is_transient and error.code != "INTERNAL":
                    # It will never go through. Disconnecting makes the server take back all leases.
                    log.error("the mesh refused to %s: %s", command["type"], error)
                    connection.drop(f"it refused to {command['type']}")
                    return delivery_ids
                await backoff.after(error)
            else:
                return list(answer["stale"])
