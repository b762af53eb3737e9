"""The server is killed with SIGKILL in mid-stream, and started again."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator

from support import Server, event, until

from actormesh import AsyncClient, AsyncTask, Client, Delivery

EVENTS = 3000
KEYS = 10
IN_ORDER = {f"k{key}": list(range(key, EVENTS, KEYS)) for key in range(KEYS)}


async def test_no_event_is_lost_doubled_or_reordered(server: Server, name: str) -> None:
    seen: dict[object, list[int]] = defaultdict(list)
    seen_blocking: dict[object, list[int]] = defaultdict(list)
    crashes: list[asyncio.Task[None]] = []

    def note(delivery: Delivery) -> None:
        seen_blocking[delivery.event.partitionkey].append(delivery.event.data)

    async def handle(delivery: Delivery) -> None:
        seen[delivery.event.partitionkey].append(delivery.event.data)
        if delivery.event.data == (len(crashes) + 1) * EVENTS // 3:
            assert not publishing.done()
            crashes.append(asyncio.create_task(server.crash_and_restart()))

    async def publish() -> None:
        for first in range(0, EVENTS, 100):
            await mesh.publish_batch(
                name, (event(n, f"k{n % KEYS}") for n in range(first, first + 100))
            )
            # The publisher stays close to the consumer, so that both are at work in each crash.
            await until(lambda: sum(map(len, seen.values())) >= first - 200)  # noqa: B023

    with Client(server.url) as blocking:
        async with AsyncClient(server.url) as mesh:
            one = await mesh.consume(name, handle, group="asyncio")
            other = blocking.consume(name, note, group="blocking")
            publishing = asyncio.create_task(publish())
            await publishing
            await asyncio.gather(*crashes)
            await until(lambda: server.backlog(one.subscription_id) == 0)
            await until(lambda: server.backlog(other.subscription_id) == 0)
    assert len(crashes) == 2
    assert server.stored(name) == EVENTS
    assert seen == IN_ORDER
    assert seen_blocking == IN_ORDER


async def test_an_answer_goes_on_where_it_was(server: Server, mesh: AsyncClient, name: str) -> None:
    crashes: list[asyncio.Task[None]] = []

    async def count(task: AsyncTask) -> AsyncIterator[str]:
        for number in range(100):
            yield f"{number} "
            await asyncio.sleep(0.005)
            if number == 50:
                crashes.append(asyncio.create_task(server.crash_and_restart()))

    await mesh.serve(name, count)
    assert await mesh.ask(name, "go") == "".join(f"{number} " for number in range(100))
    await asyncio.gather(*crashes)
    assert len(crashes) == 1
