"""Floating-point arithmetic that IEEE 754 defines."""

from difftest.jit.floats import F16, F32, F, Rounding, frexp, ldexp
from difftest.jit.values import I16, I32, Int, bits_of, select
from difftest.semantics.alu.modifiers import flushes_result, unless_tiny
from difftest.semantics.alu.operands import packed, scalar, vector
from difftest.semantics.facts import MEASURED, Action
from difftest.state.step import WaveStep


@vector("v_add_{f16,f32,f64}")
@packed("v_pk_add_{f16,f32}")
@packed("v_pk_add_bf16", rounding=Rounding.NEAREST)
@scalar("s_add_{f16,f32}")
def add(a: F, b: F) -> F:
    return a + b


@vector("v_sub_{f16,f32}")
@scalar("s_sub_{f16,f32}")
def subtract(a: F, b: F) -> F:
    """It adds the negation, so a NaN in b changes its sign."""
    return a + -b


@vector("v_subrev_{f16,f32}")
def subtract_reversed(a: F, b: F) -> F:
    return subtract(b, a)


def _product(a: F, b: F, flushes: bool) -> F:
    return unless_tiny(a * b, lambda: a * 2 * b, flushes)


def _fused(a: F, b: F, c: F, flushes: bool) -> F:
    return unless_tiny(a.fma(b, c), lambda: (a * 2).fma(b, c * 2), flushes)


@vector("v_mul_{f16,f32,f64}")
@packed("v_pk_mul_{f16,f32}")
@packed("v_pk_mul_bf16", rounding=Rounding.NEAREST)
@scalar("s_mul_{f16,f32}")
def multiply(a: F, b: F, *, step: WaveStep) -> F:
    return _product(a, b, flushes_result(step, type(a)))


@vector("v_{fma,fmamk,fmaak}_{f16,f32,f64}", action=Action.FMA)
@vector("v_fma_legacy_f16", zeroes_high_half=True)
@packed("v_pk_fma_{f16,f32}")
@packed("v_pk_fma_bf16", rounding=Rounding.NEAREST)
@scalar("s_{fmamk,fmaak}_f32")
def fused_multiply_add(a: F, b: F, c: F, *, step: WaveStep) -> F:
    return _fused(a, b, c, flushes_result(step, type(a)))


@vector("v_fmac_{f16,f32,f64}", action=Action.FMA)
@packed("v_pk_fmac_f16")
@scalar("s_fmac_{f16,f32}")
def fused_multiply_accumulate(a: F, b: F, old: F, *, step: WaveStep) -> F:
    return fused_multiply_add(a, b, old, step=step)


@vector("v_{mad,madmk,madak}_{f16,f32}", denormals="flush")
@vector("v_mad_legacy_f16", denormals="flush", zeroes_high_half=True)
def multiply_add(a: F, b: F, c: F) -> F:
    return _product(a, b, flushes=True).flushed() + c


@vector("v_mac_{f16,f32}", denormals="flush", zeroes_high_half=False)
def multiply_accumulate(a: F, b: F, old: F) -> F:
    return multiply_add(a, b, old)


def _dx9_factors(a: F32, b: F32) -> tuple[F32, F32]:
    """Zero times anything is +0."""
    has_zero = a.is_zero() | b.is_zero()
    return select(has_zero, 0, a), select(has_zero, 0, b)


@vector("v_mul_{legacy,dx9_zero}_f32")
def multiply_dx9(a: F32, b: F32, *, step: WaveStep) -> F32:
    return multiply(*_dx9_factors(a, b), step=step)


@vector("v_mad_legacy_f32", denormals="flush")
def multiply_add_dx9(a: F32, b: F32, c: F32) -> F32:
    return multiply_add(*_dx9_factors(a, b), c)


@vector("v_mac_legacy_f32", denormals="flush")
def multiply_accumulate_dx9(a: F32, b: F32, old: F32) -> F32:
    return multiply_add_dx9(a, b, old)


@vector("v_fma_{legacy,dx9_zero}_f32", denormals="flush", accuracy=MEASURED)
def fused_multiply_add_dx9(a: F32, b: F32, c: F32) -> F32:
    return _fused(*_dx9_factors(a, b), c, flushes=True)


@vector("v_fmac_{legacy,dx9_zero}_f32", denormals="flush", accuracy=MEASURED)
def fused_multiply_accumulate_dx9(a: F32, b: F32, old: F32) -> F32:
    return fused_multiply_add_dx9(a, b, old)


@vector("v_mullit_f32")
def multiply_for_lighting(a: F32, b: F32, c: F32, *, step: WaveStep) -> F32:
    return select((b > -F32.largest()) & (c > 0), multiply_dx9(a, b, step=step), -F32.largest())


@vector("v_fract_{f16,f32,f64}", accuracy=MEASURED)
def fractional_part(value: F) -> F:
    """It never rounds up to 1, and a zero is positive."""
    fraction = value - value.floor()
    below_one = (bits_of(value.of(1)) - 1).view(type(value))
    return select(fraction >= 1, below_one, select(fraction.is_zero(), 0, fraction))


@vector("v_floor_{f16,f32,f64}")
@scalar("s_floor_{f16,f32}")
def floor(value: F) -> F:
    return value.floor()


@vector("v_ceil_{f16,f32,f64}")
@scalar("s_ceil_{f16,f32}")
def ceiling(value: F) -> F:
    return value.ceil()


@vector("v_trunc_{f16,f32,f64}")
@scalar("s_trunc_{f16,f32}")
def truncate(value: F) -> F:
    return value.trunc()


@vector("v_rndne_{f16,f32,f64}")
@scalar("s_rndne_{f16,f32}")
def round_to_even(value: F) -> F:
    return value.round_even()


@vector("v_ldexp_{f32,f64}")
def scale(value: F, exponent: I32, *, step: WaveStep) -> F:
    return unless_tiny(ldexp(value, exponent), lambda: ldexp(value, exponent + 1), flushes_result(step, type(value)))


@vector("v_ldexp_f16")
def scale_half(value: F16, exponent: I16, *, step: WaveStep) -> F16:
    return scale(value, exponent.to(I32), step=step)


@vector("v_frexp_mant_{f16,f32,f64}")
def fraction_of(value: F) -> F:
    return frexp(value)[0].propagated()


@vector("v_frexp_exp_{i16_f16,i32_f32,i32_f64}")
def exponent_of(value: F, *, result: type[Int]) -> Int:
    return frexp(value)[1].to(result)


@vector("v_pack_b32_f16", denormals="keep result", accuracy=MEASURED)
def pack_halves(low: F16, high: F16) -> list[F16]:
    return [low.propagated(), high.propagated()]
