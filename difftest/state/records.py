"""The machine's state in host memory, shared by generated code and the Python that drives it."""

from enum import IntEnum
from typing import TypeVar

from difftest.jit.layout import Array, Field, Layout
from difftest.jit.pointers import LINE, Pointer
from difftest.jit.values import U8, U32, U64

Offset = TypeVar("Offset", int, U32)

# The scalar file goes on past the operand codes.
SCC_REGISTER = 128
MODE_REGISTER = 129
SCALAR_REGISTERS = 130
ZEROS = 136  # what the null register reads
SINK = 152  # where it writes
SCALAR_SLOTS = 168

FIRST_AGPR = 256  # its place in the vector file
FIRST_VECTOR_ID = 256  # hooks number the scalar file first and the vector file from here

MOST_VGPRS = 1024
LONGEST_NARROW_SUM = 16  # roundings that are counted
NAMED_BARRIERS = 16
COUNTERS = 1024
NEVER = 2**64 - 1
GARBAGE = 0x7FFF_FFFF  # unwritten, in a monitor's view: a large integer, and a NaN in any format


class Exit(IntEnum):
    """Why native code returned."""

    YIELD = 0  # the wave ended, blocked or used up its quantum; only the scheduler sees this
    TRANSLATE = 1  # there is no code yet for the wave's pc and mode
    FLUSH = 2  # the recorder's buffers are full
    INTERVENE = 3
    WAIT_TURN = 4  # an ordered access has to wait for earlier workgroups
    SLICE = 5  # Python gets a look in, for signals and budgets
    PARK = 6  # the cluster seems to be waiting for a later one
    DONE = 7
    DEADLOCK = 8
    FAULT = 9  # the wave's message is a finding's kind, a colon and its text
    REFUSE = 10  # the wave's message is what we do not support
    PLANNED_STOP = 11  # the translator knows why
    WILD_ACCESS = 12  # a fault that comes with lanes and addresses
    HOT = 13  # a block has run often, or a wave is wanted as a sample for a run
    STARTED = 14  # a cluster is about to run, and `announces_start` was set
    HOSTCALL = 15  # the current wave has rung the launch's doorbell


class Barrier(Layout):
    completions = Field(U64)
    members = Field(U32)
    signals = Field(U32)


class WaveRecord(Layout):
    """The vector file follows, at VECTOR_FILE."""

    scalars = Array(U32, SCALAR_SLOTS)

    # The start state ends here; a new wave copies all up to `launch` from a template.
    pc = Field(U64)  # an ELF address, kept only at the start of a block
    steps = Field(U64)  # counted when a block is entered
    deadline = Field(U64)
    resume = Field(Pointer)
    awaited_count = Field(U64)  # the wave can run once the U64 at `awaited` has reached this; NEVER once it has ended
    epoch = Field(U64)  # completions seen of the workgroup barrier
    cluster_epoch = Field(U64)
    named_epoch = Field(U64)
    grid_epoch = Field(U64)
    next_recorded_step = Field(U64)
    watched_step = Field(U64)  # an intervention is due before this step
    last_poll = Field(U32)  # the pc of the latest access that may be a poll
    joined = Field(U32)  # the named barrier that the wave listens to
    recorded = Field(U32)  # RECORDED or 0

    launch = Field(Pointer)
    cluster = Field(Pointer)
    workgroup = Field(Pointer)
    awaited = Field(Pointer)
    lds = Field(Pointer)
    scratch = Field(Pointer)
    blocks = Field(Pointer)  # a pointer for each dword of text
    text_address = Field(U64)
    text_size = Field(U64)
    lds_size = Field(U32)
    scratch_size = Field(U32)  # for each lane
    index = Field(U32)  # within its workgroup

    stopped_at = Field(Pointer)  # the record of the instruction that left native code
    message = Field(Pointer)
    wild_lanes = Field(U64)
    wild_addresses = Field(Pointer)  # room for one for each lane
    shadow = Field(Pointer)  # a monitor's own state for the wave
    roundings = Field(U32)  # these two are for perturbed rounding: see `semantics.perturbed.lineage`
    lineage = Array(U8, MOST_VGPRS)


VECTOR_FILE = -(-WaveRecord.record_size // 256) * 256  # bytes from the start of a wave to v0


def vector_id(offset: Offset, lanes: int) -> Offset:
    """The number by which hooks know the vector register at that offset in a wave."""
    return (offset - VECTOR_FILE) // (4 * lanes) + FIRST_VECTOR_ID


class Workgroup(Layout):
    barriers = Array(U8, (1 + NAMED_BARRIERS) * Barrier.record_size)
    id = Array(U32, 3)
    place = Array(U32, 3)  # within its cluster
    index = Field(U32)  # likewise
    lds = Field(Pointer)


class Cluster(Layout):
    """What a thread runs at a time: the workgroups that can wait for each other at a barrier. Usually there is one."""

    barrier = Array(U8, Barrier.record_size)
    launch = Field(Pointer)
    workgroups = Field(Pointer)
    waves = Field(Pointer)
    index = Field(U64)
    claim = Field(Pointer)  # its thread's; null once it may not start another
    executed = Field(U64)
    executed_before = Field(U64)  # when this cluster began
    slice_end = Field(U64)
    assumptions = Field(U64)
    over_reads = Field(Pointer)  # a log, which Python empties
    over_read_count = Field(U32)
    live_waves = Field(U32)
    cursor = Field(U32)
    polls = Field(U32)
    takes_turns = Field(U32)  # it, or an earlier one in this memory, has made an ordered access
    announces_start = Field(U32)  # for once
    is_mid_turn = Field(U32)  # the current wave left only for its code to be translated or fused
    runs_left = Array(U32, COUNTERS)  # until a block is hot; each thread counts alone, so that none waits for another


class Extent(Layout):
    """Guest memory that lies in one piece on the host. It is also a node of a search tree."""

    start = Field(U64)
    size = Field(U64)  # the bytes that no other can claim
    hosts = Array(Pointer, 3)  # the memory; where a monitor's `view` of it loads; and where that stores
    readable = Field(U64)  # bytes
    writable = Field(U64)
    forbidden = Field(U64)  # bytes that fault however near a buffer is
    lower = Field(Pointer)
    higher = Field(Pointer)
    priority = Field(U32)
    is_buffer = Field(U32)  # and not code or arguments
    unwritten = Field(U32)  # it began as poison
    is_shared = Field(U32)  # the host may read and write it at any time
    pages = Field(Pointer)  # a monitor's own state for it
    use = Field(U64)  # likewise
    epoch = Field(U64)  # it grows whenever bytes that were written may have become unwritten

    def host(self, view: U32 | int, store: bool = False) -> Pointer:
        return self.hosts.item(Pointer, view << int(store))


CLAIM_STRIDE = 128  # bytes between the threads' claims, so that each has cache lines of its own
REGION_SPACING_BITS = 34  # regions that the machine places differ in the address bits from here up
REGION_GUESSES = 64


class Claim(Layout):
    """The clusters that a thread has taken."""

    index = Field(U64)  # the one that it is running, for other threads to see
    next = Field(U64)
    end = Field(U64)


class LaunchRecord(Layout):
    next_cluster = Field(U64)
    _own_cache_line = Array(U8, CLAIM_STRIDE)
    clusters = Field(U64)  # those from this index on are not started
    claims = Field(Pointer)
    regions = Field(Pointer)  # the root of a tree of extents, one of which is empty and starts at 0
    nothing = Field(Pointer)  # that one
    over_read = Field(Pointer)  # a routine
    region_guesses = Array(Pointer, REGION_GUESSES)  # by those bits of an address
    load_address = Field(U64)
    templates = Field(Pointer)  # a Template for each wave of a cluster, for each shape of workgroup
    dispatcher = Field(Pointer)  # a record that jumps to the wave's pc
    recorder = Field(Pointer)
    doorbell = Field(Pointer)  # null, or a U64 of guest memory that is not 0 while a wave waits for the host
    selected = Field(Pointer)  # a byte for each workgroup that says whether to record it, or null for all
    chosen = Field(Pointer)  # the place in the grid of each cluster that runs, or null if all do
    entered = Field(Pointer)  # null, or a byte for each dword of the text, set where a wave has entered a block
    grid_barrier = Array(U8, Barrier.record_size)
    store_digest = Field(U64)
    wave_stride = Field(U64)
    view = Field(U32)
    threads = Field(U32)
    grid = Array(U32, 3)  # in clusters
    cluster_size = Array(U32, 3)
    id_registers = Array(U32, 3)  # where a cluster's id goes, for each axis
    id_shifts = Array(U32, 3)
    workgroups_in_cluster = Field(U32)
    waves_in_workgroup = Field(U32)  # a partial one has the rest as if they had ended
    has_partial_workgroups = Field(U32)
    vgprs = Field(U32)
    agprs = Field(U32)
    named_barriers = Field(U32)
    lds_size = Field(U32)
    perturbation = Field(U32)  # the seed, where rounding is perturbed
    rounded_to = Array(U8, 24)  # and a flag for each number of significant bits that a value was cut to
    narrow_sums = Array(U8, LONGEST_NARROW_SUM + 1)  # and for each number of times that this befell one sum


class Template(Layout):
    wave = Array(U8, -(-WaveRecord.offset_of("launch") // LINE) * LINE)
    workitem_ids = Array(U32, 3 * 64)  # v0 to v2


class BlockHeader(Layout):
    """Translated code is a header and then a record for each instruction: its handler's address and its operands."""

    handler = Field(Pointer)
    other = Field(Pointer)  # the same pc translated for another key
    key = Field(U32)  # the MODE bits that it was translated for, and RECORDED
    instructions = Field(U32)
    counter = Field(U32)  # its place in `runs_left`; 0 if it would gain nothing from being fused
    slot = Field(U32)  # the dword of the text that it starts at


class RunHeader(Layout):
    """Comes before the records of a run that may be fused. A count of misses follows, for each guess of each member."""

    handler = Field(Pointer)
    size = Field(U64)  # with the counts


RECORDED = 1 << 31
