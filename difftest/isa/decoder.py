"""Turns machine code into instructions.

Bits that belong to no field of an opcode are ignored, as the hardware ignores them. Each part of an instruction is a
pure function of a few bits, and is remembered by those bits, so decoding is mostly a handful of look-ups.
"""

from collections.abc import Callable, Iterable
from functools import cache, lru_cache, partial, reduce
from operator import or_
from typing import NamedTuple

from difftest.errors import UnsupportedError
from difftest.isa.encodings import encodings_of
from difftest.isa.encodings.layout import (
    AGPR_CODE,
    HIGH_HALF,
    LITERAL64_CODE,
    LITERAL_CODE,
    SCALAR_REGISTER_CODES,
    VGPR_CODE,
    Bits,
    Encoding,
    OperandSlot,
    role_of,
)
from difftest.isa.instruction import (
    EXECZ,
    FLAT_SCRATCH_BASE_HI,
    FLAT_SCRATCH_BASE_LO,
    OP_SEL_BITS,
    PRIVATE_BASE,
    PRIVATE_LIMIT,
    SCC,
    SHARED_BASE,
    SHARED_LIMIT,
    VCCZ,
    Family,
    Instruction,
    IsaOperand,
    Kind,
    Variant,
)
from difftest.isa.opcodes import Opcode, find_form
from difftest.isa.registers import is_scalar_range, swap_m0_and_null
from difftest.isa.targets import Target

_LONGEST = 20  # bytes
_PREFIX_SHIFT = 23
_PREFIX_MASK = 0x1FF << _PREFIX_SHIFT
_SPECIALS = (SHARED_BASE, SHARED_LIMIT, PRIVATE_BASE, PRIVATE_LIMIT, VCCZ, EXECZ, SCC)
_LITERAL_BYTES = {Kind.LITERAL: 4, Kind.LITERAL64: 8}


class UndecodableError(UnsupportedError):
    """An unknown opcode, a reserved operand code, or code that ends inside an instruction."""


class _RefusedError(Exception):
    """The reason alone; `decode` adds the words."""


def decode(code: bytes | memoryview, offset: int, target: Target, wave_size: int) -> Instruction:
    chunk = code[offset : offset + _LONGEST] if offset >= 0 else b""
    decoder = _DECODERS.get((target.name, wave_size)) or _new_decoder(target, wave_size)
    try:
        instruction = decoder.decode(int.from_bytes(chunk, "little"))
        if instruction.size > len(chunk):
            raise _RefusedError("the code ends inside an instruction")
    except _RefusedError as reason:
        words = " ".join(bytes(chunk[start : start + 4])[::-1].hex() for start in range(0, min(len(chunk), 8), 4))
        raise UndecodableError(f"cannot decode {words or 'nothing'} for {target.name}: {reason}") from None
    return instruction


def instruction_size(code: bytes | memoryview, offset: int, target: Target) -> int:
    """In bytes, with any literal. Raises UndecodableError where `decode` would at every wave size."""
    return decode(code, offset, target, min(target.wave_sizes)).size


def read_operand(slot: OperandSlot, usual_dwords: int, target: Target, word: int) -> IsaOperand | None:
    """A literal comes back without its value."""
    code, dwords = slot.read(word), slot.dwords(word, usual_dwords)
    if dwords is None:
        raise _RefusedError("the matrix format is reserved")
    if code is None or not dwords:
        return None
    if code < SCALAR_REGISTER_CODES:
        number = swap_m0_and_null(code, target)
        if not is_scalar_range(number, dwords, target):
            raise _RefusedError(f"no range of {dwords} scalar registers starts at code {code}")
        return IsaOperand(Kind.SGPR, number, dwords)
    if slot.registers_only:
        raise _RefusedError(f"operand code {code} is not a scalar register")
    if code < VGPR_CODE:
        return _constant(code, dwords, target)
    number = code % VGPR_CODE & ~(HIGH_HALF * slot.has_halves)
    if number + dwords > VGPR_CODE and not target.vgpr_banks:
        raise _RefusedError(f"no range of {dwords} vector registers starts at {number}")
    return IsaOperand(Kind.AGPR if code >= AGPR_CODE else Kind.VGPR, number, dwords)


def _constant(code: int, dwords: int, target: Target) -> IsaOperand:
    if code <= 208 or 240 <= code <= 248:
        return IsaOperand(Kind.INLINE, code, dwords)
    if code in _SPECIALS or (target.global_scratch and code in (FLAT_SCRATCH_BASE_LO, FLAT_SCRATCH_BASE_HI)):
        return IsaOperand(Kind.SPECIAL, code, dwords)
    if code == LITERAL_CODE:
        return IsaOperand(Kind.LITERAL, 0, dwords)
    if code == LITERAL64_CODE and target.literal64:
        return IsaOperand(Kind.LITERAL64, 0, dwords)
    raise _RefusedError(f"operand code {code} is reserved")


@cache
def _operand_reader(slot: OperandSlot, dwords: int, target: Target) -> Callable[[int], IsaOperand | None]:
    return cache(partial(read_operand, slot, dwords, target))


def _union(masks: Iterable[int]) -> int:
    return reduce(or_, masks, 0)


def modifier_fields(form: Opcode) -> list[tuple[str, Bits, int]]:
    """Each modifier's name and field, and which bits of the instruction count for it."""
    encoding, shape = form.encoding, form.shape
    taken = shape.filler & ~encoding.match
    shown = dict(shape.modifiers)
    for operand in shape.operands:
        if operand.dwords:
            taken |= encoding.slots[operand.key].own_mask
        else:
            shown[operand.key] = ""
    found = []
    for key, places in shown.items():
        if key in encoding.alternatives:
            bits = encoding.alternatives[key]
            mask = bits.write(sum(1 << int(place) for place in places if place.isdigit())) if places else bits.mask
            found.append((role_of(key), bits, mask))
    taken |= _union(mask for _, _, mask in found)
    found += [(name, bits, bits.mask & ~taken) for name, bits in encoding.modifiers.items()]
    return [field for field in found if field[2]]


class _Decoding(NamedTuple):
    """How to take apart the words of one form."""

    name: str
    family: Family
    size: int
    variant: Variant
    encoding: str
    operands: tuple[tuple[str, int, Callable[[int], IsaOperand | None]], ...]
    modifiers: tuple[tuple[str, int, Callable[[int], int]], ...]
    modifier_mask: int
    reserved: int


@cache
def _field_reader(bits: Bits) -> Callable[[int], int]:
    return lru_cache(maxsize=4096)(bits.read)


@cache
def _half_reader(slot: OperandSlot, role: str) -> Callable[[int], int]:
    def op_sel(word: int) -> int:
        return OP_SEL_BITS[role] if (slot.read(word) or 0) >= VGPR_CODE + HIGH_HALF else 0

    return cache(op_sel)


def _plan(form: Opcode, target: Target, wave_size: int) -> _Decoding:
    encoding = form.encoding
    operands = []
    modifiers = [(name, mask, _field_reader(bits)) for name, bits, mask in modifier_fields(form)]
    for operand in form.shape.operands:
        if operand.dwords:
            slot, role = encoding.slots[operand.key], role_of(operand.key)
            (dwords,) = operand.at_wave_size(target.wave_sizes.index(wave_size)).dwords
            operands.append((role, slot.own_mask | slot.sized_by.mask, _operand_reader(slot, dwords, target)))
            if slot.has_halves:
                modifiers.append(("op_sel", slot.own_mask, _half_reader(slot, role)))
    modifier_mask = _union(mask for _, mask, _ in modifiers)
    reserved = encoding.reserved.mask & ~modifier_mask & ~_union(mask for _, mask, _ in operands)
    heading = (form.name, encoding.family, encoding.size, encoding.variant, encoding.name)
    return _Decoding(*heading, tuple(operands), tuple(modifiers), modifier_mask, reserved)


class _Decoder:
    def __init__(self, target: Target, wave_size: int) -> None:
        self._target = target
        self._wave_size = wave_size
        self._patterns = [(encoding.mask, encoding.match, encoding) for encoding in encodings_of(target.generation)]
        self._candidates = cache(self._patterns_with_prefix)
        self._plan = cache(self._find_plan)

    def _patterns_with_prefix(self, prefix: int) -> list[tuple[int, int, Encoding]]:
        return [pattern for pattern in self._patterns if not (prefix ^ pattern[1]) & pattern[0] & _PREFIX_MASK]

    def _find_plan(self, encoding: Encoding, opcode_bits: int) -> _Decoding | None:
        opcode = encoding.opcode.read(opcode_bits)
        form = find_form(self._target, encoding, opcode)
        if form is None and encoding.exclusive:
            raise _RefusedError(f"{encoding.name} has no opcode {opcode}")
        return form and _plan(form, self._target, self._wave_size)

    def decode(self, word: int) -> Instruction:
        for mask, match, encoding in self._candidates(word & _PREFIX_MASK):
            if word & mask == match:
                if encoding.halves:
                    return self._dual(encoding, word)
                if plan := self._plan(encoding, word & encoding.opcode.mask):
                    return _apply(plan, word, encoding.takes_literal)
        raise _RefusedError("no encoding starts with these bits")

    def _dual(self, encoding: Encoding, word: int) -> Instruction:
        if self._wave_size != 32:
            raise _RefusedError("dual instructions exist only in wave32")
        plans = (self._plan(half, word & half.opcode.mask) for half in encoding.halves)
        x, y = (_apply(plan, word, encoding.takes_literal) for plan in plans if plan)
        return Instruction("v_dual", Family.DUAL, max(x.size, y.size), {}, {}, Variant.PLAIN, (x, y), encoding.name)


def _apply(plan: _Decoding, word: int, takes_literal: bool) -> Instruction:
    name, family, size, variant, encoding, operand_readers, modifier_readers, modifier_mask, reserved = plan
    if word & reserved:
        raise _RefusedError(f"{name} has a reserved bit set")
    operands = {}
    literal_bytes = 0
    for role, mask, read in operand_readers:
        operand = read(word & mask)
        if operand is None:
            continue
        if operand[0] in _LITERAL_BYTES:
            needed = _LITERAL_BYTES[operand.kind]
            if not takes_literal or (needed == 8 and size != 4) or literal_bytes not in (0, needed):
                raise _RefusedError(f"{name} cannot take a {8 * needed}-bit literal here")
            literal_bytes = needed
            operand = IsaOperand(operand.kind, word >> 8 * size & (1 << 8 * needed) - 1, operand.dwords)
        operands[role] = operand
    modifiers: dict[str, int] = {}
    if word & modifier_mask:
        for modifier, mask, read_value in modifier_readers:
            if word & mask and (value := read_value(word & mask)):
                modifiers[modifier] = modifiers.get(modifier, 0) | value
    return Instruction(name, family, size + literal_bytes, operands, modifiers, variant, (), encoding)


_DECODERS: dict[tuple[str, int], _Decoder] = {}


def _new_decoder(target: Target, wave_size: int) -> _Decoder:
    if wave_size not in target.wave_sizes:
        raise UnsupportedError(f"{target.name} has no waves of {wave_size} lanes")
    return _DECODERS.setdefault((target.name, wave_size), _Decoder(target, wave_size))
