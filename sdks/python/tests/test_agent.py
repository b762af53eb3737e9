import asyncio
import json
import time
from collections.abc import AsyncIterator
from contextlib import closing
from http.client import HTTPConnection
from typing import Any

import pytest
from support import Server, event, until

from actormesh import (
    AskForInput,
    AsyncClient,
    AsyncTask,
    MeshError,
    Number,
    Progress,
    Refuse,
    TaskError,
)


def updates_of(server: Server, task_id: str) -> list[Any]:
    with closing(HTTPConnection("127.0.0.1", server.port)) as connection:
        connection.request("GET", f"/a2a/tasks/{task_id}/stream?lastEventId=0")
        lines = connection.getresponse().read().decode().split("\n")
    return [json.loads(line[5:]) for line in lines if line.startswith("data:")]


async def reaches(server: Server, task_id: str, state: str) -> Any:
    await until(lambda: server.task(task_id)["state"] == state)
    return server.task(task_id)


async def test_what_a_handler_gives_is_the_outcome(
    server: Server, mesh: AsyncClient, name: str
) -> None:
    async def handle(task: AsyncTask) -> object:
        outcomes = {"no": Refuse("never"), "odd": {1}, "none": None, "file": b"\x00\xff"}
        outcomes["huge"] = "x" * 4_000_000
        return {"twice": task.data["n"] * 2} if task.data else outcomes[task.text]

    await mesh.serve(name, handle, description="Doubles", card={"version": "2"}, deadline=60)
    card = server.call("GET", f"/a2a/agent-card?agent={name}")
    assert (card["description"], card["version"], card["status"]) == ("Doubles", "2", "online")
    assert await mesh.ask(name, {"n": 21}) == {"twice": 42}
    assert await mesh.ask(name, "none") is None
    assert await mesh.ask(name, "file") == {"parts": [{"raw": "AP8="}]}
    for text, outcome in {
        "no": "REJECTED: never",
        "other": "FAILED: 'other'",
        "odd": "FAILED: .*not JSON serializable",
        "huge": "FAILED: .*TOO_LARGE",
    }.items():
        with pytest.raises(TaskError, match=outcome):
            await mesh.ask(name, text)
    with pytest.raises(MeshError, match="UNKNOWN_AGENT"):
        await mesh.ask(f"{name}-not", "hi")


async def test_pieces_and_progress_arrive_in_order(
    server: Server, mesh: AsyncClient, name: str
) -> None:
    async def handle(task: AsyncTask) -> AsyncIterator[object]:
        yield Progress("counting")
        for number in range(1200):
            yield f"{number} "
        raise ValueError("ran out")

    await mesh.serve(name, handle)
    task_id = server.send_task(name, "go")
    task = await reaches(server, task_id, "FAILED")
    assert task["output"] == "".join(f"{number} " for number in range(1200))
    said = [each["data"] for each in updates_of(server, task_id) if "data" in each]
    assert said[-1202:] == ["counting", *(f"{number} " for number in range(1200)), "ran out"]


async def test_a_question_ends_the_turn(server: Server, mesh: AsyncClient, name: str) -> None:
    async def handle(task: AsyncTask) -> AsyncIterator[object]:
        if task.turn == 1:
            yield AskForInput("who?")
        yield f"{task.history[0]['parts'][0]['text']} {task.text}"

    await mesh.serve(name, handle)
    task_id = server.send_task(name, "hello")
    assert (await reaches(server, task_id, "INPUT_REQUIRED"))["data"] == "who?"
    server.send_task(name, "Ada", taskId=task_id)
    assert (await reaches(server, task_id, "COMPLETED"))["output"] == "hello Ada"


async def test_the_lease_is_held_and_a_stop_waits(
    server: Server, mesh: AsyncClient, name: str
) -> None:
    async def handle(task: AsyncTask) -> str:
        agent.stop()
        await asyncio.sleep(2.2)
        return "done"

    agent = await mesh.serve(name, handle, lease=1)
    task_id = server.send_task(name, "go")
    await agent.wait()
    task = server.task(task_id)
    assert (task["state"], task["taskEpoch"]) == ("COMPLETED", 1)


async def test_a_holder_that_lost_its_lease_changes_nothing(
    server: Server, mesh: AsyncClient, name: str
) -> None:
    runs: list[str] = []

    async def handle(task: AsyncTask) -> str:
        runs.append(task.id)
        if len(runs) > 1:
            return "fresh"
        while server.task(task.id)["taskEpoch"] == 1:
            time.sleep(0.05)  # noqa: ASYNC251 - no lease can be renewed meanwhile
        return "stale"

    await mesh.serve(name, handle, lease=1)
    assert await mesh.ask(name, "go") == "fresh"
    assert server.task(runs[0])["taskEpoch"] == 2


async def test_cancelling_reaches_down_to_the_child(
    server: Server, mesh: AsyncClient, name: str
) -> None:
    started: list[AsyncTask] = []
    cancelled: list[str] = []

    async def handle(task: AsyncTask) -> object:
        started.append(task)
        try:
            return await (task.ask(name, "child") if task.text == "parent" else asyncio.Future())
        except asyncio.CancelledError:
            cancelled.append(task.text)
            raise

    await mesh.serve(name, handle)
    asking = asyncio.create_task(mesh.ask(name, "parent"))
    await until(lambda: len(started) == 2)
    asking.cancel()
    await until(lambda: len(cancelled) == 2)
    parent, child = (server.task(task.id) for task in started)
    assert (parent["state"], child["state"]) == ("CANCELLED", "CANCELLED")
    assert (child["parentTaskId"], child["contextId"]) == (started[0].id, started[0].context_id)


async def test_what_is_no_task_is_dead_lettered(
    server: Server, mesh: AsyncClient, name: str
) -> None:
    async def handle(task: AsyncTask) -> None:
        raise AssertionError

    inbox = f"a2a/v1/agent/request/{name}"
    await mesh.serve(name, handle)
    await mesh.publish(inbox, event())
    [letter] = await until(lambda: server.dead_letters(inbox))
    assert "no task" in letter["reason"]


async def test_a_task_keeps_its_numbers(server: Server, mesh: AsyncClient, name: str) -> None:
    async def echo(task: AsyncTask) -> object:
        return task.data

    texts = ["1746714878034235397", "1.10", "1e400", "-0", "0.12345678901234567890123"]
    numbers = [Number(text) for text in texts]
    async with AsyncClient(server.url, exact_numbers=True) as exact:
        await exact.serve(name, echo)
        assert [str(number) for number in await exact.ask(name, numbers)] == texts
    await mesh.serve(f"{name}-plain", echo)
    answer = await mesh.ask(f"{name}-plain", numbers[:3])
    assert answer == [1746714878034235397, 1.1, Number("1e400")]
