"""Conversions between the ordinary integer and floating-point types."""

from typing import Any

from difftest.jit.floats import F16, F32, F64, F, Float, Rounding, ShortFloat, current_rounding, ldexp, rounding
from difftest.jit.values import I8, I16, I32, U8, U16, U32, Int, V, Value, bits_of, from_bits, select
from difftest.semantics.alu import modifiers
from difftest.semantics.alu.operands import joined, scalar, vector
from difftest.semantics.facts import MEASURED, Accuracy
from difftest.state.assumptions import Assumption
from difftest.state.step import WaveStep

_STOCHASTIC: dict[str, Any] = {
    "accuracy": Accuracy("the manuals leave open which bits of the seed count; we follow rocJITsu", ulps=1),
    "denormals": "keep",
    "rounding": Rounding.NEAREST,
}


@vector("v_cvt_{f32,f64}_{i32,u32} v_cvt_f16_{i16,u16} v_cvt_{i32_i16,u32_u16}")
@scalar("s_cvt_f32_{i32,u32}")
def convert(value: V, *, result: type[Value]) -> Value:
    return value.to(result)


@vector("v_cvt_{f16_f32,f32_f64}")
@scalar("s_cvt_f16_f32")
def narrow(value: F, *, result: type[Float], step: WaveStep) -> Float:
    flushes = modifiers.flushes_result(step, result)
    return modifiers.unless_tiny(value.to(result), lambda: (value * 2).to(result), flushes)


@vector("v_cvt_{f32_f16,f64_f32}")
@scalar("s_cvt_f32_f16")
def widen(value: F, *, result: type[Float], step: WaveStep) -> Float:
    """The quiet bit is set by hand, as LLVM would cancel a widening against a narrowing that follows it."""
    wide = value.to(result)
    wide = select(wide.is_nan(), wide.quieted(), wide)
    if modifiers.quiets_nans(step):
        return wide
    return select(value.is_signalling(), (bits_of(wide) ^ result.quiet_bit()).view(result), wide)


@vector("v_cvt_f32_bf16", denormals="keep")
def widen_bfloat(value: V) -> Value:
    return value.to(F32)


@vector("v_cvt_{i32,u32}_{f32,f64} v_cvt_{i16,u16}_f16")
@scalar("s_cvt_{i32,u32}_f32")
def convert_to_integer(value: V, *, result: type[Value], clamp: bool) -> Value:
    """It saturates with or without `clamp`."""
    return value.to(result)


def _to_integer_by_sign(whole: Float) -> I32:
    """Hardware saturates a NaN by its sign here, where the manuals say 0."""
    low, high = I32.limits()
    return select(whole.is_nan(), select(whole.is_negative(), I32.of(low), high), whole.to(I32))


@vector("v_cvt_{flr,floor}_i32_f32", accuracy=MEASURED)
def convert_down(value: F32, *, clamp: bool) -> I32:
    return _to_integer_by_sign(value.floor())


@vector("v_cvt_{rpi,nearest}_i32_f32", rounding=Rounding.DOWN, accuracy=MEASURED)
def convert_half_up(value: F32, *, clamp: bool) -> I32:
    return _to_integer_by_sign((value + 0.5).floor())


@scalar("s_cvt_hi_f32_f16")
def convert_high_half(value: U32, *, step: WaveStep) -> Float:
    return widen(modifiers.admitted(step, from_bits(F16, value >> 16)), result=F32, step=step)


@vector("v_cvt_f32_ubyte{0,1,2,3}")
def convert_byte(value: U32, *, step: WaveStep) -> F32:
    return value.field(8 * int(step.form.name[-1]), 8).to(F32)


@vector("v_cvt_off_f32_i4")
def convert_sixteenths(value: I32) -> F32:
    return value.field(0, 4).to(F32) / 16


@scalar("s_cvt_pk_rtz_f16_f32", rounding=Rounding.TO_ZERO)
@vector("v_cvt_pk_f16_f32", rounding=Rounding.NEAREST)
@vector("v_cvt_pk_bf16_f32", rounding=Rounding.NEAREST, denormals="keep")
def narrow_pair(low: F32, high: F32, *, result: type[Float], step: WaveStep) -> list[Float]:
    return [narrow(value, result=result, step=step) for value in (low, high)]


@vector("v_cvt_pk{,_}rtz_f16_f32", rounding=Rounding.TO_ZERO)
def truncate_pair(low: F32, high: F32, *, step: WaveStep, clamp: bool) -> list[Float] | Int:
    halves = narrow_pair(low, high, result=F16, step=step)
    if clamp:
        step.assume(Assumption.RTZ_CLAMP)
    if step.target.rtz_ignores_modifiers:  # which do not touch plain bits
        return joined([modifiers.written(step, half) for half in halves])
    return halves


@vector("v_cvt_pk_{i16_i32,u16_u32,i16_f32,u16_f32}")
def saturate_pair(low: V, high: V, *, result: type[Int], clamp: bool) -> list[Int]:
    return [low.saturated(result), high.saturated(result)]


@vector("v_cvt_norm_{i16,u16}_f16", rounding=Rounding.NEAREST)
def normalize(value: F, *, result: type[Int], clamp: bool) -> Int:
    """1 becomes the largest integer, and -1 its negation."""
    largest = result.limits()[1]
    return (value.to(F64) * largest).round_even().to(result).max(-largest * result.signed)


@vector("v_cvt_pk{,_}norm_{i16,u16}_{f16,f32}", rounding=Rounding.NEAREST)
def normalize_pair(low: F, high: F, *, result: type[Int], clamp: bool) -> list[Int]:
    return [normalize(value, result=result, clamp=clamp) for value in (low, high)]


@vector("v_cvt_pk_u8_f32", accuracy=MEASURED)
def insert_byte(value: F32, place: U32, word: U32, *, clamp: bool) -> U32:
    """Unlike the other conversions to integers, it rounds as MODE says."""
    whole = {Rounding.NEAREST: value.round_even, Rounding.UP: value.ceil}.get(current_rounding(), value.floor)()
    return word & ~(0xFF << (place << 3)) | whole.to(U8).to(U32) << (place << 3)


@vector("v_cvt_pkaccum_u8_f32", accuracy=MEASURED)
def accumulate_byte(value: F32, place: U32, old: U32, *, clamp: bool) -> U32:
    return insert_byte(value, place, old, clamp=clamp)


@vector("v_sat_pk_u8_i16", merges=True)
def saturate_to_bytes(halves: U32) -> list[U8]:
    return [(halves >> shift).to(I16).saturated(U8) for shift in (0, 16)]


@vector("v_sat_pk4_{i4_i8,u4_u8}", merges=True)
def saturate_to_nibbles(word: U32, *, step: WaveStep) -> U16:
    kind, low, high = (I8, -8, 7) if step.form.name.endswith("i8") else (U8, 0, 15)
    nibbles = (((word >> 8 * index).to(kind).max(low).min(high).to(U16) & 15) << 4 * index for index in range(4))
    return sum(nibbles, U16.of(0))


@vector("v_ashr_pk_{i8,u8}_i32", merges=True)
def shift_to_bytes(low: I32, high: I32, count: U32, *, result: type[Int]) -> list[Int]:
    return [(value >> count).saturated(result) for value in (low, high)]


@vector("v_cvt_sr_{f16,bf16}_f32", **_STOCHASTIC, zeroes_high_half=False)
def round_stochastically(value: F32, seed: U32, *, result: type[ShortFloat], step: WaveStep) -> ShortFloat:
    """The top of the seed is added to the bits that are about to be dropped."""
    step.assume(Assumption.STOCHASTIC_BITS)
    dropped = F32.fraction_bits - result.fraction_bits
    exponent = value.exponent_field.max(F32.bias() + 1 - result.bias()) - (F32.bias() + F32.fraction_bits)
    with rounding(Rounding.TO_ZERO):
        total = abs(value).to(F64) + ldexp((seed >> 32 - dropped).to(F64), exponent)
        magnitude = select(total >= 2.0 ** (result.bias() + 1), float("inf"), total.to(result))
    return magnitude.with_sign(value.is_negative())


@vector("v_cvt_sr_pk_{f16,bf16}_f32", **_STOCHASTIC)
def round_pair_stochastically(
    low: F32, high: F32, seeds: U32, *, result: type[ShortFloat], step: WaveStep
) -> list[ShortFloat]:
    seeded = ((low, seeds << 16), (high, seeds))
    return [round_stochastically(value, seed, result=result, step=step) for value, seed in seeded]
