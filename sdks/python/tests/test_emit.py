import asyncio
from collections import defaultdict
from typing import Any

import pytest
from support import TOKEN, Gated, Server, event, read, until, wait_for, wire_to

from actormesh import AsyncClient, Client, Defer, Delivery, Event, RetryLater


async def test_only_what_the_last_run_emitted_is_published(
    server: Server, mesh: AsyncClient, name: str
) -> None:
    verdicts = [Defer(0), RetryLater(0), ValueError("it broke")]

    async def handle(delivery: Delivery) -> None:
        delivery.emit(f"{name}-a", event(len(verdicts), "k"))
        if verdicts:
            raise verdicts.pop()
        delivery.emit(f"{name}-b", event(b"\x00"))
        text = '{\n"specversion":"1.0","id":"1","source":"s","type":"t","partitionkey":"k",\n'
        delivery.emit(f"{name}-a", text + '"data":"text"}\n')

    await mesh.publish(name, event())
    await mesh.consume(name, handle, group="g", backoff=0.01)
    assert (await read(mesh, f"{name}-a", 2)).data == [0, "text"]
    assert (await read(mesh, f"{name}-b", 1)).data == [b"\x00"]
    assert server.stored(f"{name}-a") == 2


def test_a_blocking_handler_emits_as_it_stops(server: Server, blocking: Client, name: str) -> None:
    def handle(delivery: Delivery) -> None:
        consumer.stop()
        delivery.emit(f"{name}-out", event())

    consumer = blocking.consume(name, handle, group="g")
    blocking.publish(name, event())
    consumer.wait()
    assert server.backlog(consumer.subscription_id) == 0
    wait_for(lambda: server.stored(f"{name}-out") == 1)


async def test_it_is_too_late_once_the_handler_has_ended(mesh: AsyncClient, name: str) -> None:
    await mesh.publish(name, event())
    [delivery] = await read(mesh, name, 1)
    with pytest.raises(RuntimeError, match="the handler has ended"):
        delivery.emit(name, event())


async def test_follow_ups_keep_their_order_through_lost_answers_and_a_crash(
    server: Server, mesh: AsyncClient, name: str
) -> None:
    out, faults = f"{name}-out", {20: "cut", 50: "lost answer", 80: "crash"}
    crashes: list[asyncio.Task[None]] = []

    async def handle(delivery: Delivery) -> None:
        delivery.emit(out, event(delivery.event.data, delivery.event.partitionkey))
        match faults.pop(delivery.event.data, None):
            case "cut":
                wire.cut()
            case "lost answer":
                wire.lose_answers()
            case "crash":
                crashes.append(asyncio.create_task(server.crash_and_restart()))

    await mesh.publish_batch(name, (event(n, f"k{n % 2}") for n in range(100)))
    async with wire_to(server) as wire, AsyncClient(wire.url, heartbeat=0.3) as far:
        await far.consume(name, handle, group="g", backoff=0.01)
        inbox = await read(mesh, out, 100)
        await asyncio.gather(*crashes)
    assert not faults
    assert server.stored(out) == 100
    for key in range(2):
        own = [each.event.data for each in inbox if each.event.partitionkey == f"k{key}"]
        assert list(dict.fromkeys(own)) == list(range(key, 100, 2))


async def test_a_rate_limit_only_slows_the_ack(
    server: Server, mesh: AsyncClient, name: str
) -> None:
    async def handle(delivery: Delivery) -> None:
        delivery.emit(f"{name}-out", event([delivery.event.data, delivery.attempt], "k"))

    server.call("PUT", "/admin/ratelimit", {"topic": f"{name}-out", "capacity": 1, "rate": 20})
    await mesh.publish_batch(name, (event(n, "k") for n in range(4)))
    await mesh.consume(name, handle, group="g")
    assert (await read(mesh, f"{name}-out", 4)).data == [[n, 1] for n in range(4)]


REFUSED: dict[str, tuple[str, Any]] = {
    "INVALID_NAME": ("a+b", event()),
    "INVALID_EVENT": ("out", Event(source="", type="t")),
    "EVENT_TOO_LARGE": ("out", event("x" * 5000)),
    "BODY_TOO_LARGE": ("out", event("x" * 50_000)),
}


@pytest.mark.parametrize("code", REFUSED)
async def test_a_refused_follow_up_fails_only_its_event(
    strict: Server, name: str, code: str
) -> None:
    runs: dict[object, list[tuple[str, int]]] = defaultdict(list)
    slow = Gated()

    async def handle(delivery: Delivery) -> None:
        kind = delivery.event.data
        runs[delivery.event.partitionkey].append((kind, delivery.attempt))
        delivery.emit(f"{name}-out", event(kind))
        if kind == "bad":
            delivery.emit(*REFUSED[code])
        if kind == "slow":
            await slow(delivery)

    async with AsyncClient(strict.url, token=TOKEN) as mesh:
        keys = {"slow": "a", "bad": "b", "next": "b", "good": "c"}
        await mesh.publish_batch(name, [event(kind, key) for kind, key in keys.items()])
        await mesh.consume(name, handle, group="g", max_attempts=2, backoff=0.01)
        try:
            [letter] = await until(lambda: strict.dead_letters(name))
        finally:
            slow.gate.set()
        inbox = await read(mesh, f"{name}-out", 3)
    assert f"the mesh refused what the handler emitted: {code}" in letter["reason"]
    assert sorted(inbox.data) == ["good", "next", "slow"]
    assert runs == {
        "a": [("slow", 1)],
        "b": [("bad", 1), ("bad", 2), ("next", 1)],
        "c": [("good", 1)],
    }
