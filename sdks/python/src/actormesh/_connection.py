"""The WebSocket protocol `actormesh.v1`."""

import asyncio
import itertools
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import aiohttp
from aiohttp import WSCloseCode, WSMsgType

from ._errors import MeshError, error_from, reason_of
from ._json import from_json, to_json
from ._tasks import Background
from ._transport import Transport, error_for_status

SUBPROTOCOL = "actormesh.v1"
#: How long a connection that has ended waits for the peer's closing frame.
CLOSING_TIME = 0.5

Head = Mapping[str, Any]


class Connection:
    """One WebSocket. It pairs commands with their answers."""

    def __init__(
        self,
        node: str,
        socket: aiohttp.ClientWebSocketResponse,
        on_deliveries: Callable[[Head, list[str]], None],
        on_end: Callable[[], None],
    ) -> None:
        self.ended: asyncio.Future[MeshError] = asyncio.get_running_loop().create_future()
        #: An upgrade alone does not show that the node works.
        self.has_received = False
        self._node = node
        self._socket = socket
        self._on_deliveries = on_deliveries
        self._on_end = on_end
        self._ids = itertools.count(1)
        #: For each command, its size and the place for its answer.
        self._unanswered: dict[int, tuple[int, asyncio.Future[Head | MeshError]]] = {}
        #: Bounded by the callers, who each wait for an answer.
        self._outgoing: asyncio.Queue[bytes] = asyncio.Queue()

    async def ask(self, command: Head, events: Sequence[bytes] = ()) -> Head:
        if self.ended.done():
            raise self.ended.result()
        command_id = next(self._ids)
        message = b"\n".join([to_json({**command, "id": command_id}), *events])
        answered: asyncio.Future[Head | MeshError] = asyncio.get_running_loop().create_future()
        self._unanswered[command_id] = len(message), answered
        self._outgoing.put_nowait(message)
        try:
            answer = await answered
        finally:
            del self._unanswered[command_id]
        if isinstance(answer, MeshError):
            raise answer
        return answer

    def tell(self, command: Head) -> None:
        self._outgoing.put_nowait(to_json(command))

    def drop(self, why: str) -> None:
        if self.ended.done():
            return
        error = MeshError("UNAVAILABLE", f"no connection to {self._node}: {why}")
        self.ended.set_result(error)
        self._on_end()
        for command_id in self._unanswered:
            self._answer(command_id, error)

    async def run(self) -> None:
        work = Background()
        work.start(self._read())
        work.start(self._write())
        try:
            await asyncio.shield(self.ended)
        finally:
            self.drop("the client closed it")
            await work.cancel()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._socket.close(), CLOSING_TIME)

    async def _write(self) -> None:
        # The reader finds out why the socket has closed.
        with suppress(aiohttp.ClientError, OSError):
            while True:
                await self._socket.send_frame(await self._outgoing.get(), WSMsgType.TEXT)

    async def _read(self) -> None:
        try:
            while (message := await self._socket.receive()).type is WSMsgType.TEXT:
                self._receive(message.data)
        except Exception as error:
            return self.drop(f"it does not speak {SUBPROTOCOL}: {error!r}")
        if message.type is not WSMsgType.CLOSE:
            return self.drop(reason_of(self._socket.exception() or EOFError("it was cut off")))
        if message.data == WSCloseCode.MESSAGE_TOO_BIG and self._unanswered:
            # One of them was over the node's limit, so the largest surely is.
            largest = max(self._unanswered, key=lambda each: self._unanswered[each][0])
            why = f"{self._node} refused a message as too large"
            self._answer(largest, MeshError("BODY_TOO_LARGE", why))
        return self.drop(f"it closed with code {message.data}")

    def _receive(self, message: str) -> None:
        if self.ended.done():
            return
        # Not splitlines(), which also splits at characters that a JSON string may hold.
        first, *events = message.split("\n")
        head = from_json(first, exact_numbers=False)
        self.has_received = True
        if head["type"] == "deliveries":
            self._on_deliveries(head, events)
        elif head.get("id") in self._unanswered:
            self._answer(head["id"], error_from(head) if head["type"] == "error" else head)

    def _answer(self, command_id: int, answer: Head | MeshError) -> None:
        _, answered = self._unanswered[command_id]
        if not answered.done():
            answered.set_result(answer)


class Reconnector:
    """Keeps one connection at a time, and opens the next when somebody needs it."""

    def __init__(
        self,
        transport: Transport,
        query: Mapping[str, str] | None = None,
        on_deliveries: Callable[[Head, list[str]], None] = lambda head, events: None,
        on_end: Callable[[], None] = lambda: None,
    ) -> None:
        self._transport = transport
        self._query = query
        self._on_deliveries = on_deliveries
        self._on_end = on_end
        self._work = Background()
        self._dialing: asyncio.Task[Connection | MeshError] | None = None
        self._open: Connection | None = None

    async def connection(self) -> Connection:
        """The open connection, or the outcome of one attempt that all who ask share."""
        if self._open:
            return self._open
        if self._dialing is None or self._dialing.done():
            self._dialing = self._work.start(self._dial())
        outcome = await asyncio.shield(self._dialing)
        if isinstance(outcome, MeshError):
            raise outcome
        return outcome

    def drop(self, why: str) -> None:
        if self._open:
            self._open.drop(why)

    async def leave(self, timeout: float) -> None:
        """Says goodbye, so that what is still open is released at no cost in attempts."""
        try:
            if connection := self._open:
                connection.tell({"type": "goodbye"})
                await asyncio.wait([connection.ended], timeout=timeout)
        finally:
            if self._dialing:
                self._dialing.cancel()
            self.drop("the client closed it")
            await self._work.wait()

    async def _dial(self) -> Connection | MeshError:
        transport = self._transport
        node = transport.node

        def on_end() -> None:
            self._open = None
            transport.move_on_from(node)
            self._on_end()

        try:
            socket = await self._upgrade(node)
        except MeshError as error:
            transport.move_on_from(node)
            return error
        self._open = Connection(node, socket, self._on_deliveries, on_end)
        self._work.start(self._open.run())
        return self._open

    async def _upgrade(self, node: str) -> aiohttp.ClientWebSocketResponse:
        transport = self._transport
        headers = await transport.headers(transport.silence_max)
        try:
            async with asyncio.timeout(transport.silence_max):
                return await transport.session.ws_connect(
                    f"{node}/events/stream",
                    params=self._query,
                    headers=headers,
                    protocols=[SUBPROTOCOL],
                    # It pings after this long in silence, and waits half as long for the pong.
                    heartbeat=transport.silence_max * 2 / 3,
                    autoclose=False,
                    # Credit bounds what the server sends.
                    max_msg_size=0,
                )
        except aiohttp.WSServerHandshakeError as refusal:
            # As a cause, it would show the request's headers.
            raise error_for_status(node, refusal.status) from None
        except (aiohttp.ClientError, OSError) as cause:
            why = reason_of(cause)
            raise MeshError("UNAVAILABLE", f"no connection to {node}: {why}") from cause
