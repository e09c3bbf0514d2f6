"""Values that were never written, followed by running a *twin* of each wave in which they are different.

The twin has its own LDS and scratch, and its own copy of each buffer that may have unwritten bytes. It runs any
instruction whose inputs may differ. So a finding is a store, address or branch that was seen to change with the
garbage, whatever masked, selected or moved it on the way. A register of the twin is up to date only if it is in
`Shadow.differs`.
"""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

from difftest.hazards.native.accesses import Piece, Stretch, WaveAccess, is_copied, piece_at, pieces
from difftest.hazards.native.pages import PAGE_BITS, by_page, is_written, whole_page
from difftest.hazards.native.shadow import WORDS, ClusterShadow, Marker, Probe, Shadow, Trait
from difftest.isa.instruction import EXEC, M0, VCC
from difftest.jit.control import Variable, block, call, count, finish, set_bits, when
from difftest.jit.pointers import Pointer
from difftest.jit.values import U32, U64, UNSIGNED, Bool, select
from difftest.state.hooks import Space
from difftest.state.records import (
    FIRST_VECTOR_ID,
    GARBAGE,
    MODE_REGISTER,
    SCALAR_REGISTERS,
    SCC_REGISTER,
    VECTOR_FILE,
    LaunchRecord,
    WaveRecord,
)
from difftest.state.windows import region_of

REGISTER_BITS, CAUSE_BITS = 11, 2  # of an origin, below its site
_IMPLIED = (VCC, VCC + 1, M0, EXEC, EXEC + 1, SCC_REGISTER, MODE_REGISTER)
_DIGEST_FACTOR = 0x100_0000_01B3


class Exposure(IntEnum):
    """What the instruction at an origin did. A register with no origin has not been touched."""

    READ_REGISTER = 1
    WROTE_PART = 2
    READ_MEMORY = 3


class Dependent(IntEnum):
    ADDRESS = 0
    DATA = 1
    CONTROL = 2


class Effect(NamedTuple):
    dependent: Dependent
    origin: U32
    lanes: U64 | int
    address: U64 | int


Listener = Callable[[Effect], None]


def _origin(at: Shadow | Marker, cause: Exposure, register: U32 | int = 0) -> U32:
    return (at.site << CAUSE_BITS | cause) << REGISTER_BITS | register


def _effect(shadow: Shadow, dependent: Dependent, lanes: U64 | int = 0, address: U64 | int = 0) -> Effect:
    origin = select(shadow.source != 0, shadow.source, _origin(shadow, Exposure.READ_MEMORY))
    return Effect(dependent, origin, lanes, address)


def _vector(wave: Pointer, register: U32, lanes: int) -> Pointer:
    return wave + VECTOR_FILE + (register - FIRST_VECTOR_ID) * 4 * lanes


def _scalar(wave: Pointer, register: U32 | int) -> Pointer:
    return WaveRecord(wave).scalars + register * 4


def differing_lanes(shadow: Shadow, register: U32, lanes: int) -> U64:
    found = Variable(U64.of(0))
    with when(register >= FIRST_VECTOR_ID):
        real, twin = (_vector(wave, register, lanes).load(U32, lanes) for wave in (shadow.real, shadow.twin))
        found.value = (real != twin).mask()
    with when(register < FIRST_VECTOR_ID):
        real, twin = (_scalar(wave, register).load(U32) for wave in (shadow.real, shadow.twin))
        found.value = select(real != twin, U64.of(-1), 0)
    return found.value


def fill(place: Pointer, size: U32) -> None:
    """The size is a multiple of 64 bytes."""
    for offset in count(size, 64):
        (place + offset).store(U32.of(GARBAGE).spread(16))


def start_wave(shadow: Shadow, lanes: int) -> None:
    twin = WaveRecord(shadow.twin)
    shadow.differs.copy_from(shadow.launch.unset, 8 * WORDS)
    with when(shadow.has_fresh_twin == 0):
        shadow.has_fresh_twin = 1
        twin.scalars.store(U32.of(GARBAGE).spread(SCALAR_REGISTERS))
        _scalar(shadow.twin, SCC_REGISTER).store(U32.of(1))
        shadow.origins.clear(4 * SCALAR_REGISTERS)
        for word in range(FIRST_VECTOR_ID // 64, WORDS):
            for place in set_bits(shadow.launch.allocated.item(U64, word)):
                _vector(shadow.twin, place + 64 * word, lanes).store(U32.of(GARBAGE).spread(lanes))
                shadow.origins.set_item(place + 64 * word, U32.of(0))
    fill(twin.scratch, twin.scratch_size * lanes)
    with when(WaveRecord(shadow.real).index == 0):
        fill(twin.lds, twin.lds_size)


def needs_twin(shadow: Shadow, mark: Marker, lanes: int) -> Bool:
    """Whether a result could differ, if only by keeping the lanes that EXEC leaves out."""
    found, is_partial = Variable(U64.of(0)), shadow.exec != (1 << lanes) - 1
    for probe in mark.probes():
        keeps_lanes = is_partial & (probe.offset >= FIRST_VECTOR_ID // 8)
        found.value |= probe.word(shadow.differs) & select(keeps_lanes, probe.touched, probe.inputs)
    return found.value != 0


def define_results(shadow: Shadow, mark: Marker) -> None:
    for probe in mark.probes():
        probe.put(shadow.differs, probe.writes, False)


def find_source(shadow: Shadow, mark: Marker, lanes: int) -> None:
    shadow.source = 0
    with block() as search:
        for probe in mark.probes():
            for register, _ in probe.registers(probe.word(shadow.differs) & probe.reads):
                with when(differing_lanes(shadow, register, lanes) & shadow.touched_lanes != 0):
                    origin = shadow.origins.item(U32, register)
                    shadow.source = select(origin != 0, origin, _origin(shadow, Exposure.READ_REGISTER, register))
                    shadow.digests.clear(2 * 64 * 8)
                    search.leave()


def check_control(shadow: Shadow, lanes: int, tell: Listener) -> None:
    """For an instruction that the twin does not run, as it steers the wave."""
    with when(shadow.source != 0, likely=False):
        _refresh_implied(shadow)
        tested = select(shadow.has(Trait.TESTS_VCC), U32.of(VCC), EXEC)
        real, twin = (_scalar(wave, tested).load(UNSIGNED[lanes]) == 0 for wave in (shadow.real, shadow.twin))
        with when(~shadow.has(Trait.TESTS_VCC | Trait.TESTS_EXEC) | (real ^ twin)):
            tell(_effect(shadow, Dependent.CONTROL))


def _refresh_implied(shadow: Shadow) -> None:
    """It comes before any other use of the twin's registers."""
    shadow.has_fresh_twin = 0
    for register in _IMPLIED:
        differs = shadow.differs.item(U64, register // 64).bit(register % 64)
        kept = select(differs, _scalar(shadow.twin, register).load(U32), _scalar(shadow.real, register).load(U32))
        _scalar(shadow.twin, register).store(kept)


def _allocated(shadow: Shadow, probe: Probe, bits: U64) -> U64:
    return bits & probe.word(shadow.launch.allocated)


def refresh_twin(shadow: Shadow, mark: Marker, lanes: int) -> None:
    """Before the wave's own instruction changes the operands."""
    _refresh_implied(shadow)
    is_full = shadow.exec & _scalar(shadow.twin, EXEC).load(UNSIGNED[lanes]).to(U64) == (1 << lanes) - 1
    for probe in mark.probes():
        wanted = select(is_full, probe.inputs, probe.touched)
        for register, _ in probe.registers(_allocated(shadow, probe, wanted) & ~probe.word(shadow.differs)):
            with when(register >= FIRST_VECTOR_ID):
                _vector(shadow.twin, register, lanes).copy_from(_vector(shadow.real, register, lanes), 4 * lanes)
            with when(register < FIRST_VECTOR_ID):
                _scalar(shadow.twin, register).copy_from(_scalar(shadow.real, register), 4)


def run_twin(shadow: Shadow, mark: Marker, lanes: int, tell: Listener) -> None:
    record = mark.pointer + mark.twin_at
    shadow.in_twin = 1
    has_faulted = call(record.load(Pointer), shadow.twin, record) != 0
    shadow.in_twin = 0
    with block() as done:
        with when((shadow.source != 0) & ~shadow.has(Trait.IS_PURE), likely=False):
            real, twin = ((shadow.digests + side * 64 * 8).load(U64, lanes) for side in range(2))
            with when((real != twin).any() | has_faulted):
                tell(_effect(shadow, Dependent.ADDRESS, (real != twin).mask()))
                define_results(shadow, mark)
                done.leave()
        for probe in mark.probes():
            for register, bit in probe.registers(_allocated(shadow, probe, probe.changes)):
                is_from_host = (shadow.meets_host != 0) & (shadow.reads_outside == 0)
                with when(is_from_host & (probe.writes & bit != 0), likely=False):
                    _take_result(shadow, register, shadow.touched_lanes, lanes)
                differing = differing_lanes(shadow, register, lanes)
                with when(differing != 0):
                    _trace_origin(shadow, probe, register, bit, differing)
                probe.put(shadow.differs, bit, differing != 0)


def _take_result(shadow: Shadow, register: U32, written: U64, lanes: int) -> None:
    with when(register >= FIRST_VECTOR_ID):
        real, twin = (_vector(wave, register, lanes) for wave in (shadow.real, shadow.twin))
        twin.store(select(Bool.from_mask(written, lanes), real.load(U32, lanes), twin.load(U32, lanes)))
    with when(register < FIRST_VECTOR_ID):
        _scalar(shadow.twin, register).copy_from(_scalar(shadow.real, register), 4)


def define_lanes(shadow: Shadow, mark: Marker, register: U32, written: U64, lanes: int) -> None:
    """For a register that differs, in place of running an instruction that would give these lanes the same."""
    shadow.has_fresh_twin = 0
    _take_result(shadow, register, written, lanes)
    with when(shadow.origins.item(U32, register) == 0):
        shadow.origins.set_item(register, _origin(mark, Exposure.WROTE_PART, register))
    word, is_defined = shadow.differs + (register >> 6) * 8, differing_lanes(shadow, register, lanes) == 0
    word.store(word.load(U64) & ~(is_defined.to(U64) << register))


def _trace_origin(shadow: Shadow, probe: Probe, register: U32, bit: U64, differing: U64) -> None:
    is_old = probe.word(shadow.differs) & bit != 0
    old = select(is_old, shadow.origins.item(U32, register), 0)
    kept = select((old != 0) | (probe.writes & bit == 0), old, _origin(shadow, Exposure.WROTE_PART, register))
    merges = probe.inputs & ~probe.reads & bit != 0  # an address that differed would have been the source
    is_loaded = ~shadow.has(Trait.IS_PURE) & ~(merges & is_old)
    new = select(shadow.source != 0, shadow.source, select(is_loaded, _origin(shadow, Exposure.READ_MEMORY), kept))
    exec_differs = shadow.differs.item(U64, EXEC // 64) >> EXEC % 64 & 3 != 0
    shadow.origins.set_item(register, select((differing & shadow.touched_lanes != 0) | exec_differs, new, kept))


def note_access(shadow: Shadow, access: WaveAccess, knows_written: bool) -> None:
    """With `note_read` from a checker that knows what has been written, this can spare the twin a load."""
    if access.space is Space.SCRATCH or not (knows_written or access.stores):
        shadow.meets_garbage = 1
        if access.space is Space.GLOBAL:
            for piece in pieces(shadow, access):
                note_read(shadow, piece)
    elif access.space is Space.LDS and not access.stores:
        shadow.meets_garbage |= ClusterShadow(shadow.group).lds_has_garbage


def prepare_store(shadow: Shadow, piece: Piece) -> None:
    """For each piece of a store to global memory. The twin's atomic finds the old bytes where it stores."""
    shadow.reaches_copy |= is_copied(piece.region).to(U32)
    with when(shadow.has(Trait.ATOMIC) & ~is_copied(piece.region)):
        _take_bytes(piece)


def take_store(shadow: Shadow, access: WaveAccess) -> None:
    for piece in pieces(shadow, access):
        _take_bytes(piece)


def note_store(shadow: Shadow, access: WaveAccess) -> None:
    """The twin takes the wave's bytes where that is quicker, and is left to store its own if they may differ."""
    may_differ = shadow.meets_garbage | shadow.source
    if access.space is Space.LDS:
        ClusterShadow(shadow.group).lds_has_garbage |= may_differ
    with block() as taken:
        with when((may_differ == 0) & ~shadow.has(Trait.ATOMIC), likely=True):
            if access.space is Space.GLOBAL:
                with when(shadow.reaches_copy != 0):
                    take_store(shadow, access)
                taken.leave()
            elif access.space is Space.LDS:
                with when(access.mask == 1):
                    real, twin = (
                        WaveRecord(wave).lds + access.address(U32.of(0)) for wave in (shadow.real, shadow.twin)
                    )
                    twin.copy_from(real, access.size)
                    taken.leave()
        shadow.twin_must_store = 1


def note_read(shadow: Shadow, piece: Piece) -> None:
    """The twin's copy of memory that the host shares is brought up to date only here."""
    with when((piece.region.unwritten != 0) & (shadow.meets_garbage == 0)):
        _look_for_garbage(shadow, piece)
    with when(piece.region.is_shared != 0, likely=False):
        shadow.meets_host = 1
        _take_bytes(piece)


def meets_garbage(lanes: int, pointer: Pointer, argument: Pointer) -> None:
    """A routine, for a load whose lanes all lie in one region. Nearly always, its pages are known to have none."""
    shadow, access = Shadow(pointer), WaveAccess(argument, Space.GLOBAL, False, lanes)
    region = region_of(LaunchRecord(WaveRecord(shadow.real).launch), access.address(access.mask.trailing_zeros()))
    with block() as doubt:
        for last in U64.of(0), access.size - 1:
            pages = access.by_lane().to(U64) + (last - region.start) >> PAGE_BITS
            repeats = (pages == pages.shuffle([0, *range(lanes - 1)])).mask() & access.mask << 1
            for lane in set_bits(access.mask & ~repeats):
                doubt.leave_if(~is_written(region, access.address(lane) + last))
        finish(0)
    shadow.meets_garbage, shadow.traits = 0, 0
    for piece in pieces(shadow, access):
        note_read(shadow, piece)
    finish(shadow.meets_garbage)


def _look_for_garbage(shadow: Shadow, piece: Piece) -> None:
    """No kernel leaves garbage in global memory, so a page that has none stays so until the host brings some."""
    for part, page in by_page(piece):
        with when(page.written_in != piece.region.epoch, likely=False), block() as judged:
            with when(~shadow.has(Trait.ATOMIC)):  # that has already changed the bytes
                with when(page.compared_in != shadow.launch.number):
                    page.compared_in = shadow.launch.number
                    with when(whole_page(part).is_as_in_twin()):
                        page.written_in = piece.region.epoch
                judged.leave_if(part.is_as_in_twin())
            shadow.meets_garbage = 1


def _take_bytes(piece: Piece) -> None:
    piece.in_twin.copy_from(piece.memory, piece.size)


def note_addresses(shadow: Shadow, access: WaveAccess) -> None:
    with when(shadow.source != 0, likely=False):
        place = shadow.digests + shadow.in_twin * 64 * 8
        digests = place.load(U64, access.lanes)
        mixed = (digests + access.by_lane().to(U64) + access.size) * _DIGEST_FACTOR
        place.store(select(Bool.from_mask(access.mask, access.lanes), mixed, digests))


def check_store(shadow: Shadow, access: WaveAccess, tell: Listener) -> None:
    """Once both have stored to global memory. The twin then takes the wave's bytes, so that one fault shows once."""
    for piece in pieces(shadow, access):
        may_differ = (shadow.meets_host == 0) | (shadow.source != 0)  # an atomic has not met the same in the twin
        with when(may_differ & ~piece.is_as_in_twin(), likely=False):
            tell(_effect(shadow, Dependent.DATA, _differing_stores(shadow, access), piece.address))
            _take_bytes(piece)


def _differing_stores(shadow: Shadow, access: WaveAccess) -> U64:
    found = Variable(U64.of(0))
    for lane in set_bits(access.mask):
        for piece in piece_at(shadow, Stretch(access.address(lane), access.size)):
            found.value |= (~piece.is_as_in_twin()).mask() << lane
    return found.value
