"""Turns the bytes of an instruction into its record, and remembers it: kernels of a library share most of theirs."""

import ctypes
import struct
import threading
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import msgspec
import numpy as np

from difftest.errors import UnsupportedError
from difftest.isa.decoder import decode
from difftest.isa.instruction import Instruction
from difftest.machine.host_memory import address_of, zeros
from difftest.machine.lowering import Context, lower
from difftest.machine.memories import remembered
from difftest.machine.native.handlers import handler_for
from difftest.machine.native.lexicon import BUCKET_BITS, LONGEST_INSTRUCTION, Ending, Reading, pack_entry, reader
from difftest.semantics.catalog import definition_of
from difftest.state.form import HANDLER_BYTES, SLOT_BYTES, Form, record_size

LONGEST_BLOCK = 4096  # instructions
_MOST_REMEMBERED, _MOST_PAGES = 1 << BUCKET_BITS, 512
_PAGE_BYTES = 1 << 16  # of entries
_MOST_RECORD_BYTES = 1 << 18  # in a passage


class Translated(msgspec.Struct, frozen=True, gc=False):
    size: int
    record: bytes = b""  # empty for an instruction without effect
    form: Form | None = None
    next_pc_at: int = 0  # where the record wants it, if it does
    vgprs: int = 0
    agprs: int = 0
    ending: Ending = Ending.NONE
    vgpr_msb: int = 0  # if it sets the banks

    def record_at(self, pc: int) -> bytes:
        record, place = self.record, self.next_pc_at
        return record[:place] + struct.pack("<I", pc + self.size) + record[place + SLOT_BYTES :] if place else record


class MachineCode(NamedTuple):
    """Code to translate, and the registers that it may name."""

    pc: int
    data: memoryview
    address: int  # of the data on the host
    vgprs: int
    agprs: int

    @classmethod
    def of(cls, pc: int, data: memoryview, registers: tuple[int, int]) -> "MachineCode":
        return cls(pc, data[: len(data) & ~3], address_of(np.frombuffer(data, np.uint8)), *registers)

    @property
    def end(self) -> int:
        return self.pc + len(self.data)


class Passage(msgspec.Struct, frozen=True):
    """Instructions that follow each other in one context. There may be none."""

    context: Context
    pc: int
    last_pc: int
    end: int
    records: bytes
    numbers: memoryview  # of the instructions, among those that are `known`
    known: Sequence[Translated]
    ending: Ending
    refusal: UnsupportedError | None  # of the instruction at the end, if it stays unknown

    @property
    def instructions(self) -> list[Translated]:
        return [*map(self.known.__getitem__, self.numbers)]


class Lexicon:
    """The memory of `native.lexicon`'s table."""

    def __init__(self) -> None:
        self.known: list[Translated] = []
        self._memory = [zeros(8 << BUCKET_BITS)]
        self.buckets, self._free, self._room = address_of(self._memory[0]), 0, 0

    @property
    def is_full(self) -> bool:
        return len(self._memory) > _MOST_PAGES or len(self.known) >= _MOST_REMEMBERED

    def place_for(self, size: int) -> int:
        if size > self._room:
            self._memory.append(np.empty(_PAGE_BYTES, np.uint8))
            self._free, self._room = address_of(self._memory[-1]), _PAGE_BYTES
        self._free, self._room = self._free + size, self._room - size
        return self._free - size


class _Desk:
    """Where Python has code read. It serves one reading at a time, so that entries are added one at a time too."""

    def __init__(self) -> None:
        self.lock, self.read = threading.Lock(), reader()
        numbers, records = zeros(4 * LONGEST_BLOCK), zeros(_MOST_RECORD_BYTES)
        self.numbers, self.records = numbers.data, records.data
        self.reading = Reading.new(
            numbers=address_of(numbers), records=address_of(records), most_record_bytes=_MOST_RECORD_BYTES
        )
        self.address = ctypes.addressof(self.reading)


_desk = cache(_Desk)


class _Mould(NamedTuple):
    """What the instructions of one form have in common."""

    handler: int
    pack: Callable[..., bytes]
    next_pc_at: int
    ending: Ending
    vgpr_msb_slot: int


class Vocabulary:
    """Gives the instructions of a context some kind of record, each once."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self._lexicon: Lexicon | None = None

    @property
    def lexicon(self) -> Lexicon:
        """One that is full gives way to a new one."""
        if not self._lexicon or self._lexicon.is_full:
            self._lexicon = Lexicon()
        return self._lexicon

    def read(
        self, code: MachineCode, pc: int, until: int, most_instructions: int, lexicon: Lexicon | None = None
    ) -> Passage:
        """The instructions that start from `pc` on and before `until`, as far as the first ending."""
        desk, refusal = _desk(), None
        with desk.lock:
            reading, lexicon = desk.reading, lexicon or self.lexicon
            reading.pc, reading.instructions, reading.record_bytes = pc, 0, 0
            reading.origin, reading.end, reading.until = code.address - code.pc, code.end, min(until, code.end)
            reading.buckets, reading.most_instructions = lexicon.buckets, most_instructions
            reading.vgprs, reading.agprs = code.vgprs, code.agprs
            known, entry, unknown = lexicon.known, None, Ending.UNKNOWN
            while (ending := desk.read(desk.address, entry)) == unknown:
                offset = reading.pc - code.pc
                try:
                    new = self.translate(start := code.data[offset : offset + LONGEST_INSTRUCTION].tobytes())
                except UnsupportedError as error:
                    refusal = error
                    break
                facts = new.vgprs, new.agprs, len(new.record), new.next_pc_at, new.size, new.ending
                entry = pack_entry(start, len(known), *facts) + new.record
                reading.free = lexicon.place_for(len(entry))
                known.append(self._known_as(new))
            records = desk.records[: reading.record_bytes].tobytes()
            numbers = memoryview(desk.numbers[: 4 * reading.instructions].tobytes()).cast("I")
            places = pc, reading.last_pc, reading.pc
        return Passage(self.context, *places, records, numbers, known, _ENDINGS[ending], refusal)

    def translate(self, code: bytes) -> Translated:
        """The instruction that the code starts with."""
        raise NotImplementedError

    def _known_as(self, new: Translated) -> Translated:
        """For a passage's `instructions`."""
        return _UNLISTED


class Dialect(Vocabulary):
    """Its records run the instructions."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._moulds: dict[Form, _Mould] = {}
        self._recent = dict[bytes, Translated]()

    def _known_as(self, new: Translated) -> Translated:
        return new

    def translate(self, code: bytes) -> Translated:
        """An instrument asks again for those of the block that has just been read."""
        if not (found := self._recent.get(code)):
            if len(self._recent) >= LONGEST_BLOCK:
                self._recent.clear()
            configuration = self.context.configuration
            found = self._recent[code] = self.translated(decode(code, 0, configuration.target, configuration.lanes))
        return found

    def translated(self, instruction: Instruction) -> Translated:
        if definition_of(instruction).emit is None:
            return Translated(instruction.size)
        form, slots, vgprs, agprs = lower(instruction, self.context)
        handler, pack, next_pc_at, ending, msb_slot = self._moulds.get(form) or self._new_mould(form)
        vgpr_msb = slots[msb_slot] if msb_slot >= 0 else 0
        return Translated(instruction.size, pack(handler, *slots), form, next_pc_at, vgprs, agprs, ending, vgpr_msb)

    def _new_mould(self, form: Form) -> _Mould:
        places = {name: slot for slot, name in enumerate(form.immediates, form.slots - len(form.immediates))}
        padding = record_size(form.slots) - HANDLER_BYTES - SLOT_BYTES * form.slots
        ending = Ending.BANKS if "vgpr_msb" in places else Ending.NONE
        self._moulds[form] = mould = _Mould(
            handler_for(self.context.configuration, form),
            struct.Struct(f"<Q{form.slots}I{padding}x").pack,
            HANDLER_BYTES + SLOT_BYTES * places["next_pc"] if "next_pc" in places else 0,
            Ending.BLOCK if definition_of(form).ends_block else ending,
            places.get("vgpr_msb", -1),
        )
        return mould


_ENDINGS, _UNLISTED = tuple(Ending), Translated(0)
dialect_of = remembered(Dialect)
