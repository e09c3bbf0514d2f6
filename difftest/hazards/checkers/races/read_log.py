"""LDS reads that are put aside, and not written to their cells.

A read by a wave that knows every store so far to be complete can only conflict with a store to come.
By the next store, every wave usually knows such reads to be complete, and then they are just forgotten.
"""

from difftest.hazards.checkers.races import flags
from difftest.hazards.checkers.races.cells import Cells, covering, plane, read_plane
from difftest.hazards.checkers.races.state import WaveRaces
from difftest.hazards.native import clocks
from difftest.hazards.native.accesses import LdsLoad, WaveAccess
from difftest.hazards.native.clocks import Token
from difftest.hazards.native.shadow import Shadow, Trait
from difftest.jit.control import Variable, block, count, loop, when
from difftest.jit.layout import Field, Layout
from difftest.jit.pointers import Pointer
from difftest.jit.values import U32, U64, Bool, Int
from difftest.semantics.facts import Queue
from difftest.state.hooks import Space
from difftest.state.records import WaveRecord

ENTRIES_A_WAVE = 64
ENTRY_BYTES = WaveAccess.offset_of("addresses") + 4 * 64


class ReadLog(Layout):
    """A workgroup's."""

    entries = Field(Pointer)
    reads = Field(Pointer)  # a clock of those that have been entries
    stores = Field(Pointer)  # a clock of all the stores
    store_count = Field(U64)
    length = Field(U32)
    waves = Field(U32)
    written = Field(U32)  # every byte below this has been
    has_barrier_words = Field(U32)  # reading one of those synchronises


def _entry(log: ReadLog, index: U32, lanes: int) -> WaveAccess:
    return WaveAccess(log.entries + index * ENTRY_BYTES, Space.LDS, False, lanes)


def start_workgroup(shadow: Shadow) -> None:
    log = ReadLog(WaveRaces(shadow.state).read_log)
    log.length, log.written, log.has_barrier_words = 0, 0, 0


def note_store(shadow: Shadow, token: Token) -> None:
    log = ReadLog(WaveRaces(shadow.state).read_log)
    clocks.include(log.stores, token)
    log.store_count += 1
    log.has_barrier_words |= shadow.traits & Trait.ARRIVES


def defer(shadow: Shadow, access: WaveAccess) -> Bool:
    """Says whether it has taken the read."""
    log, is_taken = ReadLog(WaveRaces(shadow.state).read_log), Variable(Bool.of(0))
    with block() as attempt:
        attempt.leave_if((access.queue != Queue.LDS) | shadow.has(Trait.POLLS) | (log.has_barrier_words != 0))
        with when(WaveRaces(shadow.state).stores_followed != log.store_count):
            attempt.leave_if(~clocks.covers(shadow, shadow.clock, log.stores))
            WaveRaces(shadow.state).stores_followed = log.store_count
            _find_unwritten(shadow)
        shadow.meets_garbage |= (access.lanes_past(log.written) != 0).to(U32)
        with when(_is_full(log), likely=False):
            empty(shadow, access.lanes)
        flags.take_role(shadow, access)
        _append(shadow, log, access.by_lane(), access.size, access.mask)
        is_taken.value = Bool.of(1)
    return is_taken.value


def defer_quickly(shadow: Shadow, load: LdsLoad) -> Bool:
    """It only takes a read that needs nothing but its entry."""
    state = WaveRaces(shadow.state)
    log, is_plain = ReadLog(state.read_log), ~shadow.has(Trait.POLLS | flags.WITH_ROLE)
    is_taken = is_plain & (log.has_barrier_words == 0) & (state.stores_followed == log.store_count) & ~_is_full(log)
    with when(is_taken, likely=True):
        _append(shadow, log, load.addresses, load.size.to(U64), load.mask)
    return is_taken


def _is_full(log: ReadLog) -> Bool:
    return log.length == log.waves * ENTRIES_A_WAVE


def _append(shadow: Shadow, log: ReadLog, addresses: Int, size: U64, mask: U64) -> None:
    entry, token = _entry(log, log.length, addresses.lanes), Token.latest(shadow, U32.of(Queue.LDS))
    clocks.include(log.reads, token)
    log.length += 1
    entry.mask, entry.size, entry.token = mask, size, token.bits
    entry.addresses.store(addresses)


def _find_unwritten(shadow: Shadow) -> None:
    log, cells = ReadLog(WaveRaces(shadow.state).read_log), Cells(WaveRaces(shadow.state).lds_cells)
    end = Variable(log.written)
    with loop() as scan:
        scan.leave_if(end.value >= shadow.launch.lds_size)
        scan.leave_if(cells.planes.item(U64, end.value >> cells.shift) == 0)
        end.value += U32.of(1) << cells.shift
    log.written = end.value.min(shadow.launch.lds_size)


def empty(shadow: Shadow, lanes: int) -> None:
    """Before anything else uses the cells."""
    log = ReadLog(WaveRaces(shadow.state).read_log)
    with when(log.length != 0):
        with when(~_all_follow(shadow, log)):
            _settle(shadow, log, lanes)
        log.length = 0


def _settle(shadow: Shadow, log: ReadLog, lanes: int) -> None:
    cells = Cells(WaveRaces(shadow.state).lds_cells)
    for index in count(log.length):
        entry = _entry(log, index, lanes)
        number = read_plane(shadow.of_wave(Token(entry.token).wave), Bool.of(0))
        cells.used |= U64.of(1) << number
        for address, size in entry.stretches():
            for cell in covering(cells, address, size):
                plane(cells, number).set_item(cell, entry.token)


def _all_follow(shadow: Shadow, log: ReadLog) -> Bool:
    """A wave that waits at a barrier will know what that does before it runs again."""
    result = Variable(Bool.of(1))
    for index in count(log.waves):
        other = shadow.of_wave(shadow.index - WaveRecord(shadow.real).index + index)
        with when(result.value), when(~clocks.covers(shadow, other.clock, log.reads)):
            result.value = ~other.awaited.is_null()
            with when(result.value):
                result.value = clocks.covers(shadow, other.awaited, log.reads)
    return result.value
