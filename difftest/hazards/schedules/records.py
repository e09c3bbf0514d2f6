"""What a schedule keeps for a cluster and a wave, and what it is told of each instruction."""

from enum import IntEnum, IntFlag, auto

from difftest.hazards.native.shadow import QUEUES
from difftest.jit.layout import Array, Field, Layout
from difftest.jit.pointers import Pointer
from difftest.jit.values import U8, U32, U64
from difftest.state.records import SCALAR_SLOTS

MOST_VECTORS = 12  # of an instruction that can be put off
MOST_PENDING = 64  # in a queue


class Order(IntEnum):
    LOCKSTEP = 0
    FORWARD = 1
    REVERSED = 2
    RANDOM = 3


class Manner(IntFlag):
    IS_LATE = auto()  # its results land late; otherwise it, and all before it in its queue, complete at once
    ACTS_LATE = auto()  # so does its access, which is to LDS. Global memory keeps a wave's accesses in order.
    MAY_STORE = auto()  # to global memory
    MAY_REACH_LDS = auto()  # although its queue is another
    FILLS_ALL_LANES = auto()


class Issue(Layout):
    """Comes before the record of an instruction that enters a queue."""

    handler = Field(Pointer)
    place = Field(U32)  # in dwords of text
    queue = Field(U32)
    capacity = Field(U32)
    manner = Field(U32)
    size = Field(U32)  # from here to the next instruction
    result_bits = Field(U32)  # of each vector register
    first_scalar = Field(U32)  # of its results
    scalar_results = Field(U32)
    vector_results = Field(U32)
    vector_count = Field(U32)
    vectors = Array(U32, MOST_VECTORS)  # places in the vector file, with its results first


class Pending(Layout):
    """An instruction, and the registers as it sees them."""

    issue = Field(Pointer)
    steps = Field(U64)
    has_acted = Field(U32)
    scalars = Array(U32, SCALAR_SLOTS)
    vectors = Array(U32, MOST_VECTORS * 64)


class WaveTiming(Layout):
    real = Field(Pointer)
    group = Field(Pointer)
    time = Field(U64)  # of the waves that can run, the one with the least makes the next access
    index = Field(U32)
    last_place = Field(U32)
    repeats = Field(U32)  # of the instruction there, with no other access in between
    accesses = Field(U32)
    issued = Array(U32, QUEUES)
    landed = Array(U32, QUEUES)
    pending = Array(U8, QUEUES * MOST_PENDING * Pending.record_size)


class ClusterTiming(Layout):
    waves = Field(Pointer)
    tamed = Field(Pointer)  # a byte for each dword of text
    started = Field(U64)  # one more than the index of the cluster
    seed = Field(U64)
    random = Field(U64)
    wave_count = Field(U32)
    order = Field(U32)
    polls = Field(U32)  # the cluster's, when everything last landed
    refusals = Field(U32)  # turns that waves have given away since the last access
