"""What an instruction tells the hooks about its accesses to memory."""

from enum import IntEnum
from typing import NamedTuple

from difftest.jit.pointers import Pointer
from difftest.jit.values import U64, Int

LARGEST_ACCESS = 1024  # bytes, of all its lanes together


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
