"""A memory access as the checks see it."""

from collections.abc import Iterator
from typing import NamedTuple

from difftest.hazards.native.shadow import ClusterShadow, Marker, Shadow
from difftest.jit.builder import builder
from difftest.jit.control import Variable, loop, set_bits, when
from difftest.jit.layout import Array, Field, Layout
from difftest.jit.pointers import Pointer
from difftest.jit.shapes import Offsets
from difftest.jit.values import U32, U64, Bool, Int
from difftest.state.hooks import Space
from difftest.state.records import Extent, LaunchRecord, WaveRecord
from difftest.state.windows import region_of

_SHORTEST_PERIOD = 16  # lanes
_FAR = 256  # bytes


class Stretch(NamedTuple):
    address: U64
    size: U64


class HotLoads(NamedTuple):
    """One or more in hot code, which are known to find the same bytes in the twin."""

    space: Space
    traits: U32  # of any of them
    accesses: int
    region: Extent | None = None  # of global memory
    end: U32 = U32.of(0)  # in LDS or scratch, they reach no further


class PassedRead(NamedTuple):
    """Such a load from LDS, which no checker minds."""

    mark: Marker
    later: int  # its place in the queue, after the latest that has entered
    lanes: int
    addresses: U32  # only the lowest, if there are offsets from that
    offsets: Offsets | None
    size: U32
    mask: U64


class WaveAccess(Layout):
    """One that the wave makes as a whole has only lane 0. Each routine is compiled for one space and direction."""

    mask = Field(U64)
    size = Field(U64)
    token = Field(U64)  # these three are for whoever keeps a copy
    lowest = Field(U32)
    offsets = Field(Pointer)
    _rest_of_line = Array(U64, 3)
    addresses = Array(U64, 64)  # dwords, but for global memory

    queue: U32  # in which it completes

    def __init__(self, pointer: Pointer, space: Space, stores: bool, lanes: int) -> None:
        super().__init__(pointer)
        self.space, self.stores, self.lanes = space, stores, lanes
        self.width: type[Int] = U64 if space is Space.GLOBAL else U32

    def by_lane(self) -> Int:
        return self.addresses.load(self.width, self.lanes)

    def address(self, lane: Int) -> U64:
        return self.addresses.item(self.width, lane).to(U64)

    def lanes_past(self, limit: U32) -> U64:
        return self.mask & (self.by_lane() >= limit.saturating_sub(self.size.to(U32) - 1)).mask()

    def is_scattered(self) -> Bool:
        """A guess from two lanes."""
        distance = self.address(U32.of(1)) - self.address(U32.of(0))
        return (self.mask & 3 == 3) & (distance + _FAR > 2 * _FAR)

    def stretches(self) -> Iterator[Stretch]:
        """A run-time loop, in which lanes that adjoin are one, and most that repeat another are left out."""
        mask, joined, size = Variable(self.mask), Variable(U64.of(0)), self.size
        with when(self.mask != 1):
            mask.value, joined.value = self._distinct_and_joined()
        for lane in set_bits(mask.value & ~joined.value):
            last = lane + (~(joined.value >> lane >> 1)).trailing_zeros().to(U32)
            first = self.address(lane)
            yield Stretch(first, self.address(last) - first + size)

    def _distinct_and_joined(self) -> tuple[U64, U64]:
        """The lanes that are not left out, and those of them that adjoin the one before."""
        addresses, mask, lanes = self.by_lane(), Variable(self.mask), self.lanes
        gaps = addresses - addresses.shuffle([0, *range(lanes - 1)])
        follows_on = (gaps == self.size.to(self.width)).mask()
        adjoins = Variable(follows_on)
        with when(mask.value & ~follows_on > 1):
            adjoins.value |= (gaps == 0).mask()
            for period in range(lanes // 2, _SHORTEST_PERIOD - 1, -_SHORTEST_PERIOD):
                earlier = addresses.shuffle([*range(period), *range(lanes - period)])
                mask.value &= ~((addresses == earlier).mask() & self.mask << period)
        return mask.value, adjoins.value & mask.value & mask.value << 1

    def lanes_at(self, address: U64) -> U64:
        """For reports: a loop makes less code than a vector does."""
        found = Variable(U64.of(0))
        for lane in set_bits(self.mask):
            found.value |= (address - self.address(lane) < self.size).mask() << lane
        return found.value


def same_bytes(first: Pointer, second: Pointer, size: U64) -> Bool:
    return U32(builder().call("i32", "memcmp", ("ptr", first.ir), ("ptr", second.ir), ("i64", size.ir))) == 0


class Piece(NamedTuple):
    """Bytes of a writable region."""

    address: U64
    offset: U64
    size: U64
    region: Extent
    overwritten: Pointer | None = None  # for a store: plus `offset`, it is where the old bytes are kept

    @property
    def memory(self) -> Pointer:
        return self.region.host(0) + self.offset

    @property
    def in_twin(self) -> Pointer:
        """Where the twin stores them."""
        return self.region.host(1, store=True) + self.offset

    @property
    def old_bytes(self) -> Pointer:
        assert self.overwritten is not None
        return self.overwritten + self.offset

    def is_as_in_twin(self) -> Bool:
        return same_bytes(self.memory, self.in_twin, self.size)


def is_copied(region: Extent) -> Bool:
    """Whether the twin loads from a copy. It needs none of memory in which every byte is known to be the same."""
    return region.host(1) - region.host(0) != 0


def parts(piece: Piece, size: int) -> Iterator[Piece]:
    """A run-time loop, which cuts it at each multiple of a power of two."""
    offset, end = Variable(piece.offset), piece.offset + piece.size
    with loop() as scope:
        first, last = offset.value, end.min((offset.value | size - 1) + 1)
        yield piece._replace(address=piece.region.start + first, offset=first, size=last - first)
        offset.value = last
        scope.leave_if(last == end)


def piece_at(shadow: Shadow, stretch: Stretch) -> Iterator[Piece]:
    """At run time, one or none."""
    launch, end = LaunchRecord(WaveRecord(shadow.real).launch), stretch.address + stretch.size
    found = Variable(region_of(launch, stretch.address).pointer)
    with when(stretch.address - Extent(found.value).start >= Extent(found.value).size, likely=False):
        found.value = region_of(launch, end - 1).pointer  # a load may begin before its buffer
    region = Extent(found.value)
    address = stretch.address.max(region.start)
    offset = address - region.start
    with when(offset < region.writable):
        yield Piece(address, offset, (end - address).min(region.writable - offset), region)


def pieces(shadow: Shadow, access: WaveAccess) -> Iterator[Piece]:
    kept = Variable(ClusterShadow(shadow.group).overwritten)
    for stretch in access.stretches():
        for piece in piece_at(shadow, stretch):
            yield piece._replace(overwritten=kept.value + -piece.offset)
            kept.value += piece.size
