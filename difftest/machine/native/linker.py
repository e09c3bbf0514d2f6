"""Translates and links a block without leaving native code, if the lexicon has all its instructions."""

from typing import TypeVar

from difftest.jit.control import call, when
from difftest.jit.layout import Field, Layout
from difftest.jit.pointers import Pointer, stack
from difftest.jit.values import U32, U64, Bool
from difftest.machine.native.handlers import control_handler, key_of
from difftest.machine.native.lexicon import Ending, Reading
from difftest.state import flow
from difftest.state.records import COUNTERS, BlockHeader, WaveRecord

_Number = TypeVar("_Number", int, U32)

_MOST_INSTRUCTIONS = 1024  # and at most this much of a thread's stack for their records; Python takes longer blocks
_MOST_RECORD_BYTES = 1 << 19


class LinkedBlock(Layout):
    address = Field(Pointer)  # null until the rest is there, and for a block that is not in use
    size = Field(U64)
    pc = Field(U64)
    last_pc = Field(U64)


class LinkerSource(Layout):
    key = Field(U32)
    reading = Field(Pointer)  # a Reading of the whole text that has not begun
    finisher = Field(Pointer)  # null, or a record whose handler makes a Reading's records final, and then returns 0


class Linker(Layout):
    """The record that a translation's table has for a place without a block."""

    handler = Field(Pointer)
    source = Field(Pointer)
    read = Field(Pointer)
    enter_block = Field(Pointer)
    other_blocks = Field(U32)  # that Python has made
    blocks = Field(U64)
    linked = Field(Pointer)  # a LinkedBlock for each of those
    most_blocks = Field(U64)
    memory = Field(Pointer)
    used = Field(U64)  # bytes
    room = Field(U64)
    may_fuse = Field(U32)


def counter_for(block_number: _Number) -> _Number:
    return block_number % (COUNTERS - 1) + 1


def _unless(condition: Bool, wave: WaveRecord) -> None:
    with when(~condition, likely=False):
        flow.request_translation(wave)


def _read_block(wave: WaveRecord, linker: Linker, source: LinkerSource) -> Reading:
    reading = Reading(stack(Reading.record_size))
    reading.pointer.copy_from(source.reading, Reading.record_size)
    reading.pc = wave.pc
    reading.numbers, reading.most_instructions = stack(4 * _MOST_INSTRUCTIONS), _MOST_INSTRUCTIONS
    reading.records, reading.most_record_bytes = stack(_MOST_RECORD_BYTES), _MOST_RECORD_BYTES
    _unless(call(linker.read, reading.pointer, Pointer.of(0)) == Ending.BLOCK, wave)
    with when(~source.finisher.is_null()):
        _unless(call(source.finisher.load(Pointer), source.finisher, reading.pointer) == 0, wave)
    return reading


@control_handler
def link_block(wave: WaveRecord, record: Pointer) -> None:
    """Only `flow.jump` leads here, and that has checked the pc."""
    linker = Linker(record)
    source = LinkerSource((record + Linker.offset_of("source")).acquire().cast("inttoptr", Pointer))
    _unless(key_of(wave) == source.key, wave)
    reading = _read_block(wave, linker, source)
    size = reading.record_bytes.to(U64) + BlockHeader.record_size
    number = (record + Linker.offset_of("blocks")).fetch_add(U64.of(1))
    start = (record + Linker.offset_of("used")).fetch_add(size)
    _unless((number < linker.most_blocks) & (start + size <= linker.room), wave)

    header, slot = BlockHeader(linker.memory + start), wave.pc - wave.text_address >> 2
    header.pointer.clear(BlockHeader.record_size)
    header.handler, header.key, header.slot = linker.enter_block, source.key, slot.to(U32)
    header.instructions = reading.instructions
    header.counter = linker.may_fuse * counter_for(number.to(U32) + linker.other_blocks)
    (header.pointer + BlockHeader.record_size).copy_from(reading.records, reading.record_bytes)
    linked, address = LinkedBlock.nth(linker.linked, number), header.pointer.cast("ptrtoint", U64)
    linked.size, linked.pc, linked.last_pc = size, wave.pc, reading.last_pc
    linked.pointer.release(address)
    with when(~(wave.blocks + slot * 8).replace(record.cast("ptrtoint", U64), address)):
        linked.pointer.release(U64.of(0))  # another thread was first
    flow.jump(wave, wave.pc)
