"""A memory access as the checks see it, and the cells that remember who touched each byte."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from difftest.hazards.native.shadow import Cells
from difftest.jit.builder import builder
from difftest.jit.control import Variable, count, loop, set_bits, when
from difftest.jit.layout import Array, Field, Layout
from difftest.jit.pointers import Pointer
from difftest.jit.values import U32, U64, Bool

BATCH = 8
_SHORTEST_PERIOD = 16  # lanes


class Stretch(NamedTuple):
    address: U64
    size: U64


class Access(Layout):
    """One that the wave makes as a whole has only lane 0."""

    addresses = Array(U64, 64)
    mask = Field(U64)
    size = Field(U64)
    space = Field(U32)
    stores = Field(U32)

    def stretches(self, lanes: int) -> Iterator[Stretch]:
        """A run-time loop, in which lanes that adjoin are one, and most that repeat another are left out."""
        addresses, mask, size = self.addresses.load(U64, lanes), self.mask, self.size
        for width in range(lanes // 2, _SHORTEST_PERIOD - 1, -_SHORTEST_PERIOD):
            earlier = addresses.shuffle([*range(width), *range(lanes - width)])
            mask &= ~((addresses == earlier).mask() & self.mask << width)
        gaps = addresses - addresses.shuffle([0, *range(lanes - 1)])
        joined = ((gaps == size) | (gaps == 0)).mask() & mask & mask << 1
        for lane in set_bits(mask & ~joined):
            last = lane + (~(joined >> lane >> 1)).trailing_zeros().to(U32)
            first = self.addresses.item(U64, lane)
            yield Stretch(first, self.addresses.item(U64, last) - first + size)

    def lanes_at(self, address: U64) -> U64:
        """For reports: a loop makes less code than a vector does."""
        found = Variable(U64.of(0))
        for lane in set_bits(self.mask):
            found.value |= (address - self.addresses.item(U64, lane) < self.size).mask() << lane
        return found.value


def same_bytes(first: Pointer, second: Pointer, size: U64) -> Bool:
    return U32(builder().call("i32", "memcmp", ("ptr", first.ir), ("ptr", second.ir), ("i64", size.ir))) == 0


def plane(cells: Cells, number: U32 | int) -> Pointer:
    return cells.planes + cells.stride * (number.to(U64) if isinstance(number, U32) else number)


def covering(cells: Cells, offset: U64, size: U64, batched: Callable[[U64], Bool] | None = None) -> Iterator[U64]:
    """A run-time loop over the cells of some bytes. Cells start large, and split when an access would cut one.

    `batched` is offered BATCH cells at a time first, and says whether it has dealt with them.
    """
    alignment = (offset | size).trailing_zeros()
    with when(alignment < cells.shift, likely=False):
        _split(cells, alignment)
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
