"""The ways in which a caller learns how its publishes have ended."""

import asyncio
import concurrent.futures
from collections.abc import Callable
from functools import partial
from typing import Any

from ._errors import MeshError
from ._events import DelayedReceipt, Receipt

AnyReceipt = Receipt | DelayedReceipt
#: Is told once how the publish of an event has ended. None means that the loop ended first.
Settle = Callable[[AnyReceipt | MeshError | None], None]


def settle_future(
    future: asyncio.Future[Any] | concurrent.futures.Future[Any],
    outcome: AnyReceipt | MeshError | None,
) -> None:
    if future.cancelled():
        return
    if isinstance(outcome, AnyReceipt):
        future.set_result(outcome)
    elif outcome:
        future.set_exception(outcome)
    else:
        future.cancel()


class Outcomes:
    """Those of the events of one call. They share a future, since one each would cost much more."""

    def __init__(self) -> None:
        self._outcomes: list[AnyReceipt | MeshError | None] = []
        self._open = 0
        self._are_all_in: asyncio.Future[None] | None = None

    def expect(self) -> Settle:
        index = len(self._outcomes)
        self._outcomes.append(None)
        self._open += 1
        return partial(self._settle, index)

    async def receipts(self) -> list[Any]:
        """Waits for all, and then raises the first failure."""
        if self._open:
            self._are_all_in = asyncio.get_running_loop().create_future()
            await self._are_all_in
        receipts = []
        for index, outcome in enumerate(self._outcomes):
            if isinstance(outcome, AnyReceipt):
                receipts.append(outcome)
            elif outcome:
                message = f"{outcome.message} (event at index {index})"
                raise MeshError(outcome.code, message, index) from outcome
            else:
                raise asyncio.CancelledError
        return receipts

    def _settle(self, index: int, outcome: AnyReceipt | MeshError | None) -> None:
        self._outcomes[index] = outcome
        self._open -= 1
        if self._open == 0 and self._are_all_in and not self._are_all_in.done():
            self._are_all_in.set_result(None)
