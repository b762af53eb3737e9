"""Acks, nacks and extensions, sent until they are answered, over whichever connection is open."""

import asyncio
from collections.abc import Sequence

from ._connection import Head, Reconnector
from ._errors import MeshError, log
from ._events import FollowUp
from ._tasks import Background
from ._transport import Backoff

#: With this many commands of acks unanswered, further acks wait for the next.
ACKS_IN_FLIGHT_MAX = 4
#: The server cuts a longer reason.
REASON_LENGTH_MAX = 512


class Settlements:
    def __init__(self, reconnector: Reconnector, follow_ups_reconnector: Reconnector) -> None:
        self._reconnector = reconnector
        #: A message that is too large ends its connection, which must not be that of the leases.
        self._follow_ups_reconnector = follow_ups_reconnector
        self._pending = Background()
        self._acks: list[str] = []
        self._ack_slots = asyncio.Semaphore(ACKS_IN_FLIGHT_MAX)

    def ack(self, delivery_id: str) -> None:
        if not self._acks:
            self._pending.start(self._send_acks())
        self._acks.append(delivery_id)

    def ack_and_publish(
        self, delivery_id: str, follow_ups: Sequence[FollowUp]
    ) -> asyncio.Task[bool]:
        """The task gives False if the follow-ups were refused, and the event was nacked instead."""
        return self._pending.start(self._send_follow_ups(delivery_id, follow_ups))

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
        await self._follow_ups_reconnector.leave(0)

    async def _send_acks(self) -> None:
        async with self._ack_slots:
            delivery_ids, self._acks = self._acks, []
            await self._send({"type": "ack"}, delivery_ids)

    async def _send(self, command: Head, delivery_ids: Sequence[str]) -> Sequence[str]:
        try:
            answer = await _ask(self._reconnector, {**command, "deliveryIds": delivery_ids})
        except MeshError as error:
            # It will never go through. Disconnecting makes the server take back all leases.
            log.error("the mesh refused to %s: %s", command["type"], error)
            self._reconnector.drop(f"it refused to {command['type']}")
            return delivery_ids
        return list(answer["stale"])

    async def _send_follow_ups(self, delivery_id: str, follow_ups: Sequence[FollowUp]) -> bool:
        topics, texts = zip(*follow_ups, strict=True)
        command = {"type": "ack", "deliveryIds": [delivery_id], "publish": topics}
        try:
            await _ask(self._follow_ups_reconnector, command, texts)
        except MeshError as error:
            reason = f"the mesh refused what the handler emitted: {error}"
            log.error("%s", reason)
            await self._send(nack_with(reason), [delivery_id])
            return False
        return True


def nack_with(reason: str) -> Head:
    return {"type": "nack", "reason": reason[:REASON_LENGTH_MAX]}


async def _ask(reconnector: Reconnector, command: Head, events: Sequence[bytes] = ()) -> Head:
    """Sends a command until it is answered. It raises only a refusal that is final."""
    backoff = Backoff()
    while True:
        connection = None
        try:
            connection = await reconnector.connection()
            return await connection.ask(command, events)
        except MeshError as error:
            if connection and not error.is_transient and error.code != "INTERNAL":
                raise
            await backoff.after(error)
