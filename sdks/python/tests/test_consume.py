import asyncio
import itertools
import random
import time
from collections import defaultdict
from contextvars import ContextVar
from datetime import UTC, datetime
from functools import partial

import pytest
from support import Gated, Inbox, Server, event, until, wait_for, wire_to

from actormesh import AsyncClient, DeadLetter, Delivery, MeshError, RetryLater


async def test_keys_stay_in_order_through_failures(
    server: Server, mesh: AsyncClient, name: str
) -> None:
    fails_once = set(random.Random(1).sample(range(400), 40))
    done: dict[object, list[int]] = defaultdict(list)
    running: list[object] = []
    overlaps: list[int] = []

    async def handle(delivery: Delivery) -> None:
        key, number = delivery.event.partitionkey, delivery.event.data
        running.append(key)
        overlaps.append(len(running) if running.count(key) == 1 else -1)
        await asyncio.sleep(0.001)
        running.remove(key)
        if number in fails_once:
            fails_once.remove(number)
            raise RetryLater(0)
        done[key].append(number)

    await mesh.publish_batch(name, (event(n, f"k{n % 8}") for n in range(400)))
    for _ in range(2):
        consumer = await mesh.consume(name, handle, group="g", concurrency=3)
    await until(lambda: server.backlog(consumer.subscription_id) == 0)
    assert done == {f"k{key}": list(range(key, 400, 8)) for key in range(8)}
    assert min(overlaps) > 0, "a key ran twice at once"
    assert 1 < max(overlaps) <= 6


async def test_a_context_variable_reaches_no_other_key(mesh: AsyncClient, name: str) -> None:
    owner: ContextVar[object] = ContextVar("owner", default=None)
    found: list[object] = []

    async def handle(delivery: Delivery) -> None:
        found.append(owner.get())
        owner.set(delivery.event.partitionkey)

    await mesh.publish_batch(name, (event(n, f"k{n}") for n in range(50)))
    await mesh.consume(name, handle, group="g", concurrency=2)
    await until(lambda: len(found) == 50)
    assert set(found) == {None}


async def test_a_key_is_found_however_it_is_written(mesh: AsyncClient, name: str) -> None:
    def text(event_id: str, members: str) -> str:
        return f'{{"specversion":"1.0","id":"{event_id}","source":"s","type":"t",{members}}}'

    same = [
        '"partitionkey":"7"',
        '"partitionkey":7',
        '"partitionkey" : "7"',
        r'"partitionkey":"\u0037"',
        r'"partitionke\u0079":"7"',
        '"data":{"partitionkey":"other"},"partitionkey":"7"',
    ]
    inbox = Gated()
    await mesh.consume(name, inbox, group="g")
    try:
        receipts = await mesh.publish_batch(name, [text(str(n), m) for n, m in enumerate(same)])
        # Once one without a key has come through that partition, all before it have arrived.
        for serial in itertools.count(len(same)):
            last = await mesh.publish(name, text(str(serial), '"data":{"partitionkey":"7"}'))
            if last.partition == receipts[0].partition:
                break
        await until(lambda: any(each.event.id == str(serial) for each in inbox))
        assert [each.event.id for each in inbox if each.event.partitionkey] == ["0"]
    finally:
        inbox.gate.set()


async def test_idle_handlers_get_other_keys_behind_slow_ones(mesh: AsyncClient, name: str) -> None:
    seen: set[object] = set()
    done = asyncio.Event()

    async def handle(delivery: Delivery) -> None:
        seen.add(delivery.event.partitionkey)
        await done.wait()

    await mesh.consume(name, handle, group="g")
    try:
        for key in ["slow0", "slow1", "slow2", "slow3", "other"]:
            await mesh.publish_batch(name, (event(n, key) for n in range(100)))
            await until(partial(seen.issuperset, [key]))
    finally:
        done.set()


async def test_what_a_handler_raises_decides(server: Server, mesh: AsyncClient, name: str) -> None:
    calls: dict[str, list[float]] = defaultdict(list)

    async def handle(delivery: Delivery) -> None:
        kind = delivery.event.data
        calls[kind].append(time.monotonic())
        assert delivery.attempt == len(calls[kind])
        raise {
            "bug": ValueError("it broke"),
            "poison": DeadLetter("no such customer"),
            "busy": RetryLater(0.3, "too busy"),
            "cancelled": asyncio.CancelledError(),
        }[kind]

    await mesh.publish_batch(name, map(event, ["bug", "poison", "busy", "cancelled"]))
    await mesh.consume(name, handle, group="g", max_attempts=2, backoff=0.01)
    await until(lambda: len(server.dead_letters(name)) == 4)
    assert {(each["reason"], each["attempts"]) for each in server.dead_letters(name)} == {
        ("it broke", 2),
        ("no such customer", 1),
        ("too busy", 2),
        ("CancelledError", 2),
    }
    assert calls["busy"][1] - calls["busy"][0] >= 0.29


async def test_a_number_that_python_refuses_fails_only_its_event(
    server: Server, mesh: AsyncClient, name: str
) -> None:
    huge = '{"specversion":"1.0","id":"1","source":"s","type":"t","data":' + "9" * 5000 + "}"
    seen: list[object] = []

    async def handle(delivery: Delivery) -> None:
        seen.append(delivery.event.data)

    await mesh.publish_batch(name, [huge, event("fine")])
    await mesh.consume(name, handle, group="g", max_attempts=1)
    await until(lambda: seen and server.call("GET", f"/admin/dlq/browse?topic={name}") == ["1"])
    assert seen == ["fine"]


async def test_leases_last_as_long_as_the_handler(
    server: Server, mesh: AsyncClient, name: str
) -> None:
    inbox = Gated()
    await mesh.publish_batch(name, [event(1, "k"), event(2, "k")])
    consumer = await mesh.consume(name, inbox, group="g", ack_timeout=0.9, backoff=0.01)
    await until(lambda: inbox)
    rival = Inbox()
    await mesh.consume(name, rival, group="g")
    await asyncio.sleep(2)
    inbox.gate.set()
    await until(lambda: server.backlog(consumer.subscription_id) == 0)
    assert [(each.event.data, each.attempt) for each in inbox] == [(1, 1), (2, 1)]
    assert rival == []


async def test_order_holds_when_leases_are_lost(
    server: Server, mesh: AsyncClient, name: str
) -> None:
    seen: list[int] = []

    async def handle(delivery: Delivery) -> None:
        seen.append(delivery.event.data)
        if len(seen) == 1:
            time.sleep(0.8)  # noqa: ASYNC251 - no lease can be extended meanwhile

    await mesh.publish_batch(name, [event(n, "k") for n in range(5)])
    consumer = await mesh.consume(name, handle, group="g", ack_timeout=0.4, backoff=0.01)
    await until(lambda: server.backlog(consumer.subscription_id) == 0)
    assert seen == [0, 1, 2, 3, 4]


async def test_events_that_came_late_do_not_run_once_taken_back(server: Server, name: str) -> None:
    inbox = Gated()
    async with wire_to(server) as wire, AsyncClient(wire.url) as mesh:
        consumer = await mesh.consume(name, inbox, group="g", ack_timeout=2, backoff=0.01)
        path = f"/admin/subscriptions/{consumer.subscription_id}"
        wire.lag = 0.25
        await mesh.publish_batch(name, [event(n, "k") for n in range(3)])
        await until(lambda: inbox)
        # These block the event loop, so that no lease is extended.
        server.call("POST", f"{path}/pause", {})
        wait_for(lambda: server.call("GET", path)["inFlight"] == 0)
        inbox.gate.set()
        await until(lambda: server.backlog(consumer.subscription_id) < 3)
        assert inbox.data == [0]
        server.call("POST", f"{path}/resume", {})
        await until(lambda: server.backlog(consumer.subscription_id) == 0)
    assert inbox.data == [0, 1, 2]


async def test_a_stop_finishes_one_and_gives_back_the_rest(mesh: AsyncClient, name: str) -> None:
    first, second = Gated(), Inbox()
    await mesh.publish_batch(name, [event(n, "k") for n in range(5)])
    consumer = await mesh.consume(name, first, group="g")
    await until(lambda: first)
    consumer.stop()
    await mesh.consume(name, second, group="g")
    assert second == []
    first.gate.set()
    await consumer.wait()
    await until(lambda: len(second) == 4)
    assert first.data == [0]
    assert [(each.event.data, each.attempt) for each in second] == [(n, 1) for n in range(1, 5)]


async def test_a_slow_consumer_leaves_the_rest_to_its_group(mesh: AsyncClient, name: str) -> None:
    slow, quick = Gated(), Inbox()
    await mesh.publish_batch(name, map(event, range(50)))
    await mesh.consume(name, slow, group="g", concurrency=2)
    await until(lambda: slow)
    await mesh.consume(name, quick, group="g")
    await until(lambda: len(slow) + len(quick) == 50)
    slow.gate.set()
    assert len(slow) <= 2


async def test_a_handler_may_publish_while_the_client_closes(
    server: Server, mesh: AsyncClient, name: str
) -> None:
    inbox = Gated()

    async def handle(delivery: Delivery) -> None:
        await inbox(delivery)
        await mesh.publish(f"{name}-out", event())

    await mesh.publish(name, event())
    consumer = await mesh.consume(name, handle, group="g")
    await until(lambda: inbox)
    asyncio.get_running_loop().call_later(0.05, inbox.gate.set)
    await mesh.close()
    assert (server.stored(f"{name}-out"), server.backlog(consumer.subscription_id)) == (1, 0)


async def test_a_key_runs_once_across_a_cut(server: Server, mesh: AsyncClient, name: str) -> None:
    inbox, witness = Gated(), f"{name}-witness"
    await mesh.publish_batch(name, [event(n, "k") for n in range(3)])
    async with wire_to(server) as wire, AsyncClient(wire.url) as far:
        consumer = await far.consume(name, inbox, group="g", backoff=0.01)
        await until(lambda: inbox)
        wire.cut()
        # Once this has come through, the consumer is connected again.
        await mesh.publish(name, event(witness))
        await until(lambda: witness in inbox.data)
        inbox.gate.set()
        await until(lambda: server.backlog(consumer.subscription_id) == 0)
    assert inbox.data == [0, witness, 1, 2]


async def test_a_nameless_subscription_ends_with_its_consumer(
    server: Server, mesh: AsyncClient, name: str
) -> None:
    inbox = Inbox()
    await mesh.publish(name, event("before", "k"))
    async with await mesh.consume(name, inbox):
        await mesh.publish(name, event("after", "k"))
        await until(lambda: inbox)
    assert inbox.data == ["after"]
    assert server.call("GET", f"/admin/subscriptions?topic={name}") == []


async def test_each_option_reaches_the_server(server: Server, mesh: AsyncClient, name: str) -> None:
    filters = [{"exact": {"type": "t"}}]
    consumer = await mesh.consume(
        name,
        Inbox(),
        client_id=name,
        mode="LOAD_BALANCE",
        start=datetime(2026, 1, 1, tzinfo=UTC),
        filters=filters,
        ordering="strict",
        ack_timeout=1.5,
        max_attempts=3,
        backoff=0.25,
        max_backoff=2,
        on_exhausted="block",
        max_in_flight=7,
        decode=False,
        update=True,
    )
    expected = {
        **{"filters": filters, "ordering": "strict", "ackTimeoutMs": 1500, "maxAttempts": 3},
        **{"backoffMs": 250, "maxBackoffMs": 2000, "onExhausted": "block", "maxInFlight": 7},
        "decode": False,
    }
    stored = server.call("GET", f"/admin/subscriptions/{consumer.subscription_id}")
    assert {option: stored[option] for option in expected} == expected
    with pytest.raises(MeshError, match="SUBSCRIPTION_CONFLICT"):
        await mesh.consume(name, Inbox(), mode="LOAD_BALANCE", max_attempts=4)
    with pytest.raises(TypeError, match="gruop"):
        await mesh.consume(name, Inbox(), gruop="g")  # type: ignore[call-arg]


async def test_a_subscription_with_a_made_up_name_expires(
    server: Server, mesh: AsyncClient, name: str
) -> None:
    consumers = [
        await mesh.consume(name, Inbox()),
        await mesh.consume(name, Inbox(), expire_after_idle=None),
        await mesh.consume(name, Inbox(), group="g"),
    ]
    reports = [server.call("GET", f"/admin/subscriptions/{c.subscription_id}") for c in consumers]
    assert [report["expireAfterIdleMs"] for report in reports] == [3_600_000, None, None]


async def test_it_subscribes_again_after_a_lapse(
    server: Server, name: str, caplog: pytest.LogCaptureFixture
) -> None:
    inbox = Inbox()
    async with wire_to(server) as wire, AsyncClient(wire.url) as client:
        await client.consume(name, inbox, expire_after_idle=2)
        wire.is_down = True
        wire.cut()
        await until(lambda: not server.call("GET", f"/admin/subscriptions?topic={name}"))
        wire.is_down = False
        await until(lambda: "had expired, and was made again" in caplog.text)
        await client.publish(name, event("after"))
        await until(lambda: inbox)
    assert inbox.data == ["after"]
