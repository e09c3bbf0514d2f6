"""Moves a matrix product's operands between registers and arrays, which are indexed by position (see `layouts`)."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from difftest.jit.control import count, when
from difftest.jit.floats import BF16, F16, F32, F64, Float
from difftest.jit.pointers import Pointer, stack
from difftest.jit.values import U16, U32, U64, Value, bits_of, pair
from difftest.semantics.matrix.elements import FLOATS
from difftest.semantics.matrix.summation import Factor, narrowed
from difftest.semantics.minifloat.packing import fields_of, words_of
from difftest.state import mode
from difftest.state.form import Origin
from difftest.state.step import WaveStep


class Unpacked(NamedTuple):
    """Each value of an element has an array of its own."""

    parts: tuple[tuple[Pointer, type[Value]], ...]

    def load(self, offset: U64, lanes: int = 1, skipped: int = 0) -> Factor:
        """From a byte offset, and then `skipped` positions on."""
        return tuple((part + offset + skipped * kind.bits // 8).load(kind, lanes) for part, kind in self.parts)


def unpacked(
    step: WaveStep,
    role: str,
    bits: int,
    convert: Callable[[Any], Factor],
    adjust: Callable[[U32], U32] = lambda word: word,
    constant: U32 | U64 | None = None,
) -> Unpacked:
    """`adjust` sees each dword, and `convert` each field. `constant` fills an operand that is not a vector register."""
    lanes, dwords, group = step.lanes, step.dwords(role), math.lcm(bits, 32) // 32
    if constant is None and not step.is_vector(role):
        step.unsupported(f"a matrix {role} that is not a vector register")
    if constant is None:
        step.note_read(role, 0, dwords)
    parts: list[tuple[Pointer, type[Value]]] = []
    for turn in count(dwords // group):
        if constant is None:
            first = step.place(role) + turn * (4 * group * lanes)
            words = [adjust((first + 4 * lanes * dword).load(U32, lanes)) for dword in range(group)]
        else:
            words = [adjust((constant >> 32 * dword).to(U32)) for dword in range(group)]
        factors = [convert(field) for field in ([pair(*words)] if bits == 64 else fields_of(words, bits))]
        for values in zip(*factors, strict=True):
            size = lanes * values[0].bits // 8
            parts.append((stack(dwords // group * len(values) * size), type(values[0])))
            for index, value in enumerate(values):
                (parts[-1][0] + turn * (len(values) * size) + index * size).store(value.spread(lanes))
    return Unpacked(tuple(parts))


class Accumulator(NamedTuple):
    addend: type[Value]  # the type of C
    result: type[Value]  # and of D
    role: str = "src2"
    half: int | None = None  # of each register, where a 16-bit element has one to itself
    absolute: bool = False
    negated: bool = False


@contextmanager
def accumulating(step: WaveStep, accumulator: Accumulator) -> Iterator[Pointer]:
    """An array that holds C, widened to 32 bits at least, and becomes D. Every other source must have been read."""
    dwords, is_direct = step.dwords("vdst"), accumulator.result.bits == 32
    is_plain = not accumulator.absolute and not accumulator.negated and step.is_vector(accumulator.role)
    if not is_direct:
        sums = _addends(step, accumulator)
        yield sums
        _store_results(step, accumulator, sums)
    else:
        if is_plain:  # most often, C is D already
            step.note_read(accumulator.role, 0, dwords)
            with when(step.register_id(accumulator.role) != step.register_id("vdst"), likely=False):
                step.place("vdst").copy_from(_addends(step, accumulator), 4 * dwords * step.lanes)
        else:
            step.place("vdst").copy_from(_addends(step, accumulator), 4 * dwords * step.lanes)
        yield step.place("vdst")
    step.note_write("vdst", 0, dwords, U64.of(step.all_lanes))


def _addends(step: WaveStep, accumulator: Accumulator) -> Pointer:
    kind, role, half = accumulator.addend, accumulator.role, accumulator.half
    constant: Any = None
    if not step.is_vector(role):
        if kind is BF16 and step.source(role) is Origin.FIXED and step.target.f32_inline_for_bf16:
            step.unsupported("an inline float as a bf16 matrix, whose bits sources differ on,")
        constant = bits_of(step.read(role, kind))
        constant = pair(constant, constant) if kind.bits == 16 else constant

    def convert(field: Any) -> Factor:
        if not issubclass(kind, Float):
            return (field,)
        value = FLOATS[kind.__name__.lower()].decoded(field >> 16 if half else field)
        value = abs(value) if accumulator.absolute else value
        return (-value if accumulator.negated else value,)

    return unpacked(step, role, kind.bits if half is None else 32, convert, constant=constant).parts[0][0]


def _store_results(step: WaveStep, accumulator: Accumulator, sums: Pointer) -> None:
    kind, half, lanes = accumulator.result, accumulator.half, step.lanes
    heeds_mode = kind is F16 or step.target.wmma_layout == "dealt"  # RDNA lets bf16 overflow
    saturates, size = heeds_mode and bool(step.form.mode & mode.FP16_OVERFLOW), 4 * lanes

    def halfword(index: U32) -> U32:
        bits: U32 = narrowed((sums + index * size).load(F32, lanes), kind, saturates).view(U16).to(U32)
        return bits

    if half is not None:
        step.note_read("vdst", 0, step.dwords("vdst"))
    for dword in count(step.dwords("vdst"), 2 if kind is F64 else 1):
        place = step.place("vdst") + dword * size
        if kind is F64:
            bits = (sums + dword * size).load(U64, lanes)
            place.store(bits.to(U32))
            (place + size).store((bits >> 32).to(U32))
        elif half is None:
            place.store(words_of([halfword(dword * 2), halfword(dword * 2 + 1)], 16)[0])
        else:
            place.store(place.load(U32, lanes) & ~(0xFFFF << 16 * half) | halfword(dword) << 16 * half)
