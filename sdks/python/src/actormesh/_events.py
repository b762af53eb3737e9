"""Events, and their JSON."""

import base64
import json
import math
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from datetime import datetime
from decimal import Decimal
from functools import cached_property
from typing import Any, Self

import simplejson

from ._errors import MeshError


class Number(Decimal):
    """A `Decimal` that keeps its spelling, such as `1e2`, when it is printed or published."""

    __slots__ = ("_text",)
    _text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number._text = text
        return number

    def __str__(self) -> str:
        return self._text

    def __format__(self, specifier: str, *context: Any) -> str:
        return super().__format__(specifier, *context) if specifier else self._text

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        return type(self), (self._text,)


@dataclass(frozen=True, kw_only=True, slots=True)
class Event:
    """A CloudEvent. Its `id` is fixed when it is made, so publishing it again is a retry."""

    source: str
    type: str
    #: Any JSON, or bytes.
    data: Any = None
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    subject: str | None = None
    #: An event that was received has it as it was written.
    time: str | datetime | None = None
    datacontenttype: str | None = None
    dataschema: str | None = None
    partitionkey: str | None = None
    extensions: Mapping[str, str | int | bool] = field(default_factory=dict)


#: An `Event`, or the JSON text of a whole event, which is sent as it is.
Publishable = Event | str

_ATTRIBUTES = tuple(each.name for each in fields(Event) if each.name not in ("data", "extensions"))
_NOT_EXTENSIONS = frozenset({*_ATTRIBUTES, "specversion", "data", "data_base64"})


@dataclass(frozen=True, slots=True)
class Receipt:
    """Where an event is stored, and whether it was there already."""

    partition: int
    offset: int
    duplicate: bool


@dataclass(frozen=True, kw_only=True)
class Delivery:
    """One delivery of an event to a handler."""

    id: str
    topic: str
    partition: int
    offset: int
    #: The first is 1.
    attempt: int
    #: The event's exact JSON text.
    raw: str
    traceparent: str | None = None
    tracestate: str | None = None
    _exact_numbers: bool = field(default=False, repr=False)

    # Read in the handler, so that a number which Python refuses fails only its own event.
    @cached_property
    def event(self) -> Event:
        return decode_event(self.raw, self._exact_numbers)


def _float_unless_too_large(text: str) -> float | Number:
    value = float(text)
    return Number(text) if math.isinf(value) else value


_encoder = simplejson.JSONEncoder(
    separators=(",", ":"),
    ensure_ascii=False,
    allow_nan=False,
    use_decimal=True,
    namedtuple_as_object=False,
    # Or else bytes inside of data would pass for text.
    encoding=None,  # type: ignore[arg-type]
)
_exact_decoder = json.JSONDecoder(
    parse_float=Number, parse_int=lambda text: Number(text) if text == "-0" else int(text)
)
_decoder = json.JSONDecoder(parse_float=_float_unless_too_large)
_raw_number_decoder = json.JSONDecoder(parse_float=str, parse_int=str)


def to_json(value: object) -> bytes:
    return _to_utf8(_encoder.encode(value))


def from_json(text: str, exact_numbers: bool) -> Any:
    """Reads JSON that holds a user's data."""
    return (_exact_decoder if exact_numbers else _decoder).decode(text)


def encode_event(event: Publishable, defaults: Mapping[str, str] | None = None) -> bytes:
    """The event's JSON, with those of the default attributes that it lacks."""
    try:
        if isinstance(event, Event):
            return to_json({**(defaults or {}), **_members_of(event)})
        members = _raw_number_decoder.decode(event)
        if not isinstance(members, dict):
            raise TypeError("it must be one object")
    except (TypeError, ValueError, RecursionError) as cause:
        raise MeshError("INVALID_EVENT", f"the event cannot be sent as JSON: {cause}") from cause
    lacking = {name: value for name, value in (defaults or {}).items() if name not in members}
    text = _to_utf8(event)
    return text.replace(b"{", to_json(lacking)[:-1] + b",", 1) if lacking and members else text


def decode_event(text: str, exact_numbers: bool) -> Event:
    members = from_json(text, exact_numbers)
    binary = members.get("data_base64")
    return Event(
        data=members.get("data") if binary is None else base64.b64decode(binary),
        extensions={name: members[name] for name in members if name not in _NOT_EXTENSIONS},
        **{name: members.get(name) for name in _ATTRIBUTES},
    )


def key_of(text: str) -> str:
    """An event's key as the server compares it, or "" if it has none."""
    key = _raw_number_decoder.decode(text).get("partitionkey")
    return json.dumps(key) if isinstance(key, bool) else key or ""


def _members_of(event: Event) -> dict[str, object]:
    if taken := _NOT_EXTENSIONS.intersection(event.extensions):
        raise ValueError(f"{min(taken)} cannot be an extension")
    members = {"specversion": "1.0", **{name: getattr(event, name) for name in _ATTRIBUTES}}
    if isinstance(event.time, datetime):
        if event.time.utcoffset() is None:
            raise ValueError("its time has no time zone")
        members["time"] = event.time.isoformat()
    members.update(event.extensions)
    if isinstance(event.data, bytes | bytearray | memoryview):
        members["data_base64"] = base64.b64encode(bytes(event.data)).decode()
    else:
        members["data"] = event.data
    return {name: value for name, value in members.items() if value is not None}


def _to_utf8(text: str) -> bytes:
    # UTF-8 cannot carry half a surrogate pair. Python's escape for one is also JSON's.
    return text.encode("utf-8", "backslashreplace")
