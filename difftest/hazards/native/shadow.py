"""What the checks keep beside a launch, a cluster and a wave, and what they are told of each instruction."""

import copy
from collections.abc import Iterator
from enum import IntFlag, auto
from typing import Self

from difftest.hazards.footprint import REGISTERS
from difftest.jit.control import count, set_bits
from difftest.jit.layout import Array, Field, Layout
from difftest.jit.pointers import Pointer
from difftest.jit.values import U8, U32, U64, Bool, select
from difftest.semantics.facts import Queue
from difftest.state.hooks import LARGEST_ACCESS, Space

QUEUES = len(Queue)
WORDS = REGISTERS // 64  # in a set of registers
SITE_BITS = 18  # a site is the number of a translated instruction, from 1
SEATS = 16  # for checkers
ACCESSES = [(space, stores) for space in Space for stores in (False, True)]
DROPS = [each for each in ACCESSES if each[0] is not Space.SCRATCH]


def words_of(registers: int) -> list[int]:
    return [registers >> 64 * word & (1 << 64) - 1 for word in range(WORDS)]


class Trait(IntFlag):
    HAS_TWIN = auto()  # the twin runs it too
    IS_PURE = auto()  # it touches only registers
    LANE_BY_LANE = auto()
    KEEPS_OPERANDS = auto()  # a memory instruction that writes none of its own operands
    FLAT = auto()  # its queue depends on where it reaches
    COUNTS_TWICE = auto()  # it also takes a place in the queue that it does not use
    ATOMIC = auto()
    COHERENT = auto()  # no cache lies between it and other workgroups
    ACQUIRES = auto()
    ARRIVES = auto()  # at a barrier word in LDS
    POLLS = auto()  # an LDS load that a loop repeats until its value changes
    SCOPED = auto()  # a load or store that is marked for its workgroup, or more widely
    STORES_WORD = auto()  # as an atomic store may
    IS_TESTED = auto()  # its result is compared as an integer
    IS_AWAITED = auto()  # and then the wave may sleep, or load it again
    IS_REFRESHED = auto()  # once it has invalidated the near cache
    IS_GUESS = auto()  # its result is what a compare-and-swap expects
    IS_FENCED = auto()  # a store that a fence follows, before any other access
    TESTS_VCC = auto()  # only for being zero
    TESTS_EXEC = auto()
    MEETS_GRID = auto()
    IS_BARRIER = auto()


class Probe(Layout):
    """An instruction's registers within one word of a set. See `Footprint`."""

    offset = Field(U64)  # of the word
    touched = Field(U64)
    reads = Field(U64)
    writes = Field(U64)
    inputs = Field(U64)
    changes = Field(U64)  # all that it may write

    def registers(self, bits: U64) -> Iterator[tuple[U32, U64]]:
        """A run-time loop, which gives each register's number and bit."""
        for place in set_bits(bits):
            yield self.offset.to(U32) * 8 + place, U64.of(1) << place

    def word(self, registers: Pointer) -> U64:
        return (registers + self.offset).load(U64)

    def put(self, registers: Pointer, bits: U64, are_members: Bool | bool) -> None:
        word = self.word(registers)
        (registers + self.offset).store(select(Bool.of(are_members), word | bits, word & ~bits))


class Marker(Layout):
    """Comes before an instruction. Its probes follow, and then the records that `instrument` lays out."""

    handler = Field(Pointer)
    inspect = Field(Pointer)  # the handler for when a guard finds something to look at
    site = Field(U32)
    traits = Field(U32)
    queue = Field(U32)
    probe_count = Field(U32)
    half_register = Field(U32)  # one of which it touches only a half, or 0
    half = Field(U32)
    held_in = Field(U32)  # these three are sets of `Cache`
    invalidates = Field(U32)
    writes_back = Field(U32)
    twin_at = Field(U32)  # bytes from here
    plain_at = Field(U32)
    end_at = Field(U32)

    def probe(self, index: U32 | int) -> Probe:
        return Probe.nth(self.pointer + Marker.record_size, index)

    def probes(self) -> Iterator[Probe]:
        for index in count(self.probe_count):
            yield self.probe(index)


class LaunchShadow(Layout):
    states = Array(Pointer, SEATS)  # each checker's own
    number = Field(U64)  # that no other run of a launch has
    hits = Field(Pointer)
    keys = Field(Pointer)  # a hash table of the hits so far
    hit_count = Field(U64)
    report = Field(Pointer)  # routines, which take a wave and an argument
    check_access = Array(Pointer, len(ACCESSES))
    check_dropped = Array(Pointer, len(DROPS))
    arrive = Field(Pointer)
    start_cluster = Field(Pointer)
    screen_store = Field(Pointer)
    take_store = Field(Pointer)
    before_store = Field(Pointer)
    meets_garbage = Field(Pointer)
    find_garbage = Field(Pointer)
    define_parts = Field(Pointer)
    note_loads = Field(Pointer)
    backups = Field(Pointer)  # null unless the run is tentative
    guesses_inputs = Field(U32)  # until that proves wrong; see `races.inputs`
    is_abandoned = Field(U32)
    capacities = Array(U32, QUEUES)
    unset = Array(U64, WORDS)  # the registers that a launch leaves unwritten
    allocated = Array(U64, WORDS)
    waves = Field(U32)  # in a cluster
    has_wrapped = Field(U32)  # a count of ours
    lds_size = Field(U32)  # before rounding up
    largest_lds = Field(U32)
    scratch_size = Field(U32)


class ClusterShadow(Layout):
    shadows = Field(Pointer)
    barriers = Field(Pointer)  # two clocks for each, as a wave may signal before another has woken
    started = Field(U64)  # one more than the index of the cluster that the shadows are of
    lds_has_garbage = Field(U32)  # some that has been written may differ in the twin
    overwritten = Array(U8, LARGEST_ACCESS)  # what the latest store to global memory found there, piece after piece


class Shadow(Layout):
    """A wave's, as the checker in some seat sees it."""

    pending = Array(U64, WORDS)  # registers that a load may not have reached yet
    differs = Array(U64, WORDS)  # registers that hold something else in the twin
    states = Array(Pointer, SEATS)  # each checker's own
    run = Field(Pointer)
    group = Field(Pointer)
    real = Field(Pointer)
    twin = Field(Pointer)
    clock = Field(Pointer)
    done = Field(Pointer)  # its own part of the clock
    issued = Field(Pointer)
    awaited = Field(Pointer)  # the clock of the barrier that it waits at
    index = Field(U32)  # in the cluster
    has_fresh_twin = Field(U32)  # its registers are as a wave starts with them

    # Of the instruction at hand.
    mark = Field(Pointer)
    exec = Field(U64)
    traits = Field(U32)
    queues = Field(U32)  # a bit for each that it has entered
    source = Field(U32)  # the origin of an input that differs in the twin, or 0
    meets_garbage = Field(U32)  # it has read memory that may differ in the twin
    reads_outside = Field(U32)  # of every buffer
    meets_host = Field(U32)  # it has read memory that the host may change before the twin reads it
    is_minded = Field(U32)  # its latest store, in hot code
    reaches_copy = Field(U32)  # its latest store is to a buffer of which the twin has a copy
    twin_must_store = Field(U32)
    in_twin = Field(U32)
    digests = Array(U64, 2 * 64)  # of each lane's addresses, and then of the twin's

    origins = Array(U32, REGISTERS)  # of what differs in the twin

    def __init__(self, pointer: Pointer, seat: int = 0) -> None:
        super().__init__(pointer)
        self.seat = seat

    @property
    def state(self) -> Pointer:
        return self.states.item(Pointer, self.seat)

    @property
    def launch_state(self) -> Pointer:
        return self.launch.states.item(Pointer, self.seat)

    def in_seat(self, seat: int) -> Self:
        seen = copy.copy(self)
        seen.seat = seat
        return seen

    def of_wave(self, index: U32 | int) -> "Shadow":
        """Another of the cluster."""
        return Shadow(Shadow.nth(ClusterShadow(self.group).shadows, index).pointer, self.seat)

    @property
    def launch(self) -> LaunchShadow:
        return LaunchShadow(self.run)

    @property
    def site(self) -> U32:
        return Marker(self.mark).site

    def has(self, trait: Trait) -> Bool:
        return self.traits & trait != 0

    @property
    def touched_lanes(self) -> U64:
        return select(self.has(Trait.LANE_BY_LANE), self.exec, U64.of(-1))
