"""Putting events off, limits and fairness."""

import math
import time
from collections.abc import Callable
from datetime import datetime

import pytest
from support import Gated, Inbox, Server, event, until

from actormesh import AsyncClient, ConsumeOptions, Defer, Delivery, MeshError, RetryLater

WEEK = 7 * 24 * 3600


async def test_an_event_that_is_put_off_uses_no_attempt_and_holds_its_key(
    mesh: AsyncClient, name: str
) -> None:
    inbox, times = Inbox(), []

    async def handle(delivery: Delivery) -> None:
        await inbox(delivery)
        times.append(time.monotonic())
        if len(inbox) < 3:
            raise Defer(0.1)

    await mesh.publish_batch(name, [event("first", "k"), event("second", "k")])
    await mesh.consume(name, handle, group="g", max_attempts=1)
    await until(lambda: len(inbox) == 4)
    assert inbox.data == ["first", "first", "first", "second"]
    assert {each.attempt for each in inbox} == {1}
    assert times[2] - times[0] >= 0.19


@pytest.mark.parametrize("verdict", [Defer, RetryLater])
async def test_a_week_is_the_longest_delay(
    server: Server, mesh: AsyncClient, name: str, verdict: Callable[[float], Exception]
) -> None:
    for delay in (WEEK + 1, math.inf, math.nan):
        with pytest.raises(ValueError, match=r"at most 604800 seconds \(7 days\)"):
            verdict(delay)
    inbox = Inbox()

    async def handle(delivery: Delivery) -> None:
        await inbox(delivery)
        raise verdict(WEEK)

    await mesh.publish(name, event("put off"))
    async with await mesh.consume(name, handle, group="g"):
        await until(lambda: inbox)
    [traced] = server.call("GET", f"/admin/trace?topic={name}&id={inbox[0].event.id}")["events"]
    retry_at = datetime.fromisoformat(traced["subscriptions"][0]["detail"].split()[-1])
    assert (retry_at - datetime.fromisoformat(traced["storedAt"])).days == 7


async def test_limits_are_set_and_taken_off(server: Server, mesh: AsyncClient, name: str) -> None:
    def stored() -> list[object]:
        found = server.call("GET", f"/admin/subscriptions/{consumer.subscription_id}")
        return [found["rateLimit"], found["concurrencyLimit"], found["fairBy"]]

    consumer = await mesh.consume(
        name,
        Inbox(),
        group="g",
        rate_limit={"per_second": 0.5, "burst": 2, "by": "tenant"},
        concurrency_limit={"max": 3},
        fair_by="tenant",
    )
    assert stored() == [{"perSecond": 0.5, "burst": 2, "by": "tenant"}, {"max": 3}, "tenant"]
    none = ConsumeOptions(rate_limit=None, concurrency_limit=None, fair_by=None, update=True)
    await mesh.consume(name, Inbox(), **(none | {"group": "g"}))
    assert stored() == [None, None, None]
    with pytest.raises(MeshError, match="tenantId"):
        await mesh.consume(name, Inbox(), fair_by="tenantId")


@pytest.mark.parametrize(
    ("options", "held_max"),
    [
        ({"rate_limit": {"per_second": 100_000, "burst": 1000}}, 2),
        ({"concurrency_limit": {"max": 1000}}, 2),
        ({"fair_by": "source"}, 4),
    ],
)
async def test_quick_handlers_earn_no_long_queue(
    server: Server, mesh: AsyncClient, name: str, options: ConsumeOptions, held_max: int
) -> None:
    quick, stalled = Inbox(), Gated()

    async def handle(delivery: Delivery) -> None:
        await (quick if len(quick) < 100 else stalled)(delivery)

    # The consumer is not the one that has set the options.
    async with await mesh.consume(name, Inbox(), **(options | {"group": "g"})):
        pass
    await mesh.publish_batch(name, map(event, range(300)))
    consumer = await mesh.consume(name, handle, group="g", concurrency=2)
    try:
        await until(lambda: len(stalled) == 2 and server.backlog(consumer.subscription_id) == 200)
        report = server.call("GET", f"/admin/subscriptions/{consumer.subscription_id}")
        assert report["inFlight"] <= held_max
    finally:
        stalled.gate.set()


async def test_a_limited_key_does_not_queue_behind_its_handler(
    server: Server, mesh: AsyncClient, name: str
) -> None:
    inbox = Gated()
    await mesh.publish_batch(name, (event(n, "k") for n in range(5)))
    consumer = await mesh.consume(
        name, inbox, group="g", rate_limit={"per_second": 1000, "burst": 10}
    )
    try:
        await until(lambda: inbox)
        report = server.call("GET", f"/admin/subscriptions/{consumer.subscription_id}")
        assert report["inFlight"] == 1
    finally:
        inbox.gate.set()
    await until(lambda: len(inbox) == 5)
    assert [(each.event.data, each.attempt) for each in inbox] == [(n, 1) for n in range(5)]
