"""How many deliveries a consumer asks for."""

import math

#: Seconds of work that a consumer holds: enough for an ack's round trip, and little for its group.
READ_AHEAD = 0.25
#: A few quick events prove little, so the window grows in steps.
GROWTH_MAX = 4
#: The part of a window that the server gives only to keys with no event open.
HEADROOM_SHARE = 1 / 16
#: The highest `maxInFlight`. The server caps the window at the subscription's own.
WINDOW_MAX = 100_000


class ReadAheadWindow:
    """Sizes the window by how many events the handlers finish while they have work."""

    def __init__(self, concurrency: int, reads_ahead: bool) -> None:
        self.window = min(concurrency, WINDOW_MAX)
        self._concurrency = concurrency
        self._reads_ahead = reads_ahead
        #: The most events that may wait for a handler.
        self._ahead_max = 0
        self._running = 0
        self._handled = 0
        self._busy = 0.0
        self._counted_to = 0.0

    def follow(self, *, is_limited: bool, is_fair: bool) -> None:
        """Adapts to the subscription's options, which anybody may change at any time."""
        if is_limited or not self._reads_ahead:
            # A limit counts an event when it is sent. Those that waited would start in a burst.
            self._ahead_max = 0
        else:
            # What waits here goes before an event whose turn has come meanwhile.
            self._ahead_max = self._concurrency if is_fair else WINDOW_MAX
        self.window = min(self.window, self._concurrency + self._ahead_max)

    def window_with(self, held: int, keys: int) -> int:
        """With too few keys to keep the handlers busy, it adds the places kept for other keys."""
        if not self._ahead_max or keys >= self._concurrency:
            return self.window
        with_headroom = held + max(1, math.floor(held * HEADROOM_SHARE))
        return min(max(self.window, with_headroom), WINDOW_MAX)

    def started(self, now: float) -> None:
        if self._running == 0:
            self._counted_to = now
        self._running += 1

    def finished(self, now: float) -> None:
        self._running -= 1
        self._handled += 1
        self._busy += now - self._counted_to
        self._counted_to = now
        if not self._ahead_max or (self._handled < self.window and self._busy < READ_AHEAD):
            return
        ahead = min(math.ceil(self._handled * READ_AHEAD / max(0.001, self._busy)), self._ahead_max)
        self.window = min(self._concurrency + ahead, self.window * GROWTH_MAX, WINDOW_MAX)
        self._handled, self._busy = 0, 0.0
