"""The classes of the cloudevents package. Its 2.x releases keep those of 1.x under `v1`."""

import base64
import json
import subprocess
import sys
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, timezone
from typing import Any

import pytest
from cloudevents.core.formats.json import JSONFormat
from cloudevents.core.v1.event import CloudEvent
from cloudevents.v1.http import CloudEvent as HttpEvent
from cloudevents.v1.pydantic.v2 import CloudEvent as PydanticEvent
from support import read

from actormesh import AsyncClient, Client, Delivery, MeshError

TIME = datetime(2026, 1, 31, 9, 30, 0, 5, timezone(timedelta(hours=1)))
WRITTEN = "2026-01-31T09:30:00.000005+01:00"


@pytest.mark.parametrize("kind", [CloudEvent, HttpEvent, PydanticEvent])
async def test_it_arrives_whole(mesh: AsyncClient, name: str, kind: Callable[..., Any]) -> None:
    plain = {"source": "shop", "type": "paid", "partitionkey": "k", "rank": 7, "urgent": False}
    given = {**plain, "time": TIME, "due": TIME, "mac": b"\xff\x00", "unset": None}
    written = {**plain, "specversion": "1.0", "time": WRITTEN, "due": WRITTEN, "mac": "/wA="}
    binary = bytes(range(256))
    members_by_data: list[tuple[object, dict[str, object]]] = [
        ({"id": 2**64 + 1, "at": TIME}, {"data": {"id": 2**64 + 1, "at": WRITTEN}}),
        (binary, {"data_base64": base64.b64encode(binary).decode()}),
        ("", {"data": ""}),
        (None, {}),
    ]
    events = [kind(dict(given), data) for data, _ in members_by_data]
    await mesh.publish_batch(name, events)
    assert (await mesh.publish(name, events[0])).duplicate
    assert [json.loads(each.raw) for each in await read(mesh, name, len(events))] == [
        {**written, "id": sent.get_attributes()["id"], **members}
        for sent, (_, members) in zip(events, members_by_data, strict=True)
    ]


async def test_what_the_mesh_cannot_take_is_named(mesh: AsyncClient, name: str) -> None:
    with pytest.raises(MeshError, match=r"INVALID_EVENT.*its due has no time zone"):
        await mesh.publish(
            name, CloudEvent({"source": "s", "type": "t", "due": datetime(2026, 1, 2)})
        )
    with pytest.raises(MeshError, match=r"INVALID_EVENT.*0\.3"):
        await mesh.publish(name, HttpEvent({"source": "s", "type": "t", "specversion": "0.3"}))


def test_it_serves_as_request_and_reply(blocking: Client, name: str) -> None:
    def answer(delivery: Delivery) -> None:
        request = JSONFormat().read(None, delivery.raw)
        blocking.reply(request, HttpEvent({"source": "s", "type": "t"}, request.get_data()))

    blocking.consume(name, answer, group="g")
    question = CloudEvent({"source": "s", "type": "t", "time": datetime.now(UTC)}, b"\x00")
    assert blocking.request(name, question).data == b"\x00"


def test_the_client_does_not_import_the_package() -> None:
    program = "import sys, actormesh; assert 'cloudevents' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)
