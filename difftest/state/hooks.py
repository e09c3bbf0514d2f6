"""How the recorder and checkers watch instructions. A hook emits IR into handlers, so an absent one costs nothing."""

from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from difftest.jit.pointers import Pointer
from difftest.jit.values import U32, U64, Int
from difftest.state.records import Barrier

if TYPE_CHECKING:
    from difftest.state.step import Step


class Space(IntEnum):
    GLOBAL = 0
    LDS = 1
    SCRATCH = 2


class LaneAccess(NamedTuple):
    space: Space
    addresses: Int  # one for each lane
    mask: U64  # the lanes that take part
    size: int
    data: Pointer  # lane i's bytes are at i * stride
    stride: int
    is_rare: bool = False  # not worth the code of a fast path


@dataclass(frozen=True)
class Hook:
    """A hook's repr is its key in the code cache. Registers are numbered as `records.FIRST_VECTOR_ID` says."""

    watches_alu: ClassVar[bool] = True  # if not, ALU instructions may be fused

    def read(self, step: "Step", register: U32, dwords: int) -> None:
        """Before the instruction writes anything."""

    def wrote_scalars(self, step: "Step", register: U32, dwords: int, values: Pointer) -> None:
        pass

    def wrote_vectors(self, step: "Step", register: U32, dwords: int, values: Pointer, mask: U64) -> None:
        pass

    def accessed_by_lane(self, step: "Step", access: LaneAccess, store: bool) -> None:
        pass

    def accessed_by_wave(self, step: "Step", space: Space, address: U64, size: U32, data: Pointer, store: bool) -> None:
        pass

    def overran_lds(self, step: "Step", addresses: Int, size: U32, mask: U64, store: bool) -> None:
        """These lanes were dropped, as their bytes lie outside the workgroup's LDS. A uniform address has mask 1."""

    def updating(self, step: "Step") -> None:
        """The accesses that follow are one atomic update, made by the wave as a whole."""

    def arrived(self, step: "Step", barrier: Barrier) -> None:
        """The wave signals or leaves a barrier, which has not counted that yet."""

    def awaits(self, step: "Step", barrier: Barrier, completions: U64) -> None:
        """The wave's next record runs once the barrier has completed so many times."""

    def ordered(self, step: "Step") -> None:
        """The instruction is an atomic or a coherent access, and its turn has come."""

    def ended(self, step: "Step") -> None:
        pass
