"""Conflicting accesses to global memory by waves that have not synchronised.

Within a cluster a barrier is enough, or one of the `flags`. Between clusters, the first must have waited for its access
and then made an atomic or coherent store, a *release*, and the second must have read what that or a later one wrote.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from difftest.hazards.native import clocks, flags
from difftest.hazards.native.accesses import BATCH, Access, Stretch, covering, plane, same_bytes
from difftest.hazards.native.clocks import FLAGS, ROW_BYTES, Token
from difftest.hazards.native.flags import Role
from difftest.hazards.native.hits import Problem, report
from difftest.hazards.native.shadow import Cells, Group, Shadow, Trait
from difftest.jit.control import Variable, block, count, set_bits, when
from difftest.jit.pointers import Pointer
from difftest.jit.values import U32, U64, Bool, pair, select
from difftest.state.memory import region_of
from difftest.state.records import Cluster, Launch, Region, Wave

PLANES = 4  # a token and an owner for the latest write, and for one read
_WRITE, _READ = 0, 2
_COHERENT, _DUPLICATE = FLAGS


class Piece(NamedTuple):
    """Bytes of a writable region, as the wave and as its twin see them."""

    address: U64
    offset: U64
    size: U64
    cells: Cells
    real: Pointer  # the start of the region
    twin: Pointer


def piece_at(shadow: Shadow, stretch: Stretch) -> Iterator[Piece]:
    """At run time, one or none."""
    launch, (address, size) = Launch(Wave(shadow.real).launch), stretch
    region = region_of(launch, address)
    offset = address - region.start
    with when(offset < region.writable):
        index, run = (region.pointer - launch.regions) // Region.record_size, shadow.launch
        twin = Region.nth(Launch(run.twin_launch).regions, index)
        fitting = size.min(region.writable - offset)
        yield Piece(address, offset, fitting, Cells.nth(run.region_cells, index), region.host, twin.host)


def pieces(shadow: Shadow, access: Access) -> Iterator[Piece]:
    for stretch in access.stretches():
        yield from piece_at(shadow, stretch)


class _Seen(NamedTuple):
    token: Token
    owner: U64  # its cluster, over the number of releases before it

    @property
    def cluster(self) -> U32:
        return (self.owner >> 32).to(U32)

    @property
    def time(self) -> U32:
        return self.owner.to(U32)


def _released(shadow: Shadow, cluster: U32) -> Pointer:
    return shadow.launch.released + cluster.to(U64) * (shadow.launch.waves * ROW_BYTES).to(U64)


class _Check:
    def __init__(self, shadow: Shadow, access: Access, queue: U32) -> None:
        self.shadow, self.access, self.group = shadow, access, Group(shadow.group)
        self.is_coherent, self.issued = shadow.has(Trait.COHERENT), clocks.known_issued(shadow)
        self.cluster = Cluster(Wave(shadow.real).cluster).index.to(U32)
        self.role = flags.take_role(shadow, access)
        if access.stores:
            with when(self.is_coherent | self.may_be_coherent(self.role)):
                self.release()
            flags.release(shadow, access, self.role, Token.latest(shadow, queue))
        token = Token.latest(shadow, queue).bits | select(self.is_coherent, U64.of(_COHERENT), 0)
        self.own = _Seen(Token(token), pair(shadow.launch.time, self.cluster))

    def may_be_coherent(self, role: U32) -> Bool:
        return (self.shadow.launch.releases_plainly != 0) & flags.has(role, Role.SIGNALS)

    def release(self) -> None:
        shadow, released = self.shadow, _released(self.shadow, self.cluster)
        shadow.launch.time += 1
        clocks.merge_rows(released, shadow.clock, shadow.launch.waves)
        for wave in count(shadow.launch.waves * shadow.launch.releases_issued):
            with when(wave != shadow.index):
                clocks.merge_rows(released + wave * ROW_BYTES, self.issued + wave * ROW_BYTES, U32.of(1))

    def follows(self, other: _Seen) -> Bool:
        token, result = other.token, Variable(other.token.bits == 0)
        with when(~result.value):
            result.value = (other.cluster == self.cluster) & token.is_within(self.issued)
            with when(~result.value & (self.group.horizon != 0)):
                was_released = (other.time < self.group.horizon) & token.is_within(
                    _released(self.shadow, other.cluster)
                )
                result.value = was_released | (token.has(_COHERENT) & (other.time <= self.group.horizon))
        return result.value

    def conflicts(self, other: _Seen) -> Bool:
        result = Variable(~(self.is_coherent & other.token.has(_COHERENT)))
        with when(result.value):
            result.value = ~self.follows(other)
        with when(result.value, likely=False):
            result.value = ~self.pairs(other)
        return result.value

    def pairs(self, other: _Seen) -> Bool:
        theirs, is_near = flags.role_of(self.shadow, other.token), self.is_near(other)
        result = Variable(flags.are_atomic(self.shadow, self.role, other.token, is_near))
        is_wide = (self.is_coherent & self.may_be_coherent(theirs)) | (
            other.token.has(_COHERENT) & self.may_be_coherent(self.role)
        )
        with when(~result.value & (is_near | is_wide)):
            result.value = flags.are_taken_for_atomic(self.shadow, self.role, other.token)
        return result.value

    def is_near(self, other: _Seen) -> Bool:
        """Whether it is of the same workgroup."""
        theirs = clocks.shadow_of(self.shadow, other.token.wave)
        return (other.cluster == self.cluster) & (theirs.sync_words - self.shadow.sync_words == 0)

    def conflict(self, piece: Piece, cell: U64, other: _Seen, other_stores: bool) -> None:
        address = _address(piece, cell)
        report(
            self.shadow,
            Problem.GLOBAL_CONFLICT,
            other_site=other.token.site,
            other_cluster=other.cluster,
            other_wave=other.token.wave,
            address=address,
            size=U64.of(1) << piece.cells.shift,
            lanes=self.access.lanes_at(address),
            stores=self.access.stores,
            other_stores=other_stores,
            queue=other.token.queue,
            is_announced=other.time < self.group.horizon,
        )

    def acquire(self, piece: Piece, cell: U64, write: _Seen) -> None:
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
            with (
                when(self.shadow.has(Trait.ACQUIRES)),
                when(self.may_be_coherent(flags.role_of(self.shadow, write.token))),
            ):
                plane(piece.cells, _WRITE).set_item(cell, write.token.bits | _COHERENT)  # it has been seen to land
        # A read that this one does not follow is kept, as it is the likelier to conflict with a store to come.
        with when(self.follows(_get(piece, _READ, cell))):
            _put(piece, _READ, cell, self.own)

    def store(self, piece: Piece, cell: U64) -> None:
        write, read = _get(piece, _WRITE, cell), _get(piece, _READ, cell)
        with when(self.shadow.has(Trait.ACQUIRES)):
            self.acquire(piece, cell, write)
        with block() as judged:
            with when(self.conflicts(write), likely=False):
                offset, size = cell << piece.cells.shift, U64.of(1) << piece.cells.shift
                is_unchanged = same_bytes(piece.real + offset, piece.twin + offset, size)  # the twin has the old bytes
                with when(is_unchanged & ~self.shadow.has(Trait.ATOMIC)):
                    plane(piece.cells, _WRITE).set_item(cell, write.token.bits | _DUPLICATE)
                    judged.leave()
                self.conflict(piece, cell, write, True)
            with when(self.conflicts(read), likely=False):
                self.conflict(piece, cell, read, False)
            _put(piece, _WRITE, cell, self.own)

    def batch(self, piece: Piece, cell: U64) -> Bool:
        """Cells with one history take one judgement, unless that is a conflict."""
        is_fine = Variable(~self.is_coherent & ~flags.has(self.role, Role.WATCHES | Role.POLLS))
        for number in set_bits(piece.cells.used):
            items = plane(piece.cells, number) + cell * 8
            is_fine.value &= (items.load(U64, BATCH) == items.load(U64)).all()
        with when(is_fine.value):
            write, read = _get(piece, _WRITE, cell), _get(piece, _READ, cell)
            follows_read = self.follows(read)
            is_fine.value = self.follows(write) & (follows_read | (not self.access.stores))
            with when(is_fine.value & follows_read):
                _put(piece, _WRITE if self.access.stores else _READ, cell, self.own, BATCH)
        return is_fine.value


def _address(piece: Piece, cell: U64) -> U64:
    return piece.address - piece.offset + (cell << piece.cells.shift)


def _get(piece: Piece, first: int, cell: U64) -> _Seen:
    """An unused plane is not looked at, as each of its pages would cost a fault."""
    token, owner = Variable(U64.of(0)), Variable(U64.of(0))
    with when(piece.cells.used.bit(first)):
        token.value, owner.value = (plane(piece.cells, number).item(U64, cell) for number in (first, first + 1))
    return _Seen(Token(token.value), owner.value)


def _put(piece: Piece, first: int, cell: U64, seen: _Seen, cells: int = 1) -> None:
    piece.cells.used |= 3 << first
    for number, value in (first, seen.token.bits), (first + 1, seen.owner):
        (plane(piece.cells, number) + cell * 8).store(value.spread(cells))


def check(shadow: Shadow, access: Access, queue: U32) -> None:
    checker, reads = _Check(shadow, access, queue), shadow.has(Trait.ATOMIC) | (not access.stores)
    for piece in pieces(shadow, access):
        shadow.meets_garbage |= piece.cells.unwritten.to(U32) & reads.to(U32)
        for cell in covering(piece.cells, piece.offset, piece.size, partial(checker.batch, piece)):
            (checker.store if access.stores else checker.load)(piece, cell)
