"""LDS reads that are put aside, and not written to their cells.

A read of written bytes, by a wave that knows every store so far to be complete, can only conflict with a store to come.
By the next store, every wave usually knows such reads to be complete, and then they are just forgotten.
"""

from difftest.hazards.native import clocks, flags
from difftest.hazards.native.accesses import Access, covering, plane, read_plane
from difftest.hazards.native.clocks import Token
from difftest.hazards.native.shadow import Cells, Shadow, Trait
from difftest.hazards.queues import Queue
from difftest.jit.control import Variable, block, call, count, finish, loop, when
from difftest.jit.layout import Array, Field, Layout
from difftest.jit.pointers import Pointer
from difftest.jit.values import U32, U64, Bool
from difftest.state.hooks import Space
from difftest.state.records import Wave

ENTRIES_A_WAVE = 64


class Entry(Layout):
    token = Field(U64)
    access = Array(U32, 4 + 64)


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


def start_workgroup(shadow: Shadow) -> None:
    log = ReadLog(shadow.read_log)
    log.length, log.written, log.has_barrier_words = 0, 0, 0


def note_store(shadow: Shadow, token: Token) -> None:
    log = ReadLog(shadow.read_log)
    clocks.include(log.stores, token)
    log.store_count += 1
    log.has_barrier_words |= shadow.traits & Trait.ARRIVES


def defer(shadow: Shadow, access: Access, queue: U32) -> Bool:
    """Says whether it has taken the read."""
    log, is_taken = ReadLog(shadow.read_log), Variable(Bool.of(0))
    with block() as attempt:
        attempt.leave_if((queue != Queue.LDS) | shadow.has(Trait.POLLS | Trait.ATOMIC) | (log.has_barrier_words != 0))
        with when(shadow.stores_followed != log.store_count):
            attempt.leave_if(~clocks.covers(shadow, shadow.clock, log.stores))
            shadow.stores_followed = log.store_count
            _find_unwritten(shadow)
        attempt.leave_if(access.lanes_past(log.written) != 0)
        with when(log.length == log.waves * ENTRIES_A_WAVE, likely=False):
            empty(shadow)
        entry, token = Entry.nth(log.entries, log.length), Token.latest(shadow, U32.of(Queue.LDS))
        flags.take_role(shadow, access)
        entry.token = token.bits
        entry.access.copy_from(access.pointer, access.used_bytes)
        clocks.include(log.reads, token)
        log.length += 1
        is_taken.value = Bool.of(1)
    return is_taken.value


def _find_unwritten(shadow: Shadow) -> None:
    log, cells = ReadLog(shadow.read_log), Cells(shadow.lds_cells)
    end = Variable(log.written)
    with loop() as scan:
        scan.leave_if(end.value >= shadow.launch.lds_size)
        scan.leave_if(cells.planes.item(U64, end.value >> cells.shift) == 0)
        end.value += U32.of(1) << cells.shift
    log.written = end.value.min(shadow.launch.lds_size)


def empty(shadow: Shadow) -> None:
    """Before anything else uses the cells."""
    with when(ReadLog(shadow.read_log).length != 0):
        call(shadow.launch.settle_log, shadow.pointer, shadow.read_log)


def settle(lanes: int, pointer: Pointer, argument: Pointer) -> None:
    shadow, log = Shadow(pointer), ReadLog(argument)
    cells, length = Cells(shadow.lds_cells), log.length
    log.length = 0
    with when(_all_follow(shadow, log)):
        finish(0)
    for index in count(length):
        entry = Entry.nth(log.entries, index)
        number = read_plane(clocks.shadow_of(shadow, Token(entry.token).wave), Bool.of(0))
        cells.used |= U64.of(1) << number
        for address, size in Access(entry.access, Space.LDS, False, lanes).stretches():
            for cell in covering(cells, address, size):
                plane(cells, number).set_item(cell, entry.token)
    finish(0)


def _all_follow(shadow: Shadow, log: ReadLog) -> Bool:
    """A wave that waits at a barrier will know what that does before it runs again."""
    result = Variable(Bool.of(1))
    for index in count(log.waves):
        other = clocks.shadow_of(shadow, shadow.index - Wave(shadow.real).index + index)
        with when(result.value), when(~clocks.covers(shadow, other.clock, log.reads)):
            result.value = ~other.awaited.is_null()
            with when(result.value):
                result.value = clocks.covers(shadow, other.awaited, log.reads)
    return result.value
