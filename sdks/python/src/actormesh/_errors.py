"""What the client raises, and what a handler may raise."""

import logging
from collections.abc import Mapping
from typing import Any

log = logging.getLogger("actormesh")

#: The codes of status 429 and 503. An error on a WebSocket comes without its status.
TRANSIENT_CODES = frozenset(
    {
        "ADMIN_LOCKED",
        "EARLIER_PUBLISH_FAILED",
        "FENCED",
        "MOVED",
        "OVERLOADED",
        "QUOTA_EXCEEDED",
        "RATE_LIMITED",
        "RESOLVER_FAILED",
        "STORAGE_FULL",
        "UNAVAILABLE",
        "WORKER_LOST",
    }
)
#: The longest that the server lets a consumer put an event off.
DELAY_DAYS_MAX = 7


class MeshError(Exception):
    """An expected failure. Branch on `code`; the text may change."""

    def __init__(
        self, code: str, message: str, index: int | None = None, retry_after: float | None = None
    ) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
        #: The place in its batch of the event that was refused.
        self.index = index
        #: Seconds until a limit has room again, where that is known.
        self.retry_after = retry_after

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"

    @property
    def is_transient(self) -> bool:
        """Whether the same call may succeed later without anybody changing anything."""
        return self.code in TRANSIENT_CODES


class TaskError(Exception):
    """Another agent's task came to rest without an answer."""

    def __init__(self, task_id: str, state: str, data: Any) -> None:
        super().__init__(task_id, state, data)
        self.task_id = task_id
        self.state = state
        #: What the agent said, such as the cause of its failure.
        self.data = data

    def __str__(self) -> str:
        said = "" if self.data is None else f": {self.data}"
        return f"the task {self.task_id} is {self.state}{said}"


class DeadLetter(Exception):
    """Raised by a handler, it dead-letters the event without further attempts."""


class RetryLater(Exception):
    """Raised by a handler, it uses an attempt and sets the seconds until the next one."""

    def __init__(self, delay: float, reason: str = "retry later") -> None:
        super().__init__(reason)
        self.delay = _checked_delay(delay)


class Defer(Exception):
    """Raised by a handler, it puts the event off for so many seconds, and uses no attempt."""

    def __init__(self, delay: float) -> None:
        super().__init__(delay)
        self.delay = _checked_delay(delay)


def _checked_delay(delay: float) -> float:
    seconds, longest = float(delay), DELAY_DAYS_MAX * 24 * 3600
    if not seconds <= longest:
        raise ValueError(
            f"the delay must be at most {longest} seconds ({DELAY_DAYS_MAX} days), not {delay}; "
            "to wait longer, publish the event again with a delay"
        )
    return max(0.0, seconds)


def error_from(body: Mapping[str, Any]) -> MeshError:
    # The routes of tasks have EventMesh's word in `error`, and the text in `message`.
    message = body.get("message") or body["error"]
    after_ms = body.get("retryAfterMs")
    return MeshError(body["code"], message, body.get("index"), after_ms and after_ms / 1000)


def closed_error() -> MeshError:
    return MeshError("INVALID_REQUEST", "this client is closed")


def reason_of(error: BaseException) -> str:
    try:
        return str(error) or type(error).__name__
    except Exception:
        return type(error).__name__
