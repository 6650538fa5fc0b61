"""How a client command ends: its exit status, and the failure that carries one."""

from enum import IntEnum
from typing import Any


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    USAGE = 2
    WAITING = 3
    CANCELLED = 4
    REFUSED = 5
    DENIED = 6
    UNAVAILABLE = 7
    INTERRUPTED = 130


class Failure(Exception):
    """The command cannot do its job. `kind` is the daemon's, where the daemon gave one."""

    def __init__(self, status: Exit, kind: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.kind = kind
        self.message = message

    def adding(self, advice: str) -> "Failure":
        return Failure(self.status, self.kind, f"{self.message} {advice}")


def exit_for(run: dict[str, Any]) -> Exit:
    ends = {"succeeded": Exit.OK, "failed": Exit.FAILED, "cancelled": Exit.CANCELLED}
    return ends.get(run["status"], Exit.WAITING)
