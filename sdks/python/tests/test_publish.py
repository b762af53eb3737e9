import asyncio
import pickle
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any
from uuid import UUID

import pytest
from support import TOKEN, Inbox, Server, event, read, wire_to

from actormesh import AsyncClient, Client, Event, MeshError


async def test_the_same_event_is_stored_once(mesh: AsyncClient, name: str) -> None:
    one = event(1)
    first = await mesh.publish(name, one)
    assert not first.duplicate
    assert await mesh.publish(name, one) == replace(first, duplicate=True)
    assert not (await mesh.publish(name, event(1))).duplicate


async def test_order_holds_while_calls_wait_for_room(server: Server, name: str) -> None:
    async with AsyncClient(server.url, max_queued_bytes=2000) as mesh:
        receipts = await asyncio.gather(*(mesh.publish(name, event(n, "k")) for n in range(200)))
        assert [receipt.offset for receipt in receipts] == list(range(200))


async def test_a_full_queue_holds_the_caller_back(server: Server, name: str) -> None:
    async with AsyncClient(server.url, max_queued_bytes=1) as mesh:
        first = await mesh.submit(name, event())
        assert not first.done()
        await mesh.submit(name, event())
        assert first.done()
    assert server.stored(name) == 2


async def test_an_event_comes_out_as_it_went_in(mesh: AsyncClient, name: str) -> None:
    whole = Event(
        source="shop",
        type="order.placed",
        subject="é\u2028😀",
        time="2026-01-31T09:30:00.123456789+01:00",
        datacontenttype="application/json",
        dataschema="urn:order",
        partitionkey="k",
        extensions={"region": "eu", "rank": 7, "urgent": False},
        data={
            "ids": [2**63 - 1, -(2**63), 2**64 - 1],
            "text": "a\nb\x85\u2029\\\ud800",
            "no": None,
        },
    )
    sent = [whole, *(event(data, "k") for data in (bytes(range(256)), b"", "", 0, False, None))]
    await mesh.publish_batch(name, sent)
    assert [delivery.event for delivery in await read(mesh, name, len(sent))] == sent


async def test_each_value_survives_alone(mesh: AsyncClient, name: str) -> None:
    """Beside others, one value that needs the slower codec would take them all there."""
    values = [2**64 - 1, 2**64 + 1, -(2**63) - 1, 10**400, 0.1, -0.0, 5e-324, "\ud800", [None]]
    changed = [((1, None), [1, None]), ({1: 2}, {"1": 2}), (UUID(int=1), str(UUID(int=1)))]
    changed += [([UUID(int=1), Decimal(1)], [str(UUID(int=1)), 1])]
    pairs = [*zip(values, values, strict=True), *changed]
    await mesh.publish_batch(name, [event(sent, "k") for sent, _ in pairs])
    assert repr((await read(mesh, name, len(pairs))).data) == repr([got for _, got in pairs])


async def test_numbers_keep_their_spelling_on_request(server: Server, name: str) -> None:
    numbers = "[1.10,1e2,0.0000001,-0,-0.0,1E+400,9007199254740993,0.12345678901234567890123]"
    text = f'{{\n "specversion":"1.0","id":"1","source":"s","type":"t",\n "data":{numbers}}}\n'
    async with AsyncClient(server.url, exact_numbers=True) as mesh:
        await mesh.publish(name, text)
        [first] = await read(mesh, name, 1)
        assert first.event.data[0] + 1 == Decimal("2.10")
        assert f"{first.event.data[1]} {first.event.data[0]:.1f}" == "1e2 1.1"
        await mesh.publish(f"{name}-copy", pickle.loads(pickle.dumps(first.event)))
        [copy] = await read(mesh, f"{name}-copy", 1)
    assert f'"data":{numbers}' in first.raw
    assert f'"data":{numbers}' in copy.raw


async def test_a_decimal_and_a_datetime_are_written_out(mesh: AsyncClient, name: str) -> None:
    await mesh.publish(
        name, replace(event(Decimal("19.90")), time=datetime(2026, 1, 2, tzinfo=UTC))
    )
    [delivery] = await read(mesh, name, 1)
    assert '"data":19.90' in delivery.raw
    assert (delivery.event.data, delivery.event.time) == (19.9, "2026-01-02T00:00:00+00:00")
    assert type(delivery.event.data) is float


BAD: dict[str, Any] = {
    "no source": Event(source="", type="t"),
    "NaN": event(float("nan")),
    "infinity beside null": event([None, {"deep": float("inf")}]),
    "a datetime inside": event([datetime(2026, 1, 2, tzinfo=UTC)]),
    "a dataclass inside": event([event()]),
    "bytes of JSON": b'{"specversion":"1.0","id":"1","source":"s","type":"t"}',
    "a decimal NaN": event(Decimal("NaN")),
    "a set": event({1}),
    "bytes inside": event({"inner": b"abc"}),
    "no time zone": replace(event(), time=datetime(2026, 1, 2)),
    "an attribute as extension": replace(event(), extensions={"id": "2"}),
    "two objects": "{} {}",
    "a list": "[]",
    "a dict": {"source": "s", "type": "t"},
}


@pytest.mark.parametrize("kind", BAD)
async def test_a_bad_event_fails_alone(
    server: Server, mesh: AsyncClient, name: str, kind: str
) -> None:
    with pytest.raises(MeshError, match=r"\(event at index 1\)$") as caught:
        await mesh.publish_batch(name, [event(), BAD[kind], event()])
    assert (caught.value.code, caught.value.index) == ("INVALID_EVENT", 1)
    assert server.stored(name) == 2


async def test_a_bad_topic_harms_no_other(mesh: AsyncClient, name: str) -> None:
    bad = await mesh.submit("a+b", event())
    assert (await mesh.publish(name, event())).offset == 0
    with pytest.raises(MeshError, match="INVALID_NAME"):
        await bad


async def test_batches_shrink_to_the_limit_of_the_server(strict: Server, name: str) -> None:
    sizes = [1000] * 40 + [5000, 1000, 50_000, 1000]
    async with AsyncClient(strict.url, token=lambda: TOKEN) as mesh:
        futures = [await mesh.submit(name, event("x" * size, "k")) for size in sizes]
        outcomes = await asyncio.gather(*futures, return_exceptions=True)
    assert [getattr(each, "code", None) or getattr(each, "offset", None) for each in outcomes] == [
        *range(40),
        *("EVENT_TOO_LARGE", 40, "EVENT_TOO_LARGE", 41),
    ]


async def test_a_wrong_token_is_refused_at_once(strict: Server, name: str) -> None:
    async with AsyncClient(strict.url, token="wrong") as mesh:
        with pytest.raises(MeshError, match="UNAUTHORIZED"):
            await mesh.publish(name, event())
        with pytest.raises(MeshError, match="UNAUTHORIZED"):
            await mesh.consume(name, Inbox())


async def test_a_token_function_may_be_async(strict: Server, name: str) -> None:
    failures = [OSError("the vault is away")]

    async def token() -> str:
        await asyncio.sleep(0)
        if failures:
            raise failures.pop()
        return TOKEN

    async with AsyncClient(strict.url, token=token) as mesh:
        await mesh.publish(name, event("async", "k"))
        with Client(strict.url, token=token) as blocking:
            blocking.publish(name, event("blocking", "k"))
        assert (await read(mesh, name, 2)).data == ["async", "blocking"]


async def test_a_token_that_never_comes_is_named(strict: Server, name: str) -> None:
    never = asyncio.get_running_loop().create_future
    async with AsyncClient(strict.url, token=never, retry_for=0.1) as mesh:
        with pytest.raises(MeshError, match="UNAVAILABLE: no token"):
            await mesh.consume(name, Inbox())


async def test_a_rate_limit_only_slows_it(server: Server, mesh: AsyncClient, name: str) -> None:
    server.call("PUT", "/admin/ratelimit", {"topic": name, "capacity": 1, "rate": 20})
    assert [(await mesh.publish(name, event(n, "k"))).offset for n in range(4)] == [0, 1, 2, 3]


async def test_a_lost_confirmation_stores_nothing_twice(server: Server, name: str) -> None:
    async with wire_to(server) as wire, AsyncClient(wire.url, heartbeat=0.3) as mesh:
        await mesh.publish(name, event())
        wire.lose_answers()
        assert (await mesh.publish(name, event())).duplicate
    assert server.stored(name) == 2


async def test_it_moves_on_to_a_node_that_answers(server: Server, name: str) -> None:
    hangs_up = await asyncio.start_server(lambda _, writer: writer.close(), "127.0.0.1", 0)
    dead = f"http://127.0.0.1:{hangs_up.sockets[0].getsockname()[1]}"
    async with hangs_up:
        async with AsyncClient([dead, server.url]) as mesh:
            assert (await mesh.publish(name, event())).offset == 0
        async with AsyncClient([dead, server.url]) as mesh:
            assert await mesh.reply("nobody", event()) is False
        async with AsyncClient(dead, retry_for=0.2) as mesh:
            for future in [await mesh.submit(name, event()) for _ in range(3)]:
                with pytest.raises(MeshError, match=r"UNAVAILABLE: not confirmed within 0\.2 s"):
                    await future


async def test_a_closed_client_refuses(mesh: AsyncClient, name: str) -> None:
    await mesh.close()
    for call in (mesh.publish(name, event()), mesh.consume(name, Inbox()), mesh.ask(name, "hi")):
        with pytest.raises(MeshError, match="closed"):
            await call


@pytest.mark.parametrize("url", ["127.0.0.1:1", "ws://127.0.0.1", "http://u:p@127.0.0.1", []])
def test_a_bad_url_is_refused(url: str) -> None:
    with pytest.raises(MeshError, match="INVALID_CONFIG"):
        AsyncClient(url)
