"""An instruction's form: all that its handler is compiled for. Register numbers and immediates come from a record."""

from enum import IntEnum, IntFlag, auto
from typing import Literal, NamedTuple

from difftest.isa.instruction import Family, Variant


class Origin(IntEnum):
    """How an operand is fetched, and so what its slots in the record hold."""

    VECTOR = 0  # a byte offset in the wave
    SCALAR = 1  # likewise
    UNIFORM = 2  # an offset and a constant, one of which yields 0, so that one handler serves both
    INTEGER = 3  # an inline constant for a wide operand
    LITERAL = 4  # a 32-bit literal for a wide operand
    LITERAL64 = 5
    FIXED = 6  # an inline float or a special source; its code is part of the form


SLOTS = {Origin.UNIFORM: 2, Origin.LITERAL64: 2, Origin.FIXED: 0}  # any other has one
SLOT_BYTES = 4
HANDLER_BYTES = 8
PATTERNS = "patterns"  # the last slot of a memory instruction, where its handler notes each `AddressPattern`


class AddressPattern(IntFlag):
    """How the addresses of a wave's lanes lie. `patterns.py` describes each."""

    RUNS = auto()
    BROADCASTS = auto()
    PARTIAL_RUN = auto()
    NEARBY = auto()
    IRREGULAR = auto()  # any other, and anything out of range; the slot counts these, from this bit up


MOST_IRREGULAR = 1 << 15  # that are counted


class OperandForm(NamedTuple):
    role: str
    source: Origin
    dwords: int
    code: int = 0


class Form(NamedTuple):
    """The slots of a record are those of the operands, then the immediates, then the halves."""

    name: str
    family: Family
    variant: Variant
    operands: tuple[OperandForm, ...]
    modifiers: tuple[tuple[str, int], ...]
    immediates: tuple[str, ...]
    mode: int  # the bits of MODE that concern it
    halves: tuple["Form", ...] = ()

    @property
    def slots(self) -> int:
        own = sum(SLOTS.get(operand.source, 1) for operand in self.operands) + len(self.immediates)
        return own + sum(half.slots for half in self.halves)

    @property
    def patterns_at(self) -> int:
        """Bytes into its record."""
        return HANDLER_BYTES + SLOT_BYTES * (self.slots - 1)


def record_size(slots: int) -> int:
    return HANDLER_BYTES + SLOT_BYTES * (slots + slots % 2)


Arithmetic = Literal["exact", "fast"]  # of matrix and dot products: the hardware's where it is known, or f32 FMA
