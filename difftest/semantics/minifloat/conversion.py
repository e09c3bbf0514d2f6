"""Conversions to and from minifloats. They round to nearest even or stochastically, whatever MODE says."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from difftest.isa.instruction import Variant
from difftest.jit.control import Variable, count
from difftest.jit.floats import BF16, F16, F32, Float
from difftest.jit.pointers import stack
from difftest.jit.values import U32, Bool, V, bits_of, select
from difftest.semantics.alu import dpp, modifiers
from difftest.semantics.alu.bitwise import next_random
from difftest.semantics.facts import RDNA4, Accuracy, Lanes
from difftest.semantics.minifloat.formats import E5M3, Minifloat, e8m0_scale, minifloat_named
from difftest.semantics.minifloat.packing import fields_of, words_of
from difftest.semantics.registry import instruction
from difftest.state import mode
from difftest.state.assumptions import Assumption
from difftest.state.form import Origin
from difftest.state.step import WaveStep

_NAME = re.compile(r"v_cvt_(?P<scale>scale\w*?_)?(?P<sr>sr_)?(?P<pk>(?:2x)?pk(?P<count>\d*)_)?(?P<to>\w+)_(?P<of>\w+)")
_FLOATS: dict[str, type[Float]] = {"f16": F16, "bf16": BF16, "f32": F32}
_WIDENING = Accuracy("the formats define each value")
_NARROWING = Accuracy("the manuals leave NaNs, infinities and seeds open; rocJITsu measured them", measured_on=RDNA4)
_SCALED_NARROWING = _NARROWING._replace(measured_on=("gfx950",))


class _Conversion(NamedTuple):
    result: str
    source: str
    elements: int
    is_scaled: bool
    is_stochastic: bool


def _parse(step: WaveStep) -> _Conversion:
    name = _NAME.fullmatch(step.form.name)
    assert name
    elements = int(name["count"] or 2) * (1 + name["pk"].startswith("2x")) if name["pk"] else 1
    return _Conversion(name["to"], name["of"], elements, bool(name["scale"]), bool(name["sr"]))


def _format(step: WaveStep, name: str) -> Minifloat:
    """gfx1250 reuses the clamp bit of its unscaled f32 conversions to choose an unsigned format."""
    has_choice = step.target.e5m3 and step.form.name.endswith(("_fp8_f32", "_f32_fp8"))
    return E5M3 if has_choice and step.modifier("clamp") else minifloat_named(name, step.target)


def _check_registers(step: WaveStep, role: str) -> None:
    if step.dwords(role) > 1 and step.source(role) > Origin.SCALAR:
        step.unsupported(f"a constant as the {role} of this conversion")


def _mapped(step: WaveStep, values: Sequence[V], convert: Callable[[V], U32]) -> list[U32]:
    """Many elements go through a run-time loop, which keeps the handler quick to compile."""
    if len(values) <= 2:
        return [convert(value) for value in values]
    size = 4 * step.lanes
    array = stack(len(values) * size)
    for index, value in enumerate(values):
        (array + index * size).store(value.spread(step.lanes))
    for offset in count(len(values) * size, size):
        (array + offset).store(convert((array + offset).load(type(values[0]), step.lanes)))
    return [(array + index * size).load(U32, step.lanes) for index in range(len(values))]


def _write(step: WaveStep, permutation: dpp.Permutation, fields: Sequence[U32], bits: int) -> None:
    """A result narrower than its register leaves the rest of it alone."""
    words, width = words_of(fields, bits), len(fields) * bits
    if width == 8 and step.target.byte_sel:
        shift = 8 * step.modifier("byte_sel")
    else:
        shift = 16 * (width < 32 and step.flag("op_sel", 3)) + 8 * (width == 8 and step.flag("op_sel", 2))
    if width < 32:
        words = [words[0] << shift | step.read("vdst", U32) & ~((1 << width) - 1 << shift)]
    step.write_dwords("vdst", words, permutation.enabled)


def _source_shift(step: WaveStep, width: int) -> int:
    """Where in src0 the codes start, if they fill only part of it."""
    if step.form.variant is Variant.SDWA:
        selector = step.modifier("src0_sel")
        shifts = {0: 0, 1: 8, 2: 16, 3: 24, 6: 0} if width == 8 else {4: 0, 5: 16, 6: 0}
        return shifts[selector] if selector in shifts else step.unsupported(f"src0_sel {selector} in this conversion")
    if width != 8:
        return 16 * (width == 16 and step.flag("op_sel", 0))
    if not step.target.byte_sel:
        return 8 * step.flag("op_sel", 0) + 16 * step.flag("op_sel", 1)
    return 8 * step.modifier("byte_sel")


def _own_scale(step: WaveStep, role: str) -> U32:
    """Only the exponent of the f32 counts."""
    return modifiers.signed(step, int(role[-1]), step.read(role, F32)).view(U32) >> F32.fraction_bits


def _shared_scale(step: WaveStep, code_bits: int) -> U32:
    """On gfx1250, one half of the wave holds the scales of both, as Composable Kernel tabulates."""
    selector = step.modifier("scale_sel")
    if code_bits == 8 and selector < 8:
        first_byte, distance = (0, 2, 1, 3)[selector >> 1], 0
    elif selector < 4 or (code_bits == 8 and selector < 12):
        first_byte, distance = selector & 2, 1
    elif selector < 8:
        first_byte, distance = selector >> 1 & 1, 2
    else:
        step.unsupported(f"the reserved scale_sel {selector}")
    if selector >= (8 if code_bits == 8 else 4) and not step.target.converts_blocks_of_16:
        step.unsupported(f"a scale for each 16 elements on {step.target.name}")
    lanes = range(step.lanes)
    words = step.read("src1", U32).shuffle(lane % 16 + 16 * (selector & 1) for lane in lanes)
    return words >> U32.each(8 * (first_byte + distance * (lane // 16)) for lane in lanes)


@instruction(
    "v_cvt_{,pk_}{f32,f16}_{fp8,bf8} v_cvt_scalef32_{f32,f16}_{fp8,bf8} v_cvt_scalef32_pk_{f32,f16,bf16}_{fp8,bf8,fp4} "
    "v_cvt_scalef32_pk32_{f32,f16,bf16}_{fp6,bf6}",
    accuracy=_WIDENING,
)
@instruction("v_cvt_scale_pk16_{f32,f16,bf16}_{fp6,bf6}", accuracy=_WIDENING, lanes=Lanes.ANY)
@instruction("v_cvt_scale_pk8_{f32,f16,bf16}_{fp8,bf8,fp4}", accuracy=_WIDENING, lanes=Lanes.ANY)
def widen(step: WaveStep) -> None:
    name, permutation = _parse(step), dpp.permutation(step)
    source, kind = _format(step, name.source), _FLOATS[name.result]
    _check_registers(step, "src0")
    words = [permutation.apply(word) for word in step.read_dwords("src0")]
    words[0] >>= _source_shift(step, name.elements * source.bits)
    scale = None
    if name.is_scaled:
        is_shared = step.target.block_scales
        scale = e8m0_scale(_shared_scale(step, source.bits) if is_shared else _own_scale(step, "src1"))

    def convert(code: U32) -> U32:
        value = source.decoded(code)
        if scale is not None:
            value *= scale
        elif not step.target.byte_sel:
            value = modifiers.finished(step, value, [], "keep")
        result = value.to(kind)
        if kind is F16 and scale is not None and step.form.mode & mode.FP16_OVERFLOW:
            result = modifiers.saturated(result, [source.decoded(code)])
        if scale is not None and kind is not BF16 and not step.target.block_scales:  # as rocJITsu measured on gfx950
            result = modifiers.written(step, result)
        return bits_of(result).to(U32)

    _write(step, permutation, _mapped(step, fields_of(words, source.bits)[: name.elements], convert), kind.bits)


def _wide_sources(step: WaveStep, name: _Conversion, permutation: dpp.Permutation) -> tuple[list[F32], int]:
    """The values, interleaved if they come from two operands, and the number of the next operand."""
    kind = _FLOATS[name.source]
    operands = max(1, name.elements * kind.bits // (32 * step.dwords("src0")))
    values = []
    for index in range(name.elements):
        element, number = divmod(index, operands)
        dword, bit = divmod(element * kind.bits, 32)
        _check_registers(step, f"src{number}")
        is_alone = name.elements == operands
        high = step.flag("op_sel", number) if is_alone and kind.bits == 16 else bool(bit)
        value = (
            step.read(f"src{number}", kind, dword, high=high) if dword else modifiers.source(step, number, kind, high)
        )
        value = permutation.apply(value) if number == 0 else value
        value = modifiers.signed(step, number, value) if is_alone else value
        # MODE's f32 field governs bf16 here, as rocJITsu measured on gfx950.
        values.append(modifiers.admitted(step, value if kind is F16 else value.to(F32)).to(F32))
    return values, operands


@instruction("v_cvt_{pk,sr}_{fp8,bf8}_{f32,f16}", accuracy=_NARROWING, merges=True)
@instruction(
    "v_cvt_scalef32_{pk,sr}_{fp8,bf8}_{f32,f16,bf16} "
    "v_cvt_scalef32_{,sr_}{pk_fp4,pk8_fp8,pk8_bf8,pk8_fp4,pk16_fp6,pk16_bf6}_{f32,f16,bf16} "
    "v_cvt_scalef32_{pk32_fp6,pk32_bf6}_{f16,bf16} v_cvt_scalef32_2xpk16_{fp6,bf6}_f32 "
    "v_cvt_scalef32_sr_pk32_{fp6,bf6}_{f32,f16,bf16}",
    accuracy=_SCALED_NARROWING,
    merges=True,
)
def narrow(step: WaveStep) -> None:
    name, permutation = _parse(step), dpp.permutation(step)
    result, kind = _format(step, name.result), _FLOATS[name.source]
    values, number = _wide_sources(step, name, permutation)
    seed = Variable(step.read(f"src{number}", U32).spread(step.lanes)) if name.is_stochastic else None
    scale = e8m0_scale(_own_scale(step, f"src{number + name.is_stochastic}"), inverted=True) if name.is_scaled else None
    if seed and (step.target.block_scales if name.is_scaled else not step.target.rdna_fp8):
        step.assume(Assumption.STOCHASTIC_ROUNDING)
    if not result.is_signed:
        for value in values:
            step.assume(Assumption.NEGATIVE_TO_UNSIGNED, step.mask_of(value < 0) != 0)

    def convert(value: F32) -> U32:
        # RDNA4 lets a true infinity through, as rocJITsu measured; CDNA's manuals have it saturate.
        saturates = Bool.of(bool(step.form.mode & mode.FP16_OVERFLOW))
        saturates &= value.is_finite() | (not step.target.rdna_fp8)
        if scale is not None:
            if step.target.block_scales and result.bits == 8:  # by CDNA5's manual, it does not saturate here
                value = select(saturates & value.is_infinite(), value.invalid(), value)
            value = value.unchecked("fmul", scale).with_sign(value.is_negative())
        if seed is None:
            return result.encoded(value, saturates)
        # The sum is only as wide as the source's significand.
        unused = F32.fraction_bits - kind.fraction_bits + 9 + result.fraction_bits
        noise, seed.value = seed.value >> unused << unused, next_random(seed.value)
        return result.encoded(value, saturates, noise)

    _write(step, permutation, _mapped(step, values, convert), result.bits)
