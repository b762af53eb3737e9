"""Delayed events and schedules."""

import asyncio
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

import pytest
from cloudevents.core.v1.event import CloudEvent
from support import Server, event, read, wait_for, wire_to

from actormesh import AsyncClient, Cancellation, Client, DelayedReceipt, MeshError

HOUR = 3600


def tomorrow() -> datetime:
    return datetime.now(timezone(timedelta(hours=2))).replace(microsecond=7000) + timedelta(days=1)


def scheduled(server: Server, topic: str) -> Any:
    return server.call("GET", f"/admin/topics/{topic}")["scheduled"]


async def test_delayed_events_come_when_due_and_in_order(mesh: AsyncClient, name: str) -> None:
    await mesh.publish(name, event("tomorrow", "k"), deliver_at=tomorrow())
    start = datetime.now(UTC)
    # They are too large for one batch.
    events = [event([n, "x" * 100_000], "k") for n in range(6)]
    receipts = await mesh.publish_batch(name, events, delay=0.3)
    assert receipts[0].deliver_at >= start + timedelta(seconds=0.299)
    inbox = await read(mesh, name, 6)
    assert datetime.now(UTC) >= receipts[-1].deliver_at
    assert [data[0] for data in inbox.data] == list(range(6))


def test_each_event_keeps_its_own_time(server: Server, blocking: Client, name: str) -> None:
    first = tomorrow()
    times = [first + timedelta(seconds=n % 200) for n in range(400)]
    futures = [blocking.submit(name, event(), deliver_at=time) for time in times]
    assert blocking.publish(name, event()).offset == 0
    assert [future.result().deliver_at for future in futures] == times
    assert blocking.publish(name, event(), deliver_at=first.isoformat()).deliver_at == first
    assert blocking.publish_batch(name, [event()], deliver_at=first) == [
        DelayedReceipt(first, False)
    ]
    assert (server.stored(name), scheduled(server, name)["events"]) == (1, 402)


async def test_a_lost_confirmation_delays_nothing_twice(server: Server, name: str) -> None:
    async with wire_to(server) as wire, AsyncClient(wire.url, heartbeat=0.3) as mesh:
        await mesh.publish(name, event())
        wire.lose_answers()
        receipt = await mesh.publish(name, event(), delay=HOUR)
    assert receipt.duplicate
    waiting = scheduled(server, name)
    assert (waiting["events"], datetime.fromisoformat(waiting["nextAt"])) == (1, receipt.deliver_at)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"deliver_at": datetime(2030, 1, 2)}, "deliver_at must be a datetime with a time zone"),
        ({"deliver_at": "2030-01-02T09:00:00"}, "not '2030-01-02T09:00:00'"),
        ({"deliver_at": "tomorrow"}, "not 'tomorrow'"),
        ({"delay": -1}, "delay must be a number of seconds"),
        ({"delay": timedelta(1)}, "delay must be a number of seconds"),
        ({"delay": 1, "deliver_at": tomorrow()}, "not both"),
        ({"delay": 400 * 24 * HOUR}, "366 days"),
    ],
)
async def test_a_bad_time_is_named(
    mesh: AsyncClient, name: str, options: Any, message: str
) -> None:
    with pytest.raises(MeshError, match=f"INVALID_REQUEST.*{message}"):
        await mesh.publish(name, event(), **options)


def test_a_reminder_is_moved_and_cancelled(server: Server, name: str) -> None:
    with Client(server.url, exact_numbers=True) as mesh:
        mesh.put_schedule(name, "cart", event("first"), delay=HOUR)
        at, second = tomorrow(), event(Decimal("19.90"))
        put = mesh.put_schedule(name, "cart", second, at=at)
        assert (put.name, put.topic, put.event, put.at, put.next_at) == (
            "cart",
            name,
            second,
            at,
            at,
        )
        assert list(mesh.list_schedules(name)) == [mesh.get_schedule(name, "cart")] == [put]
        assert mesh.cancel_schedule(name, "cart") == Cancellation(True, False, None)
        assert mesh.get_schedule(name, "cart") is None
        assert mesh.cancel_schedule(name, "unknown") == Cancellation(False, False, None)

        mesh.put_schedule(name, "now", '{"specversion":"1.0","source":"s","type":"t"}', delay=0)
        wait_for(lambda: server.stored(name) == 1)
        late = mesh.cancel_schedule(name, "now")
        assert (late.cancelled, late.fired) == (False, True)
        assert late.fired_at


async def test_a_recurring_schedule_is_the_same_when_put_again(
    mesh: AsyncClient, name: str
) -> None:
    def stock() -> CloudEvent:
        return CloudEvent({"source": "tests", "type": "test.happened"}, b"\x00")

    first = await mesh.put_schedule(name, "hourly", event(b"\x00"), every=HOUR)
    assert (first.every, first.event.data) == (HOUR, b"\x00")
    assert await mesh.put_schedule(name, "hourly", event(b"\x00"), every=HOUR) == first
    assert await mesh.put_schedule(name, "hourly", stock(), every=HOUR) == first

    zone = ZoneInfo("Asia/Kolkata")
    daily = await mesh.put_schedule(name, "daily", event(), cron="0 9 * * *", timezone=zone)
    assert daily.next_at
    assert (daily.timezone, f"{daily.next_at:%H:%M}") == ("Asia/Kolkata", "03:30")
    with pytest.raises(MeshError, match="Mars/Olympus"):
        await mesh.put_schedule(name, "bad", event(), cron="0 9 * * *", timezone="Mars/Olympus")
    with pytest.raises(MeshError, match="one of at, delay, every and cron"):
        await mesh.put_schedule(name, "bad", event(), cron="0 9 * * *", every=HOUR)


async def test_names_are_text_and_a_list_has_all_pages(mesh: AsyncClient, name: str) -> None:
    topic = f"{name}/a&b=c d"
    odd = ["...", "a/../b", "a%2Fb", "a+b c?d#e;f", "007", "é😀" * 42]
    names = [*odd, *(f"n{n}" for n in range(110))]
    await asyncio.gather(*(mesh.put_schedule(topic, each, event(), delay=HOUR) for each in names))
    assert sorted([each.name async for each in mesh.list_schedules(topic)]) == sorted(names)
    for each in odd:
        assert getattr(await mesh.get_schedule(topic, each), "name", None) == each
        assert (await mesh.cancel_schedule(topic, each)).cancelled
    with pytest.raises(MeshError, match="INVALID_NAME"):
        await mesh.cancel_schedule(topic, "..")
