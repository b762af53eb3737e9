"""The times at which events are due."""

import math
from datetime import UTC, datetime

from ._errors import MeshError
from ._options import DelayOptions, check_names, milliseconds

#: A time in RFC 3339, or a number of milliseconds from now.
Due = str | int


def due_of(options: DelayOptions) -> Due | None:
    if not options:
        return None
    check_names(options, DelayOptions)
    at, delay = options.get("deliver_at"), options.get("delay")
    if at is not None and delay is not None:
        raise MeshError("INVALID_REQUEST", "give deliver_at or delay, not both")
    if at is not None:
        return timestamp(at, "deliver_at")
    return None if delay is None else duration_ms(delay, "delay")


def timestamp(time: datetime | str, name: str) -> str:
    """In UTC and to the millisecond, so that times which the server takes as equal are equal."""
    try:
        parsed = datetime.fromisoformat(time.upper()) if isinstance(time, str) else time
        if isinstance(parsed, datetime) and parsed.utcoffset() is not None:
            return parsed.astimezone(UTC).isoformat(timespec="milliseconds")
    except (ValueError, OverflowError):
        pass
    raise MeshError(
        "INVALID_REQUEST",
        f"{name} must be a datetime with a time zone, or RFC 3339 such as 2026-01-31T09:30:00Z, "
        f"not {time!r}",
    )


def duration_ms(seconds: float, name: str) -> int:
    if not isinstance(seconds, int | float) or not 0 <= seconds < math.inf:
        raise MeshError(
            "INVALID_REQUEST", f"{name} must be a number of seconds, at least 0, not {seconds!r}"
        )
    return milliseconds(seconds)
