"""Changes what one dynamic instruction did: to plant a fault, or to adopt a captured value."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from difftest.trace.row import Access
from difftest.workload.model import Dim3


class View(Protocol):
    """The instruction that has just taken effect. The setters change the machine and the recorded row alike."""

    def written(self) -> dict[str, NDArray[np.uint32]]:
        """What each register that it wrote now holds."""

    def set_register(self, name: str, values: ArrayLike) -> None:
        """For a register that it wrote. Lanes that it did not write stay as they are."""

    def set_stored(self, access: int, data: bytes) -> None:
        """For a store, by its index in the row's `memory`, with data laid out as it is there."""

    def accesses(self) -> list[Access]:
        """The row's `memory`."""

    def note_moved(self, access: int, lanes: NDArray[np.int64], data: NDArray[np.uint8]) -> None:
        """Changes only the row: what these lanes loaded or stored."""


@dataclass(frozen=True)
class Intervention:
    dispatch: int
    workgroup: Dim3
    wave: int
    step: int
    act: Callable[[View], None]
    pc: int | None = None  # if given, nothing happens unless that step was a recorded one at this pc
