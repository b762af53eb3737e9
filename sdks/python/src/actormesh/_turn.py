"""One turn of a task: what a handler sees of it, and the updates that its results become."""

import base64
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

Change = Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class Turn:
    id: str
    context_id: str
    #: The first is 1.
    turn: int
    #: The caller's A2A message.
    message: Mapping[str, Any]
    #: The messages so far, this one included.
    history: Sequence[Mapping[str, Any]]

    @property
    def text(self) -> str:
        """The text parts of the caller's message, joined."""
        return "".join(part.get("text", "") for part in self.message["parts"])

    @property
    def data(self) -> Any:
        """Its first data part, if it has one."""
        return next((part["data"] for part in self.message["parts"] if "data" in part), None)


@dataclass(frozen=True)
class StatusUpdate:
    state: ClassVar[str]
    content: object = None


class Progress(StatusUpdate):
    """Yield it to say how the work is going. It is no part of the answer."""

    state = "working"


class AskForInput(StatusUpdate):
    """Return or yield it to end the turn with a question. The caller's answer begins the next."""

    state = "input-required"


class Refuse(StatusUpdate):
    """Return or yield it to reject the task."""

    state = "rejected"


class Failure(StatusUpdate):
    state = "failed"


def status_change(update: StatusUpdate) -> Change:
    if update.content is None:
        return {"state": update.state}
    parts = [_part_of(update.content)]
    message = {"messageId": uuid.uuid4().hex, "role": "ROLE_AGENT", "parts": parts}
    return {"state": update.state, "message": message}


class AnswerBuilder:
    """Makes a change of each thing that a handler gives."""

    def __init__(self, turn: int) -> None:
        # The same after a lease has run out, so that the new answer replaces the unfinished one.
        self._artifact_id = f"answer-{turn}"
        self._has_begun = False

    def change_for(self, given: object, *, is_last: bool) -> Change:
        if isinstance(given, StatusUpdate):
            return status_change(given)
        artifact = {"artifactId": self._artifact_id, "parts": [_part_of(given)]}
        chunk = {"artifact": artifact, "append": self._has_begun}
        self._has_begun = True
        return {**chunk, "lastChunk": True, "state": "completed"} if is_last else chunk


def _part_of(content: object) -> Mapping[str, object]:
    if isinstance(content, bytes | bytearray):
        return {"raw": base64.b64encode(content).decode()}
    return {"text": content} if isinstance(content, str) else {"data": content}
