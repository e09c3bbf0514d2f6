"""The vocabulary that encodings are declared in. Each declaration both reads and writes its bits.

An instruction is one little-endian integer here, so bit 32 is the lowest bit of its second dword.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field, replace

from difftest.isa.instruction import VCC, Family, Variant

# Operand codes are the hardware's nine-bit source codes, followed by the AGPRs.
SCALAR_REGISTER_CODES = 128
LITERAL64_CODE = 254
LITERAL_CODE = 255
VGPR_CODE = 256
AGPR_CODE = 512

HIGH_HALF = 128  # of a VGPR number in the short encodings of 16-bit instructions


class Bits:
    """A field, written from its highest bit down: "14,60:59". A "-" is a bit that is always zero."""

    def __init__(self, ranges: str = "", *, signed: bool = False) -> None:
        self.signed = signed
        self.width = 0
        self.mask = 0
        self._pieces: list[tuple[int, int, int]] = []
        for piece in reversed(ranges.split(",") if ranges else []):
            if piece == "-":
                self.width += 1
                continue
            high, _, low = piece.partition(":")
            start = int(low or high)
            width = int(high) - start + 1
            self._pieces.append((start, (1 << width) - 1, self.width))
            self.mask |= ((1 << width) - 1) << start
            self.width += width

    def read(self, word: int) -> int:
        value = 0
        for start, mask, position in self._pieces:
            value |= (word >> start & mask) << position
        return value - (1 << self.width) if self.signed and value >> (self.width - 1) else value

    def write(self, value: int) -> int:
        return sum((value >> position & mask) << start for start, mask, position in self._pieces)

    def later(self, distance: int) -> "Bits":
        moved = copy(self)
        moved.mask <<= distance
        moved._pieces = [(start + distance, mask, position) for start, mask, position in self._pieces]
        return moved


NO_BITS = Bits()


@dataclass(frozen=True, eq=False)
class OperandSlot:
    """Where an operand's code lies, and the other bits that have a say in it."""

    bits: Bits = NO_BITS
    base: int = 0  # added to the field to make an operand code
    invert: int = 0
    registers_only: bool = False
    acc: Bits = NO_BITS  # makes a VGPR an AGPR
    scalar: Bits = NO_BITS  # makes a VGPR number a scalar operand code
    has_halves: bool = False  # see HIGH_HALF
    enable: Bits = NO_BITS  # when clear, the operand has the code `disabled`, or is absent
    disabled: int | None = None
    off: int | None = None  # the code that stands for no operand
    sized_by: Bits = NO_BITS
    size: Callable[[int, int], int | None] | None = None  # (sized_by, usual dwords) to dwords; 0 absent, None reserved
    absent_text: str = ""
    printed: bool = True

    @property
    def own_mask(self) -> int:
        return self.bits.mask | self.acc.mask | self.scalar.mask | self.enable.mask

    def read(self, word: int) -> int | None:
        if self.enable.mask and not word & self.enable.mask:
            return self.disabled
        code = self.bits.read(word) ^ self.invert
        if not word & self.scalar.mask:
            code += self.base
        if code >= VGPR_CODE and word & self.acc.mask:
            code += AGPR_CODE - VGPR_CODE
        return None if code == self.off else code

    def write(self, code: int | None) -> int:
        if code is None or code == self.disabled:
            return 0 if self.off is None else self.bits.write(self.off)
        word = self.enable.mask
        if code >= AGPR_CODE and self.acc.mask:
            word |= self.acc.mask
            code -= AGPR_CODE - VGPR_CODE
        if code < self.base and self.scalar.mask:
            return word | self.scalar.mask | self.bits.write(code)
        return word | self.bits.write((code - self.base) ^ self.invert)

    def dwords(self, word: int, usual: int) -> int | None:
        return usual if self.size is None else self.size(self.sized_by.read(word), usual)


def source(ranges: str) -> OperandSlot:
    return OperandSlot(Bits(ranges))


def sgpr(ranges: str) -> OperandSlot:
    return OperandSlot(Bits(ranges), registers_only=True)


def vgpr(ranges: str) -> OperandSlot:
    return OperandSlot(Bits(ranges), base=VGPR_CODE)


def accumulating(slot: OperandSlot, bit: str) -> OperandSlot:
    return replace(slot, acc=Bits(bit))


def sized(slot: OperandSlot, ranges: str, size: Callable[[int, int], int | None]) -> OperandSlot:
    return replace(slot, sized_by=Bits(ranges), size=size)


IMPLIED_VCC = OperandSlot(base=VCC)
ALWAYS_OFF = OperandSlot(off=0, absent_text="off")
TRAILING_LITERAL = OperandSlot(base=LITERAL_CODE)


def fields(**ranges: str) -> dict[str, Bits]:
    return {name: Bits(text) for name, text in ranges.items()}


def role_of(key: str) -> str:
    """Slots, modifiers and encodings are keyed `role` or `role.flavour`."""
    return key.partition(".")[0]


@dataclass(frozen=True, eq=False)
class Encoding:
    """A bit layout. Its slots and modifiers are those of all its opcodes; the opcode table picks among them.

    Encodings whose names agree up to the dot share their opcode numbers.
    """

    name: str
    family: Family
    size: int  # bytes, without a literal
    pattern: dict[str, int]  # the fixed bits that identify it
    opcode: Bits
    slots: dict[str, OperandSlot] = field(default_factory=dict)  # for one role, the more particular come first
    modifiers: dict[str, Bits] = field(default_factory=dict)  # reported for every opcode, even where LLVM hides them
    alternatives: dict[str, Bits] = field(default_factory=dict)  # meanings that some opcodes give to the same bits
    variant: Variant = Variant.PLAIN
    reserved: Bits = NO_BITS  # must be clear unless the opcode gives them a meaning
    takes_literal: bool = False
    exclusive: bool = True  # false if an opcode that it lacks may belong to a later encoding
    halves: tuple["Encoding", ...] = ()

    @property
    def mask(self) -> int:
        return sum(Bits(ranges).mask for ranges in self.pattern)

    @property
    def match(self) -> int:
        return sum(Bits(ranges).write(value) for ranges, value in self.pattern.items())

    def modifier_bits(self, key: str) -> Bits:
        return self.alternatives.get(key) or self.modifiers[key]
