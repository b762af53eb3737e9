"""JSON that keeps every value. orjson does what it can do exactly, and slower codecs the rest."""

import json
import math
from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from enum import Enum
from typing import Any, Self
from uuid import UUID

import orjson
import simplejson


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


def _float_unless_too_large(text: str) -> float | Number:
    value = float(text)
    return Number(text) if math.isinf(value) else value


def _as_orjson_writes(value: object) -> object:
    """It cannot be told to refuse these, and what data may hold must not depend on the codec."""
    if isinstance(value, UUID):
        return str(value)
    if isinstance(value, Enum):
        return value.value
    raise TypeError(f"Object of type {type(value).__name__} is not JSON serializable")


def _with_datetimes(value: object) -> object:
    return value.isoformat() if isinstance(value, datetime) else _as_orjson_writes(value)


def _encoder_with(default: Callable[[object], object]) -> simplejson.JSONEncoder:
    return simplejson.JSONEncoder(
        separators=(",", ":"),
        ensure_ascii=False,
        allow_nan=False,
        use_decimal=True,
        namedtuple_as_object=False,
        default=default,
        # Or else bytes inside of data would pass for text.
        encoding=None,  # type: ignore[arg-type]
    )


_encoder = _encoder_with(_as_orjson_writes)
_datetime_encoder = _encoder_with(_with_datetimes)
_exact_decoder = json.JSONDecoder(
    parse_float=Number, parse_int=lambda text: Number(text) if text == "-0" else int(text)
)
_decoder = json.JSONDecoder(parse_float=_float_unless_too_large)
_raw_number_decoder = json.JSONDecoder(parse_float=str, parse_int=str)

_ONLY_PLAIN_TYPES = (
    orjson.OPT_PASSTHROUGH_DATACLASS
    | orjson.OPT_PASSTHROUGH_DATETIME
    | orjson.OPT_PASSTHROUGH_SUBCLASS
)
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")
#: orjson rounds an integer beyond 64 bits, and each of those has at least so many digits.
_LONG_NUMBER = b"0" * 19


def to_json(value: object, *, writes_datetimes: bool = False) -> bytes:
    try:
        text = orjson.dumps(value, None, _ONLY_PLAIN_TYPES)
        # It writes NaN and the infinities as null, where they must be refused.
        if b"null" not in text or orjson.loads(text) == value:
            return text
    except TypeError:
        pass
    return to_utf8((_datetime_encoder if writes_datetimes else _encoder).encode(value))


def from_json(text: str, exact_numbers: bool) -> Any:
    """Reads JSON that holds a user's data."""
    if exact_numbers:
        return _exact_decoder.decode(text)
    try:
        utf8 = text.encode()
        if _LONG_NUMBER not in utf8.translate(_DIGITS_TO_ZERO):
            return orjson.loads(utf8)
    except ValueError:
        pass
    return _decoder.decode(text)


def outline_of(text: str) -> Any:
    """Reads JSON whose numbers do not matter. It takes any, but may round them or give text."""
    try:
        return orjson.loads(text)
    except ValueError:
        return with_numbers_as_text(text)


def with_numbers_as_text(text: str) -> Any:
    return _raw_number_decoder.decode(text)


def to_utf8(text: str) -> bytes:
    # UTF-8 cannot carry half a surrogate pair. Python's escape for one is also JSON's.
    return text.encode("utf-8", "backslashreplace")
