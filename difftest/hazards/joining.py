"""Makes a block's records from the pieces of its instructions, in native code, so that a wave can do it for itself."""

import ctypes
from collections.abc import Callable, Iterator
from enum import IntEnum, IntFlag, auto
from functools import cache

from difftest.hazards.native.handlers import Entrance
from difftest.hazards.native.shadow import Marker, Trait
from difftest.hazards.sites import SiteLedger, first_site
from difftest.hazards.uses import walks
from difftest.hazards.uses.text import TextReader, TextRecord
from difftest.jit.control import Variable, count, finish, when
from difftest.jit.layout import Array, Field, Layout
from difftest.jit.native import native_function
from difftest.jit.pointers import Pointer
from difftest.jit.values import U16, U32, U64, Bool, select
from difftest.machine.native.lexicon import Ending, Reading

MOST_COPIES = 3  # of an instruction's record
UNDECIDED, NO_POLL = 0xFFFF_FFFF, 0xFFFF_FFFE


class Joining(IntEnum):
    """How it ended. Unless it is done, it can be tried again with the same pieces."""

    DONE = 0
    MAY_POLL = 1  # the block ends in a loop with one access, and the joiner is undecided
    NO_SITES = 2  # are left
    UNKNOWN = Ending.UNKNOWN  # a walk lacks the node at the reading's pc


class Need(IntFlag):
    MARKED = auto()  # its records are not a wait, or nothing
    ACCESSES = auto()
    SWAPS = auto()  # it is a compare-and-swap
    GUESS = auto()  # wide loads are too many to follow them all, unless their block has a compare-and-swap
    USE = auto()
    FENCE = auto()
    WAIT = auto()  # it only gets its `traits` if one follows at once


_WALKS = Need.GUESS | Need.USE | Need.FENCE | Need.WAIT


class PieceHead(Layout):
    """Comes before an instruction's records. It is no smaller than an Entrance, so pieces can be joined in place."""

    size = Field(U16)  # of the instruction
    record_bytes = Field(U16)
    needs = Field(U32)
    traits = Field(U32)  # beyond those in its marker
    loop = Field(U32)  # the bytes from where a conditional branch goes back to, to its end
    next_pcs = Array(U16, MOST_COPIES + 1)  # where its records want that, and then zeros

    def has(self, need: Need) -> Bool:
        return self.needs & need != 0


class Joiner(Layout):
    """For blocks of one translation, with the same contexts."""

    handler = Field(Pointer)
    ledger = Field(Pointer)
    text = Field(Pointer)
    enter = Field(Pointer)  # the handler of an Entrance
    sizes = Field(Pointer)  # null, or it gets the size of each instruction's records
    tag = Field(U32)  # it stands for the contexts
    poll = Field(U32)  # the index of the load that the block polls with


def _pieces(reading: Reading, start: U64) -> Iterator[tuple[U32, U64, PieceHead]]:
    """A run-time loop, which gives each one's index and pc too. A head may be overwritten once it has been given."""
    place, pc = Variable(reading.records), Variable(start)
    for index in count(reading.instructions):
        head, own_pc = PieceHead(place.value), pc.value
        place.value, pc.value = head.pointer + PieceHead.record_size + head.record_bytes, own_pc + head.size.to(U64)
        yield index, own_pc, head


def _may_poll(reading: Reading, start: U64, loop: U32) -> Bool:
    top, accesses = reading.pc - loop.to(U64), Variable(U32.of(0))
    for _, pc, head in _pieces(reading, start):
        accesses.value += ((pc >= top) & head.has(Need.ACCESSES)).to(U32)
    return (loop.to(U64) <= reading.pc - start) & (accesses.value == 1)


def _walk(reader: TextReader, head: PieceHead, pc: U64, swaps: Bool) -> None:
    next_pc, found = pc + head.size.to(U64), Variable(U32.of(0))
    with when(head.has(Need.USE) | (swaps & head.has(Need.GUESS))):
        found.value = walks.of_load(reader, pc) & select(head.has(Need.USE), U32.of(-1), Trait.IS_GUESS)
    with when(head.has(Need.WAIT) & (found.value == 0)):
        found.value = select(walks.is_wait(reader, next_pc), head.traits, 0)
    with when(head.has(Need.FENCE)):
        found.value = walks.of_store(reader, next_pc)
    head.traits, head.needs = found.value, head.needs & ~int(_WALKS)


def _put_in_place(joiner: Joiner, reading: Reading, start: U64, first: U32) -> None:
    end = Variable(reading.records + Entrance.record_size)
    for index, pc, head in _pieces(reading, start):
        records, size = head.pointer + PieceHead.record_size, head.record_bytes.to(U32)
        with when(head.has(Need.MARKED)):
            mark = Marker(records)
            mark.site = first + index
            mark.traits |= head.traits | select(index == joiner.poll, U32.of(Trait.POLLS), 0)
        for copy in range(MOST_COPIES):
            with when((next_pc := head.next_pcs.item(U16, copy)) != 0):
                (records + next_pc).store(pc.to(U32) + head.size.to(U32))
        with when(~joiner.sizes.is_null()):
            joiner.sizes.set_item(index, size)
        for offset in count(size, 8):
            (end.value + offset).store((records + offset).load(U64))
        end.value += size
    reading.records.clear(Entrance.record_size)
    Entrance(reading.records).handler, Entrance(reading.records).site = joiner.enter, first
    reading.record_bytes = (end.value - reading.records).to(U32)


def _join(own: Pointer, pieces: Pointer) -> None:
    """Takes a Reading that has got to the end of the block."""
    joiner, reading = Joiner(own), Reading(pieces)
    size, needs, loop = Variable(U64.of(0)), Variable(U32.of(0)), Variable(U32.of(0))
    for _, _, head in _pieces(reading, U64.of(0)):
        size.value, needs.value, loop.value = size.value + head.size.to(U64), needs.value | head.needs, head.loop
    start, reader = reading.pc - size.value, TextReader(TextRecord(joiner.text), reading)
    with when((loop.value != 0) & (joiner.poll == UNDECIDED)), when(_may_poll(reading, start, loop.value)):
        finish(Joining.MAY_POLL)
    for _, pc, head in _pieces(reading, start):
        with when(head.has(_WALKS)):
            _walk(reader, head, pc, needs.value & Need.SWAPS != 0)
    first = first_site(SiteLedger(joiner.ledger), start, reading.pc, reading.instructions, joiner.tag)
    with when(first == 0):
        finish(Joining.NO_SITES)
    _put_in_place(joiner, reading, start, first)
    finish(Joining.DONE)


@cache
def join_address() -> int:
    return native_function("join pieces", _join)


@cache
def join() -> Callable[[int, int], int]:
    """It keeps the GIL, as it is over sooner than another thread could take that."""
    return ctypes.PYFUNCTYPE(ctypes.c_uint32, ctypes.c_void_p, ctypes.c_void_p)(join_address())
