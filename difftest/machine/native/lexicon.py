"""The instructions that have been translated before, in a hash table that native code can read a stretch of code by."""

import ctypes
import struct
from collections.abc import Callable
from enum import IntEnum
from functools import cache

from difftest.jit.control import Variable, block, count, finish, loop, when
from difftest.jit.layout import Array, Field, Layout
from difftest.jit.native import native_function
from difftest.jit.pointers import Pointer, stack
from difftest.jit.values import U8, U16, U32, U64, Bool

LONGEST_INSTRUCTION = 16  # bytes; no instruction that we run is the start of another
BUCKET_BITS = 18
_MIXER = 0x9E37_79B9_7F4A_7C15


class Ending(IntEnum):
    """Why a reading stopped."""

    NONE = 0  # it reached one of its limits
    BLOCK = 1  # after an instruction that ends its block
    BANKS = 2  # after one that changes what the next means
    UNKNOWN = 3  # before one that is not in the lexicon
    REGISTERS = 4  # before one that names a register that the kernel lacks


class LexiconEntry(Layout):
    """The instruction's record follows. Entries are only ever added, so readers need no lock."""

    in_bucket = Field(Pointer)
    follower = Field(Pointer)  # the entry that came next the last time; it spares most searches
    code = Array(U8, LONGEST_INSTRUCTION)
    number = Field(U32)
    vgprs = Field(U16)
    agprs = Field(U16)
    record_bytes = Field(U16)
    next_pc_at = Field(U16)
    size = Field(U16)
    ending = Field(U16)


pack_entry = struct.Struct(f"<16x{LONGEST_INSTRUCTION}sI6H").pack  # from `code` on


class Reading(Layout):
    """Its first four fields advance as it goes."""

    pc = Field(U64)
    last_pc = Field(U64)
    instructions = Field(U32)
    record_bytes = Field(U32)
    free = Field(Pointer)  # where a new entry goes
    buckets = Field(Pointer)
    origin = Field(Pointer)  # where the code at pc 0 would be
    end = Field(U64)  # the pc at which the code ends
    until = Field(U64)  # no instruction is read that starts here or later
    numbers = Field(Pointer)  # it gets the number of each instruction's entry
    records = Field(Pointer)
    most_instructions = Field(U32)
    most_record_bytes = Field(U32)
    vgprs = Field(U32)
    agprs = Field(U32)


def _mixed(digest: U64, code: Pointer, dword: U32) -> U64:
    return (digest + code.item(U32, dword).to(U64) + 1) * _MIXER


def _bucket(buckets: Pointer, digest: U64) -> Pointer:
    return buckets + (digest >> 64 - BUCKET_BITS) * 8


def _add(reading: Reading, given: LexiconEntry) -> None:
    entry, size = LexiconEntry(reading.free), given.record_bytes.to(U32) + LexiconEntry.record_size
    entry.pointer.copy_from(given.pointer, size)
    digest = Variable(U64.of(0))
    for dword in count(entry.size.to(U32) >> 2):
        digest.value = _mixed(digest.value, entry.code, dword)
    bucket = _bucket(reading.buckets, digest.value)
    entry.in_bucket = bucket.load(Pointer)
    bucket.release(entry.pointer.cast("ptrtoint", U64))


def _matches(entry: LexiconEntry, code: Pointer, dwords: U32) -> Bool:
    """`dwords` of the code may be read."""
    own = entry.size.to(U32) >> 2
    difference = Variable((own > dwords).to(U32))
    for dword in range(LONGEST_INSTRUCTION // 4):  # the last is repeated, which costs less than a branch
        place = (own.min(dwords) - 1).min(dword)
        difference.value |= entry.code.item(U32, place) ^ code.item(U32, place)
    return difference.value == 0


def _follow(link: Pointer) -> Pointer:
    return link.acquire().cast("inttoptr", Pointer)


def dwords_at(pc: U64, end: U64) -> U32:
    """That an instruction may have."""
    return (end - pc >> 2).min(LONGEST_INSTRUCTION // 4).to(U32)


def find(buckets: Pointer, code: Pointer, dwords: U32, hint: Pointer) -> LexiconEntry:
    """The entry for the code, which `hint` then holds, or null."""
    found, digest = Variable(_follow(hint)), Variable(U64.of(0))
    with block() as search:
        with when(~found.value.is_null()):
            search.leave_if(_matches(LexiconEntry(found.value), code, dwords))
        for dword in count(dwords):
            digest.value = _mixed(digest.value, code, dword)
            found.value = _follow(_bucket(buckets, digest.value))
            with loop() as chain:
                chain.leave_if(found.value.is_null())
                with when(_matches(LexiconEntry(found.value), code, dwords)):
                    hint.release(found.value.cast("ptrtoint", U64))
                    search.leave()
                found.value = LexiconEntry(found.value).in_bucket
        found.value = Pointer.of(0)
    return LexiconEntry(found.value)


def _read(first: Pointer, new_entry: Pointer) -> None:
    reading = Reading(first)
    with when(~new_entry.is_null()):
        _add(reading, LexiconEntry(new_entry))
    no_hint = stack(8)
    no_hint.clear(8)
    hint = Variable(no_hint)
    with loop():
        with when((reading.pc >= reading.until) | (reading.instructions == reading.most_instructions)):
            finish(Ending.NONE)
        entry = find(reading.buckets, reading.origin + reading.pc, dwords_at(reading.pc, reading.end), hint.value)
        with when(entry.pointer.is_null()):
            finish(Ending.UNKNOWN)
        with when((entry.vgprs.to(U32) > reading.vgprs) | (entry.agprs.to(U32) > reading.agprs)):
            finish(Ending.REGISTERS)
        record, size = reading.records + reading.record_bytes, entry.record_bytes.to(U32)
        with when(reading.record_bytes + size > reading.most_record_bytes):
            finish(Ending.NONE)
        record.copy_from(entry.pointer + LexiconEntry.record_size, size)
        reading.numbers.set_item(reading.instructions, entry.number)
        reading.last_pc = reading.pc
        reading.pc += entry.size.to(U64)
        reading.instructions += 1
        reading.record_bytes += size
        with when(entry.next_pc_at != 0):
            (record + entry.next_pc_at).store(reading.pc.to(U32))
        with when(entry.ending != Ending.NONE):
            finish(entry.ending.to(U32))
        hint.value = entry.pointer + LexiconEntry.offset_of("follower")


@cache
def reader_address() -> int:
    """It takes a Reading, and null or an entry to add first. It returns an Ending. `until` must not lie past `end`."""
    return native_function("read code", _read)


@cache
def reader() -> Callable[[int, bytes | None], int]:
    """It keeps the GIL, as it is over sooner than another thread could take that."""
    return ctypes.PYFUNCTYPE(ctypes.c_uint32, ctypes.c_void_p, ctypes.c_char_p)(reader_address())
