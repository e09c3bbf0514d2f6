"""The cells that remember who touched each byte."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from difftest.hazards.native.shadow import Shadow
from difftest.jit.control import Variable, count, loop, set_bits, when
from difftest.jit.layout import Field, Layout
from difftest.jit.pointers import Pointer
from difftest.jit.values import U32, U64, Bool
from difftest.state.records import WaveRecord

BATCH = 8
FIRST_SHIFT = 8  # cells start at 256 bytes: a dword from each lane of a wave
_MOST_PLANES = 64
Bytes = TypeVar("Bytes", int, U64)
Batched = Callable[[U64], Bool]  # gets the first cell, and says whether it has dealt with them all


class Cells(Layout):
    """Planes of 64-bit cells, each of which stands for 2 ** shift bytes of some memory."""

    planes = Field(Pointer)
    stride = Field(U64)
    used = Field(U64)  # a bit for each plane
    size = Field(U64)  # of the memory
    shift = Field(U64)
    has_duplicates = Field(U64)  # LDS whose planes of reads have also held stores


def plane_bytes(size: Bytes) -> Bytes:
    """Whole pages and five lines, so that planes fall in different cache sets."""
    return (size * 8 + 4095) // 4096 * 4096 + 5 * 64


def plane(cells: Cells, number: U32 | int) -> Pointer:
    return cells.planes + cells.stride * (number.to(U64) if isinstance(number, U32) else number)


def lds_planes(waves: int) -> int:
    return min(1 + 2 * waves, _MOST_PLANES)


def read_plane(shadow: Shadow, is_copy: Bool) -> U32:
    """The number of the plane for the wave's reads of LDS."""
    return (1 + 2 * WaveRecord(shadow.real).index + is_copy.to(U32)).min(_MOST_PLANES - 1)


def fits(cells: Cells, offset: U64, size: U64) -> Bool:
    """Whether the bytes cut no cell."""
    return (offset | size).trailing_zeros() >= cells.shift


def covering(cells: Cells, offset: U64, size: U64, batched: Batched | None = None) -> Iterator[U64]:
    """As `each_cell`. Cells start large, and split when an access would cut one."""
    with when(~fits(cells, offset, size), likely=False):
        _split(cells, (offset | size).trailing_zeros())
    yield from each_cell(cells, offset, size, batched)


def each_cell(cells: Cells, offset: U64, size: U64, batched: Batched | None) -> Iterator[U64]:
    """A run-time loop over the cells of some bytes. `batched` is offered BATCH cells at a time first."""
    index, end = Variable(offset >> cells.shift), (offset + size) >> cells.shift
    with loop() as scope:
        scope.leave_if(index.value >= end)
        if batched:
            with when(end - index.value & BATCH - 1 == 0), when(batched(index.value)):
                index.value += BATCH
                scope.repeat()
        yield index.value
        index.value += 1


def _split(cells: Cells, shift: U64) -> None:
    parts = U64.of(1) << cells.shift - shift
    for number in set_bits(cells.used):
        items, left = plane(cells, number), Variable(cells.size >> cells.shift)
        with loop() as downwards:
            downwards.leave_if(left.value == 0)
            left.value -= 1
            cell = items.item(U64, left.value)
            with when(cell != 0):  # so untouched pages stay untouched
                items.set_item(left.value, U64.of(0))
                for part in count(parts.to(U32)):
                    items.set_item(left.value * parts + part.to(U64), cell)
    cells.shift = shift
