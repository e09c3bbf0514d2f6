"""LDS reads that are put aside, and not written to their cells.

A read by a wave that knows every store so far to be complete can only conflict with a store to come.
By the next store, every wave usually knows such reads to be complete, and then they are just forgotten.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from difftest.hazards.checkers.races import flags
from difftest.hazards.checkers.races.cells import BATCH, Cells, covering, plane, read_plane
from difftest.hazards.checkers.races.state import WaveRaces
from difftest.hazards.native import clocks
from difftest.hazards.native.accesses import HotLoads, PassedRead, WaveAccess
from difftest.hazards.native.clocks import Token
from difftest.hazards.native.shadow import Marker, Shadow, Trait
from difftest.jit.control import Variable, count, loop, when
from difftest.jit.layout import Field, Layout
from difftest.jit.pointers import Pointer, table
from difftest.jit.values import U32, U64, Bool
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


def catch_up(shadow: Shadow) -> ReadLog:
    """Notes it, if the wave now knows every store to be complete."""
    state = WaveRaces(shadow.state)
    log = ReadLog(state.read_log)
    with when(state.stores_followed != log.store_count), when(clocks.covers(shadow, shadow.clock, log.stores)):
        state.stores_followed = log.store_count
        _find_unwritten(shadow)
    return log


def _may_defer(shadow: Shadow, log: ReadLog) -> Bool:
    return (log.has_barrier_words == 0) & (WaveRaces(shadow.state).stores_followed == log.store_count)


def _room(log: ReadLog) -> U32:
    return log.waves * ENTRIES_A_WAVE - log.length


def defer(shadow: Shadow, access: WaveAccess) -> Bool:
    """Says whether it has taken the read."""
    log = catch_up(shadow)
    is_taken = (access.queue == Queue.LDS) & ~shadow.has(Trait.POLLS) & _may_defer(shadow, log)
    with when(is_taken):
        shadow.meets_garbage |= (access.lanes_past(log.written) != 0).to(U32)
        with when(_room(log) == 0, likely=False):
            empty(shadow, access.lanes)
        flags.take_role(shadow, access)
        addresses, size = access.by_lane().view(U32), access.size.to(U32)
        append(shadow, [PassedRead(Marker(shadow.mark), 0, access.lanes, addresses, None, size, access.mask)])
    return is_taken


def can_pass(shadow: Shadow, loads: HotLoads) -> Bool:
    """Whether the reads need nothing but their entries."""
    log, is_plain = ReadLog(WaveRaces(shadow.state).read_log), loads.traits & (Trait.POLLS | flags.WITH_ROLE) == 0
    return is_plain & _may_defer(shadow, log) & (_room(log) >= loads.accesses)


def append(shadow: Shadow, reads: Sequence[PassedRead]) -> None:
    log, queue = ReadLog(WaveRaces(shadow.state).read_log), U32.of(Queue.LDS)
    first, wave, issued = _entry(log, log.length, 0).pointer, shadow.index, shadow.issued.item(U32, queue)
    for index, read in enumerate(reads):
        entry = WaveAccess(first + index * ENTRY_BYTES, Space.LDS, False, read.lanes)
        token = Token.of(wave, queue, issued + read.later, read.mark.site)
        entry.mask, entry.size, entry.token = read.mask, read.size.to(U64), token.bits
        if read.offsets is None:
            entry.lowest, entry.offsets = 0, entry.addresses
            entry.addresses.store(read.addresses)
        else:
            entry.lowest, entry.offsets = read.addresses, table(U32, np.broadcast_to(read.offsets, read.lanes).tolist())
    clocks.include(log.reads, token)
    log.length += len(reads)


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
        entry.addresses.store(entry.offsets.load(U32, lanes) + entry.lowest)
        number = read_plane(shadow.of_wave(Token(entry.token).wave), Bool.of(0))
        cells.used |= U64.of(1) << number
        note = partial(_note, plane(cells, number), entry.token)
        for address, size in entry.stretches():
            for cell in covering(cells, address, size, partial(note, width=BATCH)):
                note(cell, 1)


def _note(reads: Pointer, token: U64, cell: U64, width: int) -> Bool:
    (reads + cell * 8).store(token.spread(width))
    return Bool.of(1)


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
