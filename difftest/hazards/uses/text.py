"""A code object's text as the walks read it. They stop at an instruction that is new, for Python to describe."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from difftest.hazards.uses.nodes import Habit, Node, node_vocabulary
from difftest.jit.control import Variable, finish, loop, when
from difftest.jit.layout import Array, Field, Layout
from difftest.jit.pointers import Pointer
from difftest.jit.values import U32, U64
from difftest.machine.dialect import MachineCode
from difftest.machine.lowering import Context
from difftest.machine.native.lexicon import LONGEST_INSTRUCTION, Ending, LexiconEntry, Reading, dwords_at, find
from difftest.state import mode

_HINTS, _DESCRIBED_AT_ONCE = 4096, 24


class TextRecord(Layout):
    origin = Field(Pointer)  # where the code at pc 0 would be
    start = Field(U64)
    end = Field(U64)
    buckets = Field(Pointer)  # of a lexicon of nodes
    cut_off = Field(U32)  # bit N is set if the last N dwords are no instruction, and too few for the lexicon to say so
    least = Field(U64)  # of the pcs that have been read
    greatest = Field(U64)
    hints = Array(Pointer, _HINTS)  # by pc


class TextReader:
    """In the lane language. If a node is missing, the function returns UNKNOWN, with its pc in `reading`."""

    def __init__(self, text: TextRecord, reading: Reading) -> None:
        self._text, self._reading = text, reading
        self.calm_from, self.calm_to = Variable(U64.of(0)), Variable(U64.of(0))  # no wait or branch lies between

    @contextmanager
    def node_at(self, pc: U64) -> Iterator[Node]:
        """If an instruction lies there."""
        text = self._text
        with when(pc - text.start < text.end - text.start), when(~text.cut_off.bit(dwords := dwords_at(pc, text.end))):
            entry = find(text.buckets, text.origin + pc, dwords, text.hints + (pc >> 2 & _HINTS - 1) * 8)
            with when(entry.pointer.is_null(), likely=False):
                self._reading.pc = pc
                finish(Ending.UNKNOWN)
            self._note_read(pc)
            node = Node(entry.pointer + LexiconEntry.record_size)
            with when(node.has(Habit.DECODES)):
                yield node

    def _note_read(self, pc: U64) -> None:
        """Other threads may be reading the text too."""
        for name, outermost in ("least", U64.min), ("greatest", U64.max):
            place = self._text.pointer + TextRecord.offset_of(name)
            with loop() as attempt:
                bound = place.acquire()
                attempt.leave_if(outermost(bound, pc) == bound)
                place.replace(bound, pc)


class WalkedText:
    def __init__(self, code: MachineCode, context: Context) -> None:
        """It does not tell banks of registers apart."""
        self._code = code
        self._vocabulary = node_vocabulary(replace(context, mode=context.mode & ~(mode.VGPR_MSB | mode.GPR_INDEXING)))
        self._lexicon = self._vocabulary.lexicon  # for good, as a walk that began again in an empty one might never end
        self._record = TextRecord.new(origin=code.address - code.pc, start=code.pc, end=code.end, least=code.end)
        self._record.buckets, self.address = self._lexicon.buckets, ctypes.addressof(self._record)

    def describe(self, pc: int) -> None:
        """And the next few instructions, as the walk would most likely stop at those too."""
        passage = self._vocabulary.read(self._code, pc, self._code.end, _DESCRIBED_AT_ONCE, self._lexicon)
        if passage.refusal:
            self._record.cut_off |= 1 << (self._code.end - passage.end) // 4

    def extent(self) -> list[int]:
        """The first and last pcs of what has been read."""
        least, greatest = self._record.least, self._record.greatest
        return [least, greatest + LONGEST_INSTRUCTION] if least <= greatest else []
