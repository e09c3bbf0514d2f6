"""Turns the bytes of an instruction into its record, and remembers it: kernels of a library share most of theirs."""

import struct
from functools import lru_cache

import msgspec

from difftest.isa.decoder import decode
from difftest.machine.lowering import Context, lower
from difftest.machine.native.handlers import handler_for
from difftest.semantics.catalog import definition_of
from difftest.state.form import HANDLER_BYTES, SLOT_BYTES, Form, record_size

_MOST_REMEMBERED = 1 << 18
_SIZES = (8, 4, 12, 16)  # no instruction that we run is the start of another


class Translated(msgspec.Struct, frozen=True, gc=False):
    size: int
    record: bytes = b""  # empty for an instruction without effect
    form: Form | None = None
    next_pc_at: int = 0  # where the record wants it, if it does
    vgprs: int = 0
    agprs: int = 0
    ends_block: bool = False
    vgpr_msb: int | None = None

    def record_at(self, pc: int) -> bytes:
        record, place = self.record, self.next_pc_at
        return record[:place] + struct.pack("<I", pc + self.size) + record[place + SLOT_BYTES :] if place else record


class Dialect:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.known: dict[bytes, Translated] = {}
        self._forms: dict[Form, Form] = {}

    def translate(self, text: memoryview, offset: int) -> Translated:
        code = text[offset : offset + max(_SIZES)].tobytes()
        for size in _SIZES:
            if known := self.known.get(code[:size]):
                return known
        if len(self.known) >= _MOST_REMEMBERED:
            self.known.clear()
        translated = self._translate(code)
        self.known[code[: translated.size]] = translated
        return translated

    def _translate(self, code: bytes) -> Translated:
        configuration = self.context.configuration
        instruction = decode(code, 0, configuration.target, configuration.lanes)
        definition = definition_of(instruction)
        if definition.emit is None:
            return Translated(instruction.size)
        form, slots, vgprs, agprs = lower(instruction, self.context)
        record = struct.pack(f"<Q{len(slots)}I", handler_for(configuration, form), *slots)
        places = {name: slot for slot, name in enumerate(form.immediates, len(slots) - len(form.immediates))}
        return Translated(
            instruction.size,
            record.ljust(record_size(len(slots)), b"\0"),
            self._forms.setdefault(form, form),
            HANDLER_BYTES + SLOT_BYTES * places["next_pc"] if "next_pc" in places else 0,
            vgprs,
            agprs,
            definition.ends_block,
            slots[places["vgpr_msb"]] if "vgpr_msb" in places else None,
        )


dialect_of = lru_cache(maxsize=1024)(Dialect)
