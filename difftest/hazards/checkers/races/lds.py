"""Conflicting LDS accesses of which neither is known to be complete when the other is issued.

Plane 0 holds each byte's latest write. Each wave has two planes of its latest reads: by DS instructions, and by copies.
Reads that cannot conflict with anything so far wait in `read_log`, and most never get here.
"""

from collections.abc import Callable, Iterator

from difftest.hazards.checkers.races import flags, read_log
from difftest.hazards.checkers.races.cells import BATCH, Cells, covering, plane, read_plane
from difftest.hazards.checkers.races.flags import Role
from difftest.hazards.checkers.races.state import Encounter, WaveRaces
from difftest.hazards.native import clocks
from difftest.hazards.native.accesses import WaveAccess, same_bytes
from difftest.hazards.native.clocks import FLAGS, Token
from difftest.hazards.native.hits import report
from difftest.hazards.native.shadow import ClusterShadow, Shadow, Trait
from difftest.jit.control import Variable, block, set_bits, when
from difftest.jit.pointers import Pointer
from difftest.jit.values import U32, U64, Bool, select
from difftest.semantics.facts import Queue
from difftest.state.records import WaveRecord

_BY_ATOMIC, _BARRIER_WORD = FLAGS  # of a write
_DUPLICATE = FLAGS[0]  # of a read: it was a store of the same value as a concurrent one, and either will do for a load


class _LdsCheck:
    def __init__(self, shadow: Shadow, access: WaveAccess) -> None:
        self.shadow, self.access, self.cells = shadow, access, Cells(WaveRaces(shadow.state).lds_cells)
        self.token, self.clock, self.writes = Token.latest(shadow, access.queue), shadow.clock, self.cells.planes
        self.own_plane = read_plane(shadow, access.queue != Queue.LDS)
        self.reads = plane(self.cells, self.own_plane)
        self.ordered_stream = select(access.queue == Queue.ASYNC_LOAD, U32.of(-1), self.token.stream)
        self.first = access.address(access.mask.trailing_zeros())
        self.role = flags.take_role(shadow, access, self.writes.item(U64, self.first >> self.cells.shift) != 0)

    def each_cell(self, batched: Callable[[U64], Bool]) -> Iterator[tuple[U64, Token]]:
        for address, size in self.access.stretches():
            for cell in covering(self.cells, address, size, batched):
                yield cell, Token(self.writes.item(U64, cell))

    def follows(self, other: Token) -> Bool:
        return other.is_within(self.clock) | (other.stream == self.ordered_stream) | (other.bits == self.token.bits)

    def conflicts(self, other: Token) -> Bool:
        result = Variable(~self.follows(other))
        with when(result.value, likely=False):
            result.value = ~flags.pair(self.shadow, self.role, other)
        return result.value

    def follows_batch(self, place: Pointer) -> Bool:
        """It may say no wrongly: it only knows plain accesses from one queue."""
        batch = Token(place.load(U64, BATCH))
        sample = Token(place.load(U64).max(place.item(U64, BATCH - 1)))
        known = select(sample.stream == self.ordered_stream, U32.of(-1), self.clock.item(U32, sample.stream))
        is_plain = (batch.stream == sample.stream) & ~batch.has(sum(FLAGS))
        return ((batch.bits == 0) | (is_plain & (batch.place <= known))).all()

    def load_batch(self, cell: U64) -> Bool:
        writes = self.writes + cell * 8
        is_fine = self.follows_batch(writes) & (writes.load(U64, BATCH) != 0).all() & ~self.shadow.has(Trait.POLLS)
        with when(is_fine):
            (self.reads + cell * 8).store(self.token.bits.spread(BATCH))
        return is_fine

    def store_batch(self, cell: U64) -> Bool:
        is_fine = Variable(self.follows_batch(self.writes + cell * 8) & ~self.shadow.has(Trait.ATOMIC))
        for place in self.readers(cell):
            is_fine.value &= self.follows_batch(place)
        with when(is_fine.value):
            for place in self.readers(cell):
                place.clear(8 * BATCH)
            (self.writes + cell * 8).store(self.token.bits.spread(BATCH))
        return is_fine.value

    def readers(self, cell: U64) -> Iterator[Pointer]:
        for number in set_bits(self.cells.used & ~1):
            yield plane(self.cells, number) + cell * 8

    def note_read(self, cell: U64, marks: U64 | int = 0) -> None:
        self.reads.set_item(cell, self.token.bits | marks)

    def conflict(self, cell: U64, other: Token, other_stores: Bool | bool) -> None:
        shadow, address = self.shadow, cell << self.cells.shift
        theirs = shadow.of_wave(other.wave)
        report(
            shadow,
            Encounter.IN_LDS,
            other_site=other.site,
            other_wave=other.wave,
            register=WaveRaces(shadow.state).barrier,
            address=address,
            size=U64.of(1) << self.cells.shift,
            lanes=self.access.lanes_at(address),
            stores=self.access.stores,
            other_stores=other_stores,
            queue=other.queue,
            later=clocks.known_issued(shadow).item(U32, other.stream).saturating_sub(other.place),
            is_pending=~other.is_within(theirs.clock),
            is_announced=other.is_within(clocks.known_issued(shadow)),
        )

    def load(self) -> None:
        self.cells.used |= U64.of(1) << self.own_plane
        polls = self.shadow.has(Trait.POLLS)
        for cell, write in self.each_cell(self.load_batch):
            with when(write.bits == 0, likely=False):
                self.shadow.meets_garbage = 1
            with when(self.role != 0, likely=False):
                self._watch(cell, write)
            with block() as judged:
                with when(write.is_within(self.clock) & ~polls & ~write.has(_BARRIER_WORD), likely=True):
                    self.note_read(cell)
                    judged.leave()
                with when(polls | write.has(_BARRIER_WORD)):
                    self._acquire(cell, write)
                    judged.leave()
                is_covered = Variable(Bool.of(0))
                for place in self.readers(cell):
                    other = Token(place.load(U64))
                    is_covered.value |= other.has(_DUPLICATE) & self.follows(other)
                with when(~is_covered.value), when(self.conflicts(write)):
                    self.conflict(cell, write, True)
                self.note_read(cell, select(is_covered.value, U64.of(_DUPLICATE), 0))

    def _watch(self, cell: U64, write: Token) -> None:
        flags.acquire_if_watching(self.shadow, self.role, cell << self.cells.shift, write, self.follows(write))

    def _acquire(self, cell: U64, write: Token) -> None:
        with when(write.has(_BY_ATOMIC) | ~self.follows(write)):
            flags.acquire(self.shadow, cell << self.cells.shift, write)
            clocks.include(self.clock, write)

    def store(self) -> None:
        is_atomic, arrives = self.shadow.has(Trait.ATOMIC), self.shadow.has(Trait.ARRIVES)
        marks = select(is_atomic, U64.of(_BY_ATOMIC), 0) | select(arrives, U64.of(_BARRIER_WORD), 0)
        with when(is_atomic):
            ClusterShadow(self.shadow.group).lds_has_garbage = 1  # it may update bytes that were never written
            with when(self.shadow.has(Trait.ACQUIRES)):
                flags.acquire(self.shadow, self.first, self.token)
        flags.release(self.shadow, self.access, self.role, self.token)
        for cell, write in self.each_cell(self.store_batch):
            with when(flags.has(self.role, Role.POLLS), likely=False):
                self._watch(cell, write)
            with block() as judged:
                with when(~(is_atomic & write.has(_BY_ATOMIC))), when(self.conflicts(write), likely=False):
                    with when(~is_atomic & self._is_unchanged(cell)):
                        self.cells.used |= U64.of(1) << self.own_plane
                        self.cells.has_duplicates = 1
                        self.note_read(cell, _DUPLICATE)
                        judged.leave()
                    self.conflict(cell, write, True)
                for place in self.readers(cell):
                    read = Token(place.load(U64))
                    with when(~arrives), when(self.conflicts(read), likely=False):
                        self.conflict(cell, read, read.has(_DUPLICATE))
                    place.store(U64.of(0))
                # Of two atomics the other wave's is kept, as it is the likelier to conflict with a load to come.
                keeps = is_atomic & write.has(_BY_ATOMIC) & ~arrives & ~self.follows(write)
                self.writes.set_item(cell, select(keeps, write.bits, self.token.bits | marks))

    def _is_unchanged(self, cell: U64) -> Bool:
        """The twin has not made this store yet, so it still has the old bytes."""
        now, before = (
            WaveRecord(wave).lds + (cell << self.cells.shift) for wave in (self.shadow.real, self.shadow.twin)
        )
        return same_bytes(now, before, U64.of(1) << self.cells.shift)


def forget_writes(shadow: Shadow) -> None:
    cells = Cells(WaveRaces(shadow.state).lds_cells)
    cells.planes.clear((cells.size >> cells.shift) * 8)
    # Earlier workgroups' reads conflict with nothing, so stores need not look at them. Duplicates must be cleared.
    cells.used = select(cells.has_duplicates != 0, cells.used, 1)
    read_log.start_workgroup(shadow)


def check(shadow: Shadow, access: WaveAccess) -> None:
    if access.stores:
        read_log.empty(shadow, access.lanes)
        checker = _LdsCheck(shadow, access)
        read_log.note_store(shadow, checker.token)
        checker.store()
    else:
        with when(~read_log.defer(shadow, access)):
            read_log.empty(shadow, access.lanes)
            _LdsCheck(shadow, access).load()
