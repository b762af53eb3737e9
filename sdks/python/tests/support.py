"""A real server, a wire to it that can fail, and ways to wait."""

import asyncio
import http.client
import json
import os
import subprocess
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path
from typing import Any, TypeVar

from actormesh import AsyncClient, Delivery, Event

ROOT = Path(__file__).parents[3]
ADMIN_TOKEN = "admin-token-of-the-tests"
TOKEN = "token-of-the-shop"
PATIENCE = 20.0

T = TypeVar("T")


class Server:
    """`actormesh serve` on loopback. It comes back on the same port, with the same data."""

    def __init__(self, folder: Path, settings: object = None) -> None:
        self.port = 0
        self._folder = folder
        (folder / "config.json").write_text(json.dumps(settings or {}))
        self.start()

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def start(self) -> None:
        command = ["node", str(ROOT / "dist/src/cli/main.js"), "serve", "--workers", "1"]
        command += ["--host", "127.0.0.1", "--port", str(self.port), "--admin-token", ADMIN_TOKEN]
        command += ["--config", "config.json"]
        output = self._folder / "output"
        with output.open("w") as file:
            environment = {"PATH": os.environ["PATH"]}
            self._process = subprocess.Popen(
                command, cwd=self._folder, env=environment, stdout=file, stderr=file
            )

        def listening() -> list[str]:
            assert self._process.poll() is None, output.read_text()
            return [line for line in output.read_text().split("\n")[:-1] if "listening on" in line]

        try:
            self.port = int(wait_for(listening)[0].rsplit(":", 1)[1])
        except BaseException:
            self.kill()
            raise

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    async def crash_and_restart(self) -> None:
        self.kill()
        await asyncio.to_thread(self.start)

    def call(self, method: str, path: str, body: object = None) -> Any:
        headers = {"Authorization": f"Bearer {ADMIN_TOKEN}"} if path.startswith("/admin") else {}
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, PATIENCE)) as connection:
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            answer = json.load(response)
        assert response.status < 300, answer
        return answer

    def stored(self, topic: str) -> int:
        return int(self.call("GET", f"/admin/topics/{topic}")["events"])

    def backlog(self, subscription_id: str) -> int:
        return int(self.call("GET", f"/admin/subscriptions/{subscription_id}")["backlog"])

    def dead_letters(self, topic: str) -> list[Any]:
        return list(self.call("GET", f"/admin/dead-letters?topic={topic}")["entries"])

    def send_task(self, agent: str, message: object, **more: object) -> str:
        body = {"targetAgent": agent, "message": message, **more}
        return str(self.call("POST", "/a2a/tasks/send", body)["taskId"])

    def task(self, task_id: str) -> Any:
        return self.call("GET", f"/a2a/tasks/{task_id}")


class Wire:
    """A TCP relay to a server."""

    def __init__(self, server: Server) -> None:
        self.url = ""
        #: Seconds by which all that comes from the server is late.
        self.lag = 0.0
        self.is_down = False
        self._server = server
        self._ends: list[asyncio.StreamWriter] = []
        self._deaf: list[asyncio.StreamWriter] = []

    def lose_answers(self) -> None:
        """The connections that are open now carry nothing back any more."""
        self._deaf = self._ends[::2]

    def cut(self) -> None:
        for end in self._ends:
            end.transport.abort()

    async def _relay(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if self.is_down:
            writer.transport.abort()
            return
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._server.port)
        self._ends += [writer, far_writer]
        await asyncio.gather(self._copy(reader, far_writer), self._copy(far_reader, writer))

    async def _copy(self, source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
        with suppress(OSError), closing(target):
            while chunk := await source.read(65_536):
                if self.lag and target in self._ends[::2]:
                    await asyncio.sleep(self.lag)
                if target not in self._deaf:
                    target.write(chunk)


@asynccontextmanager
async def wire_to(server: Server) -> AsyncIterator[Wire]:
    wire = Wire(server)
    async with await asyncio.start_server(wire._relay, "127.0.0.1", 0) as listener:
        wire.url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        try:
            yield wire
        finally:
            wire.cut()


class Inbox(list[Delivery]):
    """A handler that keeps what it gets."""

    async def __call__(self, delivery: Delivery) -> None:
        self.append(delivery)

    @property
    def data(self) -> list[Any]:
        return [delivery.event.data for delivery in self]


class Gated(Inbox):
    """A handler that does not return until it is let."""

    def __init__(self) -> None:
        super().__init__()
        self.gate = asyncio.Event()

    async def __call__(self, delivery: Delivery) -> None:
        self.append(delivery)
        await self.gate.wait()


def event(data: object = None, key: str | None = None) -> Event:
    return Event(source="tests", type="test.happened", data=data, partitionkey=key)


def wait_for(condition: Callable[[], T]) -> T:
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value


async def until(condition: Callable[[], T]) -> T:
    return await asyncio.to_thread(wait_for, condition)


async def read(mesh: AsyncClient, topic: str, count: int) -> Inbox:
    inbox = Inbox()
    async with await mesh.consume(topic, inbox, start="earliest"):
        await until(lambda: len(inbox) >= count)
    return inbox
