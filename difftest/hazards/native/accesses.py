"""A memory access as the checks see it, and the cells that remember who touched each byte."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from difftest.hazards.native.shadow import Cells, Shadow
from difftest.jit.builder import builder
from difftest.jit.control import Variable, count, loop, set_bits, when
from difftest.jit.layout import Array, Field, Layout
from difftest.jit.pointers import Pointer
from difftest.jit.values import U32, U64, Bool, Int
from difftest.state.hooks import Space
from difftest.state.records import Wave

BATCH = 8
_MOST_PLANES = 64
_SHORTEST_PERIOD = 16  # lanes


class Stretch(NamedTuple):
    address: U64
    size: U64


class Access(Layout):
    """One that the wave makes as a whole has only lane 0. Each routine is compiled for one space and direction."""

    mask = Field(U64)
    size = Field(U64)
    addresses = Array(U64, 64)  # dwords, but for global memory

    def __init__(self, pointer: Pointer, space: Space, stores: bool, lanes: int) -> None:
        super().__init__(pointer)
        self.space, self.stores, self.lanes = space, stores, lanes
        self.width: type[Int] = U64 if space is Space.GLOBAL else U32

    @property
    def used_bytes(self) -> int:
        return self.offset_of("addresses") + self.lanes * self.width.bits // 8

    def by_lane(self) -> Int:
        return self.addresses.load(self.width, self.lanes)

    def address(self, lane: Int) -> U64:
        return self.addresses.item(self.width, lane).to(U64)

    def lanes_past(self, limit: U32) -> U64:
        return self.mask & (self.by_lane() >= limit.saturating_sub(self.size.to(U32) - 1)).mask()

    def stretches(self) -> Iterator[Stretch]:
        """A run-time loop, in which lanes that adjoin are one, and most that repeat another are left out."""
        addresses, mask, size, lanes = self.by_lane(), Variable(self.mask), self.size, self.lanes
        gaps = addresses - addresses.shuffle([0, *range(lanes - 1)])
        follows_on = (gaps == size.to(self.width)).mask()
        adjoins = Variable(follows_on)
        with when(mask.value & ~follows_on > 1):
            adjoins.value |= (gaps == 0).mask()
            for period in range(lanes // 2, _SHORTEST_PERIOD - 1, -_SHORTEST_PERIOD):
                earlier = addresses.shuffle([*range(period), *range(lanes - period)])
                mask.value &= ~((addresses == earlier).mask() & self.mask << period)
        joined = adjoins.value & mask.value & mask.value << 1
        for lane in set_bits(mask.value & ~joined):
            last = lane + (~(joined >> lane >> 1)).trailing_zeros().to(U32)
            first = self.address(lane)
            yield Stretch(first, self.address(last) - first + size)

    def lanes_at(self, address: U64) -> U64:
        """For reports: a loop makes less code than a vector does."""
        found = Variable(U64.of(0))
        for lane in set_bits(self.mask):
            found.value |= (address - self.address(lane) < self.size).mask() << lane
        return found.value


def same_bytes(first: Pointer, second: Pointer, size: U64) -> Bool:
    return U32(builder().call("i32", "memcmp", ("ptr", first.ir), ("ptr", second.ir), ("i64", size.ir))) == 0


def plane(cells: Cells, number: U32 | int) -> Pointer:
    return cells.planes + cells.stride * (number.to(U64) if isinstance(number, U32) else number)


def lds_planes(waves: int) -> int:
    return min(1 + 2 * waves, _MOST_PLANES)


def read_plane(shadow: Shadow, is_copy: Bool) -> U32:
    """The number of the plane for the wave's reads of LDS."""
    return (1 + 2 * Wave(shadow.real).index + is_copy.to(U32)).min(_MOST_PLANES - 1)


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
