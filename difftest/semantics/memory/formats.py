"""Formatted and typed buffer accesses, which convert between a texel in memory and up to four register components.

Where generations are known to differ and not all have been measured, the run is refused: loads of channels that the
format lacks, stores through a swizzle or of scaled or packed float formats, and on gfx9, stores that omit a channel.
"""

import itertools
from enum import IntEnum
from functools import partial
from typing import NamedTuple

from difftest.isa.targets import Target
from difftest.jit.control import count, when
from difftest.jit.floats import F16, F32, F64, Rounding, rounding
from difftest.jit.pointers import Pointer, stack, table
from difftest.jit.values import I16, I32, U16, U32, U64, Bool, pair, select
from difftest.semantics.facts import Action
from difftest.semantics.memory import transfers
from difftest.semantics.memory.buffer import define_buffer_instruction, reach_texel
from difftest.semantics.memory.resource import read_resource
from difftest.state import memory
from difftest.state.assumptions import Assumption
from difftest.state.memory import Staging
from difftest.state.step import WaveStep


class Number(IntEnum):
    UNORM = 0
    SNORM = 1
    USCALED = 2
    SSCALED = 3
    UINT = 4
    SINT = 5
    FLOAT = 7


_FIXED_POINT = tuple(Number)[:-1]
_WORDS = (Number.UINT, Number.SINT, Number.FLOAT)

# The widths of the channels from bit 0 up, and the numbers that they can hold. gfx9 numbers these layouts from 1; later
# targets number each pair of a layout and a number, in this order.
_LAYOUTS: list[tuple[tuple[int, ...], tuple[Number, ...]]] = [
    ((8,), _FIXED_POINT),
    ((16,), tuple(Number)),
    ((8, 8), _FIXED_POINT),
    ((32,), _WORDS),
    ((16, 16), tuple(Number)),
    ((11, 11, 10), (Number.FLOAT,)),
    ((10, 11, 11), (Number.FLOAT,)),
    ((2, 10, 10, 10), (Number.UNORM, Number.SNORM, Number.UINT, Number.SINT)),
    ((10, 10, 10, 2), _FIXED_POINT),
    ((8, 8, 8, 8), _FIXED_POINT),
    ((32, 32), _WORDS),
    ((16, 16, 16, 16), tuple(Number)),
    ((32, 32, 32), _WORDS),
    ((32, 32, 32, 32), _WORDS),
]
# gfx10 has codes for these too, which no source describes.
_EVERY_NUMBER = {(11, 11, 10): tuple(Number), (10, 11, 11): tuple(Number), (2, 10, 10, 10): _FIXED_POINT}
_IDENTITY = 0o7654  # three bits for each component: 0 and 1 are constants, and 4 up the channels
_TEXEL_BYTES = 16


class _Channel(NamedTuple):
    width: U32
    offset: U32  # in bits

    @property
    def ones(self) -> U32:
        return U32.of(-1) >> 32 - self.width


class _Format:
    def __init__(self, step: WaveStep) -> None:
        resource, is_typed = read_resource(step, "rsrc"), step.form.name.startswith("t")
        code = step.immediate("format") if is_typed else resource.format
        entry = table(U64, _entries(step.target)).item(U64, code & 0x7F)
        self.is_bound = resource.format_is_valid
        self.selectors = U32.of(_IDENTITY) if is_typed else resource.selectors
        self.widths, self.number = select(self.is_bound, entry.to(U32), 0), (entry >> 32).to(U32)
        with when(self.is_bound & (self.widths == 0), likely=False):
            step.refuse("this buffer format")
        self.size = self.widths * 0x0101_0101 >> 27
        self.channels = (39 - self.widths.leading_zeros()) >> 3

    def channel(self, index: U32) -> _Channel:
        return _Channel(self.widths >> index * 8 & 0xFF, self.widths * 0x0101_0100 >> index * 8 & 0xFF)

    def holds(self, *numbers: Number) -> Bool:
        return U32.of(sum(1 << number for number in numbers)).bit(self.number)

    @property
    def is_signed(self) -> Bool:
        return self.holds(Number.SNORM, Number.SSCALED, Number.SINT)

    @property
    def is_integer(self) -> Bool:
        return self.holds(Number.UINT, Number.SINT)


def _entries(target: Target) -> list[int]:
    """For each format code, a byte for each channel's width, and then the number."""
    entries = [0] * 128
    unified = itertools.count(1)
    for layout, (widths, numbers) in enumerate(_LAYOUTS, 1):
        for number in numbers if target.fewer_formats else _EVERY_NUMBER.get(widths, numbers):
            code = next(unified) if target.unified_formats else number << 4 | layout
            entries[code] = (int.from_bytes(bytes(widths), "little") | number << 32) * (number in numbers)
    return entries


def _rows(step: WaveStep, values: list[U32]) -> Pointer:
    """Registers in memory, where a loop can index them."""
    rows = stack(len(values) * 4 * step.lanes)
    for index, value in enumerate(values):
        _row(step, rows, index).store(value.spread(step.lanes))
    return rows


def _row(step: WaveStep, rows: Pointer, index: U32 | int) -> Pointer:
    return rows + index * 4 * step.lanes


def _half_of(step: WaveStep, value: F32, applies: Bool) -> U32:
    with rounding(Rounding.TO_ZERO):
        half = value.to(F16)
    step.assume(Assumption.FORMAT_ROUNDING, applies & (step.mask_of(half.to(F32).view(U32) != value.view(U32)) != 0))
    return half.view(U16).to(U32)


def _decoded(form: _Format, channel: _Channel, word: U32) -> U32:
    top = word << 32 - channel.offset - channel.width
    integer = select(form.is_signed, (top.view(I32) >> 32 - channel.width).view(U32), top >> 32 - channel.width)
    largest = (channel.ones >> form.is_signed.to(U32)).to(F32)
    scaled = integer.view(I32).to(F32)
    normalized = select(scaled < -largest, -1.0, scaled / largest)
    half = (integer << U32.of(15).saturating_sub(channel.width)).to(U16).view(F16)  # the packed floats have no sign
    real = select(form.holds(Number.UNORM, Number.SNORM), normalized, scaled)
    real = select(form.holds(Number.FLOAT), half.to(F32), real)
    return select(form.is_integer | (channel.width == 32), integer, real.view(U32))


def _encoded(step: WaveStep, form: _Format, channel: _Channel, value: U32) -> U32:
    largest, real = channel.ones >> form.is_signed.to(U32), value.view(F32)
    signed = value.view(I32).min(largest.view(I32)).max(~largest.view(I32)).view(U32)
    integer = select(form.is_signed, signed, value.min(largest))
    if not step.target.unified_formats:  # saturation is measured only on later targets
        with when(form.is_integer & (step.mask_of(integer != value) != 0), likely=False):
            step.refuse("a formatted store of an integer that does not fit its channel")
    lowest = select(form.is_signed, F32.of(-1), 0)
    product = select(real > 1, 1, select(real < lowest, lowest, real)).to(F64) * largest.to(F64)
    is_normalized = form.holds(Number.UNORM, Number.SNORM)
    step.assume(Assumption.FORMAT_ROUNDING, is_normalized & (step.mask_of(product.round_even() != product) != 0))
    is_half = form.holds(Number.FLOAT) & (channel.width == 16)
    others = select(is_half, _half_of(step, real, is_half), select(form.is_integer, integer, value))
    return select(is_normalized, product.round_even().to(I32).view(U32), others) & channel.ones


def _load(components: int, half: int | None, step: WaveStep) -> None:
    transfers.order_if_coherent(step, polls=True)
    form = _Format(step)
    texel = transfers.fetch(step, _TEXEL_BYTES, partial(reach_texel, form.size))
    words, results = _rows(step, texel.dwords()), stack(components * 4 * step.lanes)
    for component in count(components):
        selector = form.selectors >> component * 3 & 7
        with when(form.is_bound & (selector > 1) & (selector - 4 >= form.channels), likely=False):
            step.refuse("a formatted load of a channel that the format lacks")
        channel = form.channel(selector & 3)
        value = _decoded(form, channel, _row(step, words, channel.offset >> 5).load(U32, step.lanes))
        one = select(form.is_integer, 1, F32.of(1).view(U32))
        value = select(form.is_bound & (selector >= 4), value, select(selector == 1, one, 0))
        if half is not None:
            value = select(form.is_integer, value & 0xFFFF, _half_of(step, value.view(F32), ~form.is_integer))
        _row(step, results, component).store(value)
    values = [_row(step, results, index).load(U32, step.lanes) for index in range(components)]
    if half is not None:
        odd = [transfers.merged_half(step, values[-1], half, components // 2)] if components % 2 else []
        values = [pair(low.to(U16), high.to(U16)) for low, high in zip(values[::2], values[1::2], strict=False)] + odd
    step.write_dwords("vdst", values)


def _widened(form: _Format, half: U16) -> U32:
    integer = select(form.is_signed, half.view(I16).to(U32), half.to(U32))
    return select(form.is_integer, integer, half.view(F16).to(F32).view(U32))


def _store(components: int, half: int | None, step: WaveStep) -> None:
    transfers.order_if_coherent(step, polls=False)
    form, values = _Format(step), step.read_dwords("data0")
    is_packed_float = form.holds(Number.FLOAT) & (form.widths & 0x0F != 0)
    for what, applies in {
        "of fewer components than the format has": (form.channels > components) & (not step.target.unified_formats),
        "through a swizzle": (form.selectors ^ _IDENTITY) & (1 << form.channels * 3) - 1 != 0,
        "of a scaled or packed float format": form.holds(Number.USCALED, Number.SSCALED) | is_packed_float,
    }.items():
        with when(form.is_bound & applies, likely=False):
            step.refuse(f"a formatted store {what}")
    if half is not None:
        values = [_widened(form, (values[i // 2] >> 16 * (i + half)).to(U16)) for i in range(components)]
    values += [values[0] if step.target.repeats_first_component else U32.of(0)] * (4 - components)
    sources, words = _rows(step, values), _rows(step, [U32.of(0)] * 4)
    for index in count(form.channels):
        channel = form.channel(index)
        bits = _encoded(step, form, channel, _row(step, sources, index).load(U32, step.lanes))
        word = _row(step, words, channel.offset >> 5)
        word.store(word.load(U32, step.lanes) | bits << channel.offset)
    texel = Staging(step, _TEXEL_BYTES)
    texel.fill([_row(step, words, index).load(U32, step.lanes) for index in range(4)])
    reach_texel(form.size, step, texel, partial(memory.store, step))


def _without_lds(components: int, half: int | None, step: WaveStep) -> None:
    if step.modifier("lds"):
        step.unsupported("a formatted load to LDS")
    _load(components, half, step)


for _components, _suffix in enumerate(("x", "xy", "xyz", "xyzw"), 1):
    for _names, _half in {"format": None, "{format_d16,d16_format}": 0, "{format_d16_hi,d16_hi_format}": 1}.items():
        for _verb, _emit, _action in ("load", _without_lds, Action.LOAD), ("store", _store, Action.STORE):
            if _half != 1 or _components == 1:
                _emitter, _facts = partial(_emit, _components, _half), {"action": _action, "merges": _half is not None}
                define_buffer_instruction(f"buffer_{_verb}_{_names}_{_suffix}", _emitter, **_facts)
                define_buffer_instruction(f"tbuffer_{_verb}_{_names}_{_suffix}", _emitter, "format", **_facts)
