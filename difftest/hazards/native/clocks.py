"""Happens-before within a cluster.

A memory instruction is named by its wave, its queue and its place there. A wave's clock holds, for each queue of each
wave, how many instructions it knows to be complete, and then how many it knows to have been issued. A wait advances
only the wave's own part, and a barrier spreads what each wave knew when it signalled.
"""

from typing import NamedTuple, Self

from difftest.hazards.native.shadow import QUEUES, SITE_BITS, ClusterShadow, Shadow
from difftest.jit.control import Variable, count, finish, when
from difftest.jit.pointers import Pointer
from difftest.jit.values import U32, U64, Bool, Int, select
from difftest.state.records import NAMED_BARRIERS, Barrier, Cluster, WaveRecord, Workgroup

ROW_BYTES = 4 * QUEUES
BARRIERS = 1 + NAMED_BARRIERS  # of a workgroup

_STREAM_SHIFT = SITE_BITS + 2
FLAGS = 1 << SITE_BITS, 2 << SITE_BITS  # bits of a token that are its keeper's to use


class Token(NamedTuple):
    """One execution of a memory instruction. All zeros is none, which everything comes after."""

    bits: U64

    @classmethod
    def latest(cls, shadow: Shadow, queue: U32) -> Self:
        return cls.of(shadow.index, queue, shadow.issued.item(U32, queue), shadow.site)

    @classmethod
    def of(cls, wave: U32, queue: U32, place: U32, site: U32) -> Self:
        return cls(place.to(U64) << 32 | ((wave * QUEUES + queue) << _STREAM_SHIFT | site).to(U64))

    @property
    def place(self) -> U32:
        return (self.bits >> 32).to(U32)

    @property
    def stream(self) -> U32:
        """Its wave and queue, as an index into a clock."""
        return self.bits.to(U32) >> _STREAM_SHIFT

    @property
    def wave(self) -> U32:
        return self.stream // QUEUES

    @property
    def queue(self) -> U32:
        return self.stream % QUEUES

    @property
    def site(self) -> U32:
        return self.bits.to(U32).field(0, SITE_BITS)

    def has(self, flag: int) -> Bool:
        return self.bits & flag != 0

    def is_within(self, counts: Pointer) -> Bool:
        return counts.item(U32, self.stream) >= self.place


def known_issued(shadow: Shadow) -> Pointer:
    return shadow.clock + shadow.launch.waves * ROW_BYTES


def nth_clock(shadow: Shadow, first: Pointer, index: Int) -> Pointer:
    return first + index.to(U64) * (shadow.launch.waves * 2 * ROW_BYTES).to(U64)


def merge_rows(into: Pointer, other: Pointer, rows: U32) -> None:
    for offset in count(rows * ROW_BYTES, ROW_BYTES):
        (into + offset).store((into + offset).load(U32, QUEUES).max((other + offset).load(U32, QUEUES)))


def merge(shadow: Shadow, into: Pointer, other: Pointer) -> None:
    merge_rows(into, other, shadow.launch.waves * 2)


def covers(shadow: Shadow, clock: Pointer, other: Pointer) -> Bool:
    """Whether the first clock knows to be complete all that the second does."""
    ahead = Variable(U32.of(0).spread(QUEUES))
    for offset in count(shadow.launch.waves * ROW_BYTES, ROW_BYTES):
        ahead.value |= (other + offset).load(U32, QUEUES).saturating_sub((clock + offset).load(U32, QUEUES))
    return (ahead.value == 0).all()


def include(clock: Pointer, token: Token) -> None:
    """With all before it in its queue."""
    clock.set_item(token.stream, clock.item(U32, token.stream).max(token.place))


def wait(shadow: Shadow, left_pending: U32, later: U32 | int = 0) -> None:
    """Takes counts for each queue. It may look ahead, to when so many `later` instructions have entered."""
    proved = (shadow.issued.load(U32, QUEUES) + later).saturating_sub(left_pending)
    shadow.done.store(shadow.done.load(U32, QUEUES).max(proved))


def enter(shadow: Shadow, counts: U32) -> None:
    """Takes counts for each queue. Rows are stored whole, as a host cannot soon load one of which it stored a part."""
    issued = shadow.issued.load(U32, QUEUES) + counts
    with when((issued < counts).any(), likely=False):
        shadow.launch.has_wrapped = 1
    shadow.issued.store(issued)
    wait(shadow, shadow.launch.capacities.load(U32, QUEUES))


def enter_queue(shadow: Shadow, queue: U32) -> None:
    with when(~shadow.queues.bit(queue)):
        shadow.queues |= 1 << queue
        enter(shadow, (U32.each(range(QUEUES)) == queue).to(U32))


def barrier_clock(shadow: Shadow, barrier: Barrier, phase: U64) -> Pointer:
    wave = WaveRecord(shadow.real)
    workgroup = Workgroup(wave.workgroup)
    number = (barrier.pointer - workgroup.barriers) // Barrier.record_size
    of_cluster = barrier.pointer - Cluster(wave.cluster).barrier == 0
    index = select(of_cluster, 0, (1 + workgroup.index * BARRIERS).to(U64) + number)
    return nth_clock(shadow, ClusterShadow(shadow.group).barriers, index * 2 + (phase & 1))


def arrive(pointer: Pointer, barrier: Pointer) -> None:
    shadow = Shadow(pointer)
    merge(shadow, barrier_clock(shadow, Barrier(barrier), Barrier(barrier).completions), shadow.clock)
    finish(0)


def wake(shadow: Shadow) -> None:
    with when(~shadow.awaited.is_null()):
        merge(shadow, shadow.clock, shadow.awaited)
        shadow.awaited = Pointer.of(0)


def forget_earlier_clusters(first: Shadow) -> None:
    """The counts run on from one cluster to the next, so that what those left in the cells needs no clearing."""
    waves, shadows, clock = first.launch.waves, ClusterShadow(first.group).shadows, first.clock
    for index in count(waves):
        issued = Shadow.nth(shadows, index).issued.load(U32, QUEUES)
        for row in count(2 * waves):  # the clocks lie together, so each of these rows begins a half of one
            (clock + (row * waves + index) * ROW_BYTES).store(issued)
