"""Schedules, and the requests that put, read and cancel them."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from urllib.parse import quote, urlencode

from ._errors import MeshError
from ._events import Event, Publishable, encode_event, event_from
from ._json import from_json, to_json
from ._options import ScheduleOptions, check_names
from ._times import duration_ms, timestamp
from ._transport import Transport

PATH = "/events/schedules"


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """A named event that is published once, at `at`, or again and again, by `every` or `cron`."""

    name: str
    topic: str
    event: Event
    at: datetime | None
    every: float | None
    cron: str | None
    timezone: str | None
    #: None if it will not fire again.
    next_at: datetime | None
    last_fired_at: datetime | None
    #: Why its firings are skipped, if they are.
    paused_for: str | None


@dataclass(frozen=True, slots=True)
class Cancellation:
    """Whether a schedule was stopped, and whether it had fired before."""

    cancelled: bool
    fired: bool
    fired_at: datetime | None


async def put(
    transport: Transport, topic: str, name: str, event: Publishable, options: ScheduleOptions
) -> Schedule:
    timing = _timing_of(options)
    if "everyMs" in timing or "cron" in timing:
        # Each firing gets its own. Generated ones would make every put of the schedule a change.
        text = encode_event(event, {"id": name}, without=("id", "time"))
    else:
        text = encode_event(event, {"id": str(uuid.uuid4())})
    body = b'%b,"event":%b}' % (to_json(timing)[:-1], text)
    answer = await transport.call(_path_of(topic, name), body, method="PUT")
    return _schedule_from(from_json(answer, transport.exact_numbers))


async def get(transport: Transport, topic: str, name: str) -> Schedule | None:
    answer = await _if_found(transport, "GET", topic, name)
    return None if answer is None else _schedule_from(answer)


async def cancel(transport: Transport, topic: str, name: str) -> Cancellation:
    # A cancel that is sent again after a lost answer finds nothing, and has not failed.
    if (answer := await _if_found(transport, "DELETE", topic, name)) is None:
        return Cancellation(cancelled=False, fired=False, fired_at=None)
    return Cancellation(answer["cancelled"], answer["fired"], _time_from(answer["firedAt"]))


async def page(
    transport: Transport, topic: str, cursor: str | None
) -> tuple[list[Schedule], str | None]:
    """Some schedules, and the cursor of the next page if there is one."""
    query = {"topic": topic} if cursor is None else {"topic": topic, "cursor": cursor}
    text = await transport.call(f"{PATH}?{urlencode(query)}", method="GET")
    answer = from_json(text, transport.exact_numbers)
    return [_schedule_from(each) for each in answer["schedules"]], answer["next"]


async def _if_found(transport: Transport, method: str, topic: str, name: str) -> Any:
    try:
        answer = await transport.call(_path_of(topic, name), method=method)
    except MeshError as error:
        if error.code != "SCHEDULE_NOT_FOUND":
            raise
        return None
    return from_json(answer, transport.exact_numbers)


def _path_of(topic: str, name: str) -> str:
    # A URL takes these for steps in its path, however they are escaped.
    if name in ("", ".", ".."):
        raise MeshError("INVALID_NAME", f"a schedule's name must not be {name!r}")
    return f"{PATH}/{quote(name, safe='')}?{urlencode({'topic': topic})}"


def _timing_of(options: ScheduleOptions) -> dict[str, object]:
    check_names(options, ScheduleOptions)
    timing: dict[str, object] = {}
    if (at := options.get("at")) is not None:
        timing["at"] = timestamp(at, "at")
    if (delay := options.get("delay")) is not None:
        timing["delayMs"] = duration_ms(delay, "delay")
    if (every := options.get("every")) is not None:
        timing["everyMs"] = duration_ms(every, "every")
    if (cron := options.get("cron")) is not None:
        timing["cron"] = cron
    if len(timing) != 1:
        raise MeshError("INVALID_REQUEST", "give one of at, delay, every and cron")
    if (timezone := options.get("timezone")) is not None:
        # That of a ZoneInfo is its name.
        timing["timezone"] = str(timezone)
    return timing


def _schedule_from(body: Mapping[str, Any]) -> Schedule:
    return Schedule(
        name=body["name"],
        topic=body["topic"],
        event=event_from(body["event"]),
        at=_time_from(body.get("at")),
        every=body.get("everyMs") and body["everyMs"] / 1000,
        cron=body.get("cron"),
        timezone=body.get("timezone"),
        next_at=_time_from(body["nextAt"]),
        last_fired_at=_time_from(body["lastFiredAt"]),
        paused_for=body.get("pausedFor"),
    )


def _time_from(text: str | None) -> datetime | None:
    return None if text is None else datetime.fromisoformat(text)
