import asyncio

import pytest
from support import Inbox, Server, event, until, wire_to

from actormesh import AsyncClient, Delivery, MeshError


async def test_each_request_gets_its_own_reply(mesh: AsyncClient, name: str) -> None:
    async def echo(delivery: Delivery) -> None:
        await mesh.reply(delivery.event, event(delivery.event.data))

    topic = f"{name} & é/%41"
    await mesh.consume(topic, echo, group="g")
    data = [b"\x00\xff", 2**63 - 1, *range(150)]
    text = ' {"specversion":"1.0","id":"1","source":"s","type":"t","data":"{"}'
    requests = [mesh.request(topic, event(one)) for one in data]
    replies = await asyncio.gather(*requests, mesh.request(topic, text))
    assert [reply.data for reply in replies] == [*data, "{"]


async def test_a_late_reply_finds_nobody(mesh: AsyncClient, name: str) -> None:
    inbox = Inbox()
    await mesh.consume(name, inbox, group="g")
    with pytest.raises(MeshError, match="REPLY_TIMEOUT"):
        await mesh.request(name, event(), timeout=0.3)
    await until(lambda: inbox)
    assert await mesh.reply(inbox[0].event, event()) is False
    with pytest.raises(MeshError, match="no request"):
        await mesh.reply(event(), event())


async def test_a_request_that_is_sent_again_is_stored_once(
    server: Server, mesh: AsyncClient, name: str
) -> None:
    inbox = Inbox()
    await mesh.consume(name, inbox, group="g")
    async with wire_to(server) as wire, AsyncClient(wire.url) as far:
        asking = asyncio.create_task(far.request(name, event()))
        await until(lambda: inbox)
        wire.cut()
        while not asking.done():
            await mesh.reply(inbox[0].event, event("answer"))
        assert asking.result().data == "answer"
    assert server.stored(name) == 1


async def test_closing_ends_the_wait(mesh: AsyncClient, name: str) -> None:
    inbox = Inbox()
    await mesh.consume(name, inbox, group="g")
    asking = asyncio.create_task(mesh.request(name, event()))
    await until(lambda: inbox)
    await mesh.close()
    with pytest.raises(MeshError, match="closed"):
        await asking
