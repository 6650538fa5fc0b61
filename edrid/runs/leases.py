"""How others learn that a daemon has died with work in its memory."""

from typing import NamedTuple

from edrid.runs.store import Transaction


class Lease(NamedTuple):
    """A run's execution under one epoch, or with `holder` a wait for approvals."""

    run_id: str
    epoch: int = 0
    holder: str | None = None


class Leases:
    """A daemon that is alone needs none: whatever its next start finds unfinished was its own."""

    async def open(self) -> None: ...

    async def close(self) -> None: ...

    async def take(self, tx: Transaction, lease: Lease) -> None:
        """From the commit on, keep it alive."""

    def end(self, lease: Lease, *, settled: bool) -> None:
        """Unless its work is `settled`, some daemon will clear up as after a crash."""

    def unbroken_since(self, moment: float) -> bool:
        """Whether no lease of this daemon can have run out since that `time.monotonic()`."""
        return True
