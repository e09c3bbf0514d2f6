"""What a device needs of a program that goes on while its kernels run."""

from collections.abc import Iterable
from typing import Protocol


class Host(Protocol):
    """No wave runs during a call, so the host may add buffers and change their bytes. It must not free any."""

    resident_waves: int  # that the GPU which it believes in holds at once

    def take_turn(self, stalled_seconds: float) -> bool:
        """The launch has done nothing new for so long. Says whether the host may yet let it go on."""

    def provide(self, addresses: Iterable[int]) -> bool:
        """An instruction has found nothing at these. Says whether it has now mapped any."""
