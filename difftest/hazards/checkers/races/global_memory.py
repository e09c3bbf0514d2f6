"""Conflicting accesses to global memory by waves that have not synchronised.

Within a cluster a barrier is enough, or one of the `flags`. Between clusters, the first must have waited for its access
and then made an atomic or coherent store, a *release*, and the second must have read what that or a later one wrote.
"""

from functools import partial
from typing import Any, NamedTuple

from difftest.hazards.checkers.races import flags, idle_loads
from difftest.hazards.checkers.races.cells import BATCH, FIRST_SHIFT, Cells, covering, plane, plane_bytes
from difftest.hazards.checkers.races.flags import Role
from difftest.hazards.checkers.races.state import Encounter, LaunchRaces, WaveRaces
from difftest.hazards.native import clocks, twin
from difftest.hazards.native.accesses import Piece, WaveAccess, pieces
from difftest.hazards.native.clocks import FLAGS, ROW_BYTES, Token
from difftest.hazards.native.hits import report
from difftest.hazards.native.shadow import Shadow, Trait
from difftest.jit.control import Variable, block, count, set_bits, when
from difftest.jit.pointers import Pointer
from difftest.jit.values import U32, U64, Bool, pair, select
from difftest.state.records import Cluster, Extent, WaveRecord

_PLANES = 4  # a token and an owner for the latest write, and for one read
_WRITE, _READ = 0, 2
_COHERENT, _DUPLICATE = FLAGS
_HEADER = 64  # bytes for a buffer's `Cells`, before its planes
_WORTH_HUGE_PAGES = 1 << 20, 1 << 28  # bytes of a buffer; a larger one's cells may only fit if they stay sparse


class _Visit(NamedTuple):
    token: Token
    owner: U64  # its cluster, over the number of releases before it

    @property
    def cluster(self) -> U32:
        return (self.owner >> 32).to(U32)

    @property
    def time(self) -> U32:
        return self.owner.to(U32)


def _released(shadow: Shadow, cluster: U32) -> Pointer:
    return LaunchRaces(shadow.launch_state).released + cluster.to(U64) * (shadow.launch.waves * ROW_BYTES).to(U64)


def _release(shadow: Shadow) -> None:
    run, issued = LaunchRaces(shadow.launch_state), clocks.known_issued(shadow)
    released = _released(shadow, Cluster(WaveRecord(shadow.real).cluster).index.to(U32))
    run.time += 1
    shadow.launch.has_wrapped |= (run.time == 0).to(U32)
    clocks.merge_rows(released, shadow.clock, shadow.launch.waves)
    for wave in count(shadow.launch.waves * run.releases_issued):
        with when(wave != shadow.index):
            clocks.merge_rows(released + wave * ROW_BYTES, issued + wave * ROW_BYTES, U32.of(1))


def arrive_at_grid(shadow: Shadow) -> None:
    _release(shadow)
    run = LaunchRaces(shadow.launch_state)
    run.meetings.set_item(WaveRecord(shadow.real).grid_epoch & 1, run.time)


def leave_grid(shadow: Shadow) -> None:
    """Others may have reached the next meeting by now, and that orders nothing yet."""
    met = LaunchRaces(shadow.launch_state).meetings.item(U32, WaveRecord(shadow.real).grid_epoch - 1 & 1)
    group = WaveRaces(shadow.of_wave(0).state)
    group.horizon = group.horizon.max(met)


class _GlobalCheck:
    def __init__(self, shadow: Shadow, access: WaveAccess) -> None:
        self.shadow, self.access, self.run = shadow, access, LaunchRaces(shadow.launch_state)
        self.group = WaveRaces(shadow.of_wave(0).state)
        self.is_coherent, self.issued = shadow.has(Trait.COHERENT), clocks.known_issued(shadow)
        self.cluster = Cluster(WaveRecord(shadow.real).cluster).index.to(U32)
        self.role = flags.take_role(shadow, access)
        if access.stores:
            with when(self.is_coherent | self.may_be_coherent(self.role)):
                _release(shadow)
            flags.release(shadow, access, self.role, Token.latest(shadow, access.queue))
        token = Token.latest(shadow, access.queue).bits | select(self.is_coherent, U64.of(_COHERENT), 0)
        self.own = _Visit(Token(token), pair(self.run.time, self.cluster))

    def may_be_coherent(self, role: U32) -> Bool:
        return ((self.run.releases_plainly != 0) | flags.has(role, Role.FENCED)) & flags.has(role, Role.SIGNALS)

    def hear_from_host(self) -> None:
        """The host may have set the word that is polled in answer to any release so far."""
        with when(self.shadow.has(Trait.ACQUIRES) & flags.has(self.role, Role.POLLS)):
            self.group.horizon = self.run.time

    def follows(self, other: _Visit) -> Bool:
        token, result = other.token, Variable(other.token.bits == 0)
        with when(~result.value):
            result.value = (other.cluster == self.cluster) & token.is_within(self.issued)
            with when(~result.value & (self.group.horizon != 0)):
                was_released = (other.time < self.group.horizon) & token.is_within(
                    _released(self.shadow, other.cluster)
                )
                result.value = was_released | (token.has(_COHERENT) & (other.time <= self.group.horizon))
        return result.value

    def conflicts(self, other: _Visit) -> Bool:
        result = Variable(~(self.is_coherent & other.token.has(_COHERENT)))
        with when(result.value):
            result.value = ~self.follows(other)
        with when(result.value, likely=False):
            result.value = ~self.pairs(other)
        return result.value

    def pairs(self, other: _Visit) -> Bool:
        theirs, is_near = flags.role_of(self.shadow, other.token), self.is_near(other)
        result = Variable(flags.are_atomic(self.shadow, self.role, other.token, is_near))
        is_wide = (self.is_coherent & self.may_be_coherent(theirs)) | (
            other.token.has(_COHERENT) & self.may_be_coherent(self.role)
        )
        with when(~result.value & (is_near | is_wide)):
            result.value = flags.are_taken_for_atomic(self.shadow, self.role, other.token)
        return result.value

    def is_near(self, other: _Visit) -> Bool:
        """Whether it is of the same workgroup."""
        theirs = self.shadow.of_wave(other.token.wave)
        return (other.cluster == self.cluster) & (
            WaveRaces(theirs.state).sync_words - WaveRaces(self.shadow.state).sync_words == 0
        )

    def conflict(self, piece: Piece, cell: U64, other: _Visit, other_stores: bool) -> None:
        address = _address(piece, cell)
        report(
            self.shadow,
            Encounter.IN_GLOBAL_MEMORY,
            other_site=other.token.site,
            other_cluster=other.cluster,
            other_wave=other.token.wave,
            address=address,
            size=U64.of(1) << _cells(piece).shift,
            lanes=self.access.lanes_at(address),
            stores=self.access.stores,
            other_stores=other_stores,
            queue=other.token.queue,
            is_announced=other.time < self.group.horizon,
        )

    def acquire(self, piece: Piece, cell: U64, write: _Visit) -> None:
        with when(self.shadow.has(Trait.ACQUIRES) | (self.role != 0)), when(write.token.bits != 0):
            address, theirs = _address(piece, cell), flags.role_of(self.shadow, write.token)
            is_release = write.token.has(_COHERENT) | self.may_be_coherent(theirs)
            with when(self.shadow.has(Trait.ACQUIRES) & is_release):
                self.group.horizon = self.group.horizon.max(write.time)
            with when(self.is_near(write) | flags.has(theirs, Role.UPDATES)):
                flags.acquire_if_watching(
                    self.shadow, self.role, address, write.token, write.token.is_within(self.issued)
                )

    def load(self, piece: Piece, cell: U64) -> None:
        write = _get(piece, _WRITE, cell)
        with when(write.token.bits != 0):
            self.acquire(piece, cell, write)
            with when(~write.token.has(_DUPLICATE)), when(self.conflicts(write), likely=False):
                self.conflict(piece, cell, write, True)
                idle_loads.note_race(self.shadow, self.own.token, self.is_near(write))
            with (
                when(self.shadow.has(Trait.ACQUIRES)),
                when(self.may_be_coherent(flags.role_of(self.shadow, write.token))),
            ):
                plane(_cells(piece), _WRITE).set_item(cell, write.token.bits | _COHERENT)  # it has been seen to land
        # A read that this one does not follow is kept, as it is the likelier to conflict with a store to come.
        with when(self.follows(_get(piece, _READ, cell))):
            _put(piece, _READ, cell, self.own)

    def store(self, piece: Piece, cell: U64) -> None:
        write, read = _get(piece, _WRITE, cell), _get(piece, _READ, cell)
        with when(self.shadow.has(Trait.ACQUIRES)):
            self.acquire(piece, cell, write)
        with block() as judged:
            with when(self.conflicts(write), likely=False):
                offset, size = cell << _cells(piece).shift, U64.of(1) << _cells(piece).shift
                is_unchanged = piece._replace(offset=offset, size=size).is_as_in_twin()  # the twin has the old bytes
                with when(is_unchanged & ~self.shadow.has(Trait.ATOMIC)):
                    plane(_cells(piece), _WRITE).set_item(cell, write.token.bits | _DUPLICATE)
                    judged.leave()
                self.conflict(piece, cell, write, True)
            with when(self.conflicts(read), likely=False):
                self.conflict(piece, cell, read, False)
                idle_loads.note_race(self.shadow, read.token, self.is_near(read))
            _put(piece, _WRITE, cell, self.own)

    def batch(self, piece: Piece, cell: U64) -> Bool:
        """Cells with one history take one judgement, unless that is a conflict."""
        is_fine = Variable(~self.is_coherent & ~flags.has(self.role, Role.WATCHES | Role.POLLS))
        for number in set_bits(_cells(piece).used):
            items = plane(_cells(piece), number) + cell * 8
            is_fine.value &= (items.load(U64, BATCH) == items.load(U64)).all()
        with when(is_fine.value):
            write, read = _get(piece, _WRITE, cell), _get(piece, _READ, cell)
            follows_read = self.follows(read)
            is_fine.value = self.follows(write) & (follows_read | (not self.access.stores))
            with when(is_fine.value & follows_read):
                _put(piece, _WRITE if self.access.stores else _READ, cell, self.own, BATCH)
        return is_fine.value


def room_for_cells(buffers: int, size: int) -> int:
    """Enough for so many buffers, of that size in all."""
    return _PLANES * plane_bytes(size) + buffers * (_HEADER + _PLANES * plane_bytes(1))


def _provide_cells(run: LaunchRaces, region: Extent) -> None:
    """When a launch first touches a buffer, so that the others cost it nothing."""
    with when(region.shadowed_in != run.number, likely=False):
        size, (least, most) = region.writable, _WORTH_HUGE_PAGES
        room = run.room + ((size >= least) & (size < most)).to(U32) * 8
        cells = Cells(room.load(Pointer))
        region.shadow, region.shadowed_in = cells.pointer, run.number
        cells.planes, cells.stride = cells.pointer + _HEADER, plane_bytes(size)
        cells.size, cells.shift = size, FIRST_SHIFT
        room.store(cells.planes + cells.stride * _PLANES)


def place_cells(region: Any, address: int, number: int) -> None:
    """Likewise, for a buffer that the launch has no room for."""
    cells, size = Cells.at(address), region.writable
    region.shadow, region.shadowed_in = address, number
    cells.planes, cells.stride, cells.size, cells.shift = address + _HEADER, plane_bytes(size), size, FIRST_SHIFT


def _cells(piece: Piece) -> Cells:
    return Cells(piece.region.shadow)


def _address(piece: Piece, cell: U64) -> U64:
    return piece.region.start + (cell << _cells(piece).shift)


def _get(piece: Piece, first: int, cell: U64) -> _Visit:
    """An unused plane is not looked at, as each of its pages would cost a fault."""
    token, owner = Variable(U64.of(0)), Variable(U64.of(0))
    with when(_cells(piece).used.bit(first)):
        token.value, owner.value = (plane(_cells(piece), number).item(U64, cell) for number in (first, first + 1))
    return _Visit(Token(token.value), owner.value)


def _put(piece: Piece, first: int, cell: U64, seen: _Visit, cells: int = 1) -> None:
    _cells(piece).used |= 3 << first
    for number, value in (first, seen.token.bits), (first + 1, seen.owner):
        (plane(_cells(piece), number) + cell * 8).store(value.spread(cells))


def check(shadow: Shadow, access: WaveAccess) -> None:
    checker, reads = _GlobalCheck(shadow, access), shadow.has(Trait.ATOMIC) | (not access.stores)
    for piece in pieces(shadow, access):
        with when(reads):
            twin.note_read(shadow, piece)
        if not access.stores:
            with when(piece.region.is_shared != 0, likely=False):
                checker.hear_from_host()
        _provide_cells(checker.run, piece.region)
        for cell in covering(_cells(piece), piece.offset, piece.size, partial(checker.batch, piece)):
            (checker.store if access.stores else checker.load)(piece, cell)
