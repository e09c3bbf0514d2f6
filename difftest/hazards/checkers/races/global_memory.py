"""Conflicting accesses to global memory by waves that have not synchronised.

Within a cluster a barrier is enough, or one of the `flags`. Between clusters, the first must have waited for its access
and then made an atomic or coherent store, a *release*, and the second must have read what that or a later one wrote.
"""

from functools import partial
from typing import NamedTuple

from difftest.hazards.caches import Cache
from difftest.hazards.checkers.races import flags, idle_loads, inputs, releases
from difftest.hazards.checkers.races.cells import BATCH, covering, plane
from difftest.hazards.checkers.races.flags import Role
from difftest.hazards.checkers.races.page_cells import READ, WRITE, cells_of, locked_parts, prefetch
from difftest.hazards.checkers.races.state import Encounter, Lack, LaunchRaces, WaveRaces
from difftest.hazards.native import clocks, twin
from difftest.hazards.native.accesses import Piece, WaveAccess, pieces, same_bytes
from difftest.hazards.native.clocks import FLAGS, Token
from difftest.hazards.native.hits import report
from difftest.hazards.native.pages import PAGE, page_at
from difftest.hazards.native.shadow import Marker, Shadow, Trait
from difftest.hazards.native.tentative import abandon_if, is_tentative
from difftest.jit.control import Variable, block, count, set_bits, when
from difftest.jit.values import U32, U64, Bool, pair, select
from difftest.semantics.facts import Queue

_COHERENT, _DUPLICATE = FLAGS
_SEVERAL = 0xFFFF_FFFF  # in place of a cluster


class _Visit(NamedTuple):
    token: Token
    owner: U64  # its cluster, over the number of releases before it

    @property
    def cluster(self) -> U32:
        return (self.owner >> 32).to(U32)

    @property
    def time(self) -> U32:
        return self.owner.to(U32)


class _GlobalCheck:
    def __init__(self, shadow: Shadow, access: WaveAccess) -> None:
        self.shadow, self.access, self.run = shadow, access, LaunchRaces(shadow.launch_state)
        self.group, self.cluster = releases.group_of(shadow), releases.cluster_of(shadow)
        self.is_coherent, self.issued = shadow.has(Trait.COHERENT), clocks.known_issued(shadow)
        self.role = flags.take_role(shadow, access)
        abandon_if(shadow, self.is_coherent & (Marker(shadow.mark).held_in != 0))  # it has not waited for its turn
        if access.stores:
            is_marked = self.is_coherent | flags.has(self.role, Role.SCOPED)
            with when(is_marked | self.may_be_coherent(self.role)):
                releases.release(shadow, is_marked)
            flags.release(shadow, access, self.role, Token.latest(shadow, access.queue))
        token = Token.latest(shadow, access.queue).bits | select(self.is_coherent, U64.of(_COHERENT), 0)
        self.own = _Visit(Token(token), pair(self.run.time, self.cluster))

    def may_be_coherent(self, role: U32) -> Bool:
        return ((self.run.releases_plainly != 0) | flags.has(role, Role.FENCED)) & flags.has(role, Role.SIGNALS)

    def hear_from_host(self) -> None:
        """The host may have set the word that is polled in answer to any release so far."""
        with when(self.shadow.has(Trait.ACQUIRES) & flags.has(self.role, Role.POLLS)):
            self.group.horizon = self.run.time

    def is_acquired(self, other: _Visit, horizon: U32) -> Bool:
        result = Variable(other.token.has(_COHERENT) & (other.time <= horizon))
        with when(~result.value & (other.time < horizon)):
            result.value = releases.is_complete(self.shadow, other.cluster, other.token, horizon)
        return result.value

    def follows(self, other: _Visit) -> Bool:
        token, result = other.token, Variable(other.token.bits == 0)
        with when(~result.value):
            result.value = (other.cluster == self.cluster) & token.is_within(self.issued)
            with when(~result.value & (self.group.horizon != 0)):
                result.value = self.is_acquired(other, self.group.horizon)
        return result.value

    def is_own(self, other: _Visit) -> Bool:
        return (other.token.bits == 0) | ((other.cluster == self.cluster) & (other.token.wave == self.shadow.index))

    def shares_cache(self, other: _Visit) -> Bool:
        """For one of the same cluster."""
        ours, theirs = map(releases.near_cache, (self.shadow, self.shadow.of_wave(other.token.wave)))
        return ours.pointer - theirs.pointer == 0

    def lacks(self, write: _Visit) -> U32:
        """What keeps a store that this access follows from reaching it."""
        shadow, token, found = self.shadow, write.token, Variable(U32.of(0))
        is_remote, near = write.cluster != self.cluster, releases.near_cache(shadow)
        may_stay = ~token.has(_COHERENT) & ((self.run.keeps_stores != 0) | (token.queue == Queue.SCALAR))
        with when(is_remote & may_stay):
            is_written_back = releases.is_written_back(shadow, write.cluster, token, self.group.horizon)
            found.value = select(is_written_back, U32.of(0), Lack.WRITE_BACK)
        reads = shadow.has(Trait.ATOMIC) | (not self.access.stores)
        shares_cache = self.shares_cache(write)
        exposed = select(is_remote, U32.of(-1), select(shares_cache, U32.of(0), Cache.NEAR))
        exposed &= select(~self.is_coherent & reads, Marker(shadow.mark).held_in, 0)
        for cache, fresh in releases.freshness(shadow).items():
            with when(exposed & cache != 0), when(is_remote | ~token.is_within(near.seen)):
                found.value |= select(self.is_acquired(write, fresh), U32.of(0), cache)
        is_in_order = is_remote | ~reads | (shares_cache & (self.run.orders_workgroup != 0))
        with when(~is_in_order & ~token.is_within(shadow.clock)), when(~self.is_acquired(write, self.group.horizon)):
            found.value |= Lack.WAIT
        return found.value

    def check_caches(self, piece: Piece, cell: U64, write: _Visit) -> None:
        """Memory that the host shares is not cached."""
        is_polled = flags.has(self.role, Role.POLLS) & self.is_near(write)
        sees_flag = self.shadow.has(Trait.SCOPED | Trait.ATOMIC | Trait.IS_REFRESHED) | self.shares_cache(write)
        is_direct = (self.is_coherent & write.token.has(_COHERENT)) | (is_polled & sees_flag)
        is_exempt = self.is_own(write) | is_direct | (piece.region.is_shared != 0)
        with when(~is_exempt), when(is_polled | self.follows(write)):
            lacks = self.lacks(write)
            with when(lacks != 0, likely=False), when(~self.are_atomic(write)):
                self.conflict(piece, cell, write, True, Encounter.IN_CACHE, lacks)

    def conflicts(self, other: _Visit) -> Bool:
        result = Variable(~(self.is_coherent & other.token.has(_COHERENT)))
        with when(result.value):
            result.value = ~self.follows(other)
            abandon_if(self.shadow, result.value & (other.cluster != self.cluster))
        with when(result.value, likely=False):
            result.value = ~self.pairs(other)
        return result.value

    def are_atomic(self, other: _Visit) -> Bool:
        spans_cluster = flags.has(self.role & flags.role_of(self.shadow, other.token), Role.LEAVES_UNIT)
        is_in_scope = self.is_near(other) | (spans_cluster & (other.cluster == self.cluster))
        return flags.are_atomic(self.shadow, self.role, other.token, is_in_scope)

    def pairs(self, other: _Visit) -> Bool:
        theirs, result = flags.role_of(self.shadow, other.token), Variable(self.are_atomic(other))
        is_wide = (self.is_coherent & self.may_be_coherent(theirs)) | (
            other.token.has(_COHERENT) & self.may_be_coherent(self.role)
        )
        with when(~result.value & (self.is_near(other) | is_wide)):
            result.value = flags.are_taken_for_atomic(self.shadow, self.role, other.token)
        return result.value

    def set_one_flag(self, piece: Piece, cell: U64, write: _Visit) -> Bool:
        """Whether two unmarked stores set an element of an array of flags: it or its neighbour has been polled."""
        both, result = self.role & flags.role_of(self.shadow, write.token), Variable(Bool.of(0))
        is_spread = flags.has(self.role | flags.role_of(self.shadow, write.token), Role.SPREAD)
        is_plain = (self.run.releases_plainly != 0) & ~is_tentative(self.shadow)  # it is a guess, so for one thread
        with when(is_plain & flags.has(both, Role.SIGNALS) & ~is_spread & self.is_near(write)):
            for side in count(3):
                offset = _offset(piece, cell) - piece.size + side.to(U64) * piece.size
                with (
                    when(offset < piece.region.writable),
                    when(page_at(piece.region, offset).cells_of == self.shadow.launch.number),
                ):
                    neighbour = piece._replace(offset=offset)
                    read = _get(neighbour, READ, (offset & PAGE - 1) >> cells_of(neighbour).shift).token
                    result.value |= read.has(_COHERENT) & flags.has(flags.role_of(self.shadow, read), Role.SCANS)
        with when(result.value):
            report(self.shadow, Encounter.TAKEN_FOR_FLAG, other_site=write.token.site)
        return result.value

    def is_near(self, other: _Visit) -> Bool:
        """Whether it is of the same workgroup."""
        theirs = self.shadow.of_wave(other.token.wave)
        return (other.cluster == self.cluster) & (
            WaveRaces(theirs.state).sync_words - WaveRaces(self.shadow.state).sync_words == 0
        )

    def conflict(
        self,
        piece: Piece,
        cell: U64,
        other: _Visit,
        other_stores: bool,
        encounter: Encounter = Encounter.IN_GLOBAL_MEMORY,
        lacks: U32 | int = 0,
    ) -> None:
        address = _address(piece, cell)
        may_be_idle = self.is_near(other) & (not (self.access.stores and other_stores))
        report(
            self.shadow,
            encounter,
            may_be_idle=may_be_idle,
            value=lacks,
            register=WaveRaces(self.shadow.state).barrier,
            other_site=other.token.site,
            other_cluster=other.cluster,
            other_wave=other.token.wave,
            address=address,
            size=U64.of(1) << cells_of(piece).shift,
            lanes=self.access.lanes_at(address),
            stores=self.access.stores,
            other_stores=other_stores,
            queue=other.token.queue,
            is_announced=other.time < self.group.horizon,
        )
        with when(may_be_idle):
            idle_loads.note_race(self.shadow, (other if self.access.stores else self.own).token)

    def acquire(self, piece: Piece, cell: U64, write: _Visit) -> None:
        with when(self.shadow.has(Trait.ACQUIRES) | (self.role != 0)), when(write.token.bits != 0):
            address, theirs = _address(piece, cell), flags.role_of(self.shadow, write.token)
            is_release = write.token.has(_COHERENT) | self.may_be_coherent(theirs)
            # Where only the scope is too narrow, that is the fault, and what the flag guards is not reported too.
            is_meant = flags.has(self.role & theirs, Role.SCOPED) & ~self.is_near(write)
            with when((self.shadow.has(Trait.ACQUIRES) & is_release) | is_meant):
                self.group.horizon = self.group.horizon.max(write.time)
            with when(self.is_near(write) | flags.has(theirs, Role.UPDATES)):
                flags.acquire_if_watching(
                    self.shadow, self.role, address, write.token, write.token.is_within(self.issued)
                )

    def load(self, piece: Piece, cell: U64) -> None:
        write = _get(piece, WRITE, cell)
        with when(write.token.bits != 0):
            self.acquire(piece, cell, write)
            with when(~write.token.has(_DUPLICATE)):
                self.check_caches(piece, cell, write)
                with when(self.conflicts(write), likely=False):
                    self.conflict(piece, cell, write, True)
            with (
                when(self.shadow.has(Trait.ACQUIRES)),
                when(self.may_be_coherent(flags.role_of(self.shadow, write.token))),
            ):
                plane(cells_of(piece), WRITE).set_item(cell, write.token.bits | _COHERENT)  # it has been seen to land
        # A read that this one does not follow is kept, as it is the likelier to conflict with a store to come.
        read = _get(piece, READ, cell)
        self.note_read(piece, cell, read, self.follows(read))

    def note_read(self, piece: Piece, cell: U64, read: _Visit, follows: Bool, cells: int = 1) -> None:
        """Threads come in any order, so they note that several clusters read it. Any store then conflicts."""
        with when(follows):
            _put(piece, READ, cell, self.own, cells)
        with when(is_tentative(self.shadow) & ~follows & (read.cluster != _SEVERAL)):
            is_alike = self.is_coherent & read.token.has(_COHERENT)
            with when(~is_alike & ((read.cluster != self.cluster) | read.token.has(_COHERENT))):
                several = _Visit(Token(read.token.bits & ~_COHERENT), U64.of(_SEVERAL << 32))
                _put(piece, READ, cell, several, cells)

    def store(self, piece: Piece, cell: U64) -> None:
        write, read = _get(piece, WRITE, cell), _get(piece, READ, cell)
        with when(self.shadow.has(Trait.ACQUIRES)):
            self.acquire(piece, cell, write)
        self.check_caches(piece, cell, write)
        with block() as judged:
            with when(self.conflicts(write), likely=False):
                own = piece._replace(offset=_offset(piece, cell), size=U64.of(1) << cells_of(piece).shift)
                is_unchanged = same_bytes(own.memory, own.old_bytes, own.size)
                with when(is_unchanged & ~self.shadow.has(Trait.ATOMIC)):
                    plane(cells_of(piece), WRITE).set_item(cell, write.token.bits | _DUPLICATE)
                    judged.leave()
                with when(~self.set_one_flag(piece, cell, write)):
                    self.conflict(piece, cell, write, True)
            with when(self.conflicts(read), likely=False):
                self.conflict(piece, cell, read, False)
            _put(piece, WRITE, cell, self.own)

    def batch(self, piece: Piece, cell: U64) -> Bool:
        """Cells with one history take one judgement, unless that is a conflict or depends on the caches."""
        is_fine = Variable(~self.is_coherent & ~flags.has(self.role, Role.WATCHES | Role.POLLS))
        for number in set_bits(cells_of(piece).used):
            items = plane(cells_of(piece), number) + cell * 8
            is_fine.value &= (items.load(U64, BATCH) == items.load(U64)).all()
        with when(is_fine.value):
            write, read = _get(piece, WRITE, cell), _get(piece, READ, cell)
            follows_read = self.follows(read)
            is_fine.value = self.follows(write) & (follows_read | (not self.access.stores))
            with when(is_fine.value & ~self.is_own(write)):
                is_direct = self.shares_cache(write) & (self.run.orders_workgroup != 0)
                is_fine.value = (write.cluster == self.cluster) & is_direct
            with when(is_fine.value):
                if self.access.stores:
                    _put(piece, WRITE, cell, self.own, BATCH)
                else:
                    self.note_read(piece, cell, read, follows_read, BATCH)
        return is_fine.value


def _offset(piece: Piece, cell: U64) -> U64:
    return (piece.offset & -PAGE) + (cell << cells_of(piece).shift)


def _address(piece: Piece, cell: U64) -> U64:
    return piece.region.start + _offset(piece, cell)


def _get(piece: Piece, first: int, cell: U64) -> _Visit:
    token, owner = Variable(U64.of(0)), Variable(U64.of(0))
    with when(cells_of(piece).used.bit(first)):
        token.value, owner.value = (plane(cells_of(piece), number).item(U64, cell) for number in (first, first + 1))
    return _Visit(Token(token.value), owner.value)


def _put(piece: Piece, first: int, cell: U64, seen: _Visit, cells: int = 1) -> None:
    for number, value in (first, seen.token.bits), (first + 1, seen.owner):
        (plane(cells_of(piece), number) + cell * 8).store(value.spread(cells))


def _note_fresh_poll(shadow: Shadow) -> None:
    """A tested load that comes straight after the invalidation of all its caches sees what a coherent one would."""
    wave, held_in = WaveRaces(shadow.state), Marker(shadow.mark).held_in
    with when(wave.cleared != 0, likely=False):
        with when(shadow.has(Trait.IS_TESTED) & ~shadow.has(Trait.ATOMIC) & (held_in & ~wave.cleared == 0)):
            shadow.traits |= Trait.COHERENT | Trait.ACQUIRES
        wave.cleared = 0


def check(shadow: Shadow, access: WaveAccess) -> None:
    _note_fresh_poll(shadow)
    checker, reads = _GlobalCheck(shadow, access), shadow.has(Trait.ATOMIC) | (not access.stores)
    prefetch(shadow, access)
    for piece in pieces(shadow, access):
        with when(reads):
            twin.note_read(shadow, piece)
        (inputs.note_store if access.stores else inputs.note_load)(shadow, piece.region)
        if not access.stores:
            with when(piece.region.is_shared != 0, likely=False):
                checker.hear_from_host()
        with when(~inputs.is_input(shadow, piece.region)):
            for part in locked_parts(shadow, piece, WRITE if access.stores else READ):
                for cell in covering(cells_of(part), part.offset & PAGE - 1, part.size, partial(checker.batch, part)):
                    (checker.store if access.stores else checker.load)(part, cell)
