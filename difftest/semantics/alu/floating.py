"""Floating-point arithmetic that IEEE 754 defines."""

from difftest.isa.targets import Generation
from difftest.jit.floats import F16, F32, F, frexp, ldexp
from difftest.jit.values import I16, I32, U16, U32, Int, pair, select
from difftest.semantics.alu import modifiers
from difftest.semantics.alu.operands import packed, scalar, vector, with_half
from difftest.semantics.registry import instruction
from difftest.state import mode
from difftest.state.step import Step


@vector("v_add_{f16,f32,f64}")
@packed("v_pk_add_{f16,bf16,f32}")
@scalar("s_add_{f16,f32}")
def add(a: F, b: F) -> F:
    return a + b


@vector("v_sub_{f16,f32}")
@scalar("s_sub_{f16,f32}")
def subtract(a: F, b: F) -> F:
    return a - b


@vector("v_subrev_{f16,f32}")
def subtract_reversed(a: F, b: F) -> F:
    return b - a


@vector("v_mul_{f16,f32,f64}")
@packed("v_pk_mul_{f16,bf16,f32}")
@scalar("s_mul_{f16,f32}")
def multiply(a: F, b: F) -> F:
    return a * b


@vector("v_{fma,fmamk,fmaak}_{f16,f32,f64}")
@vector("v_fma_legacy_f16", zeroes_high_half=True)
@packed("v_pk_fma_{f16,bf16,f32}")
@scalar("s_{fmamk,fmaak}_f32")
def fused_multiply_add(a: F, b: F, c: F) -> F:
    return a.fma(b, c)


@vector("v_fmac_{f16,f32,f64}")
@scalar("s_fmac_{f16,f32}")
def fused_multiply_accumulate(a: F, b: F, old: F) -> F:
    return a.fma(b, old)


@vector("v_{mad,madmk,madak}_{f16,f32}", denormals="flush")
@vector("v_mad_legacy_f16", denormals="flush", zeroes_high_half=True)
def multiply_add(a: F, b: F, c: F) -> F:
    return (a * b).flushed() + c


@vector("v_mac_{f16,f32}", denormals="flush", zeroes_high_half=False)
def multiply_accumulate(a: F, b: F, old: F) -> F:
    return multiply_add(a, b, old)


def _mixed_source(step: Step, number: int) -> F32:
    role = f"src{number}"
    high = step.flag("op_sel", number)
    if step.flag("op_sel_hi", number):
        value = modifiers.admitted(step, step.read(role, F16, high=high)).to(F32)
    else:
        value = modifiers.admitted(step, step.read(role, F32))
    # Here the field that other packed instructions call neg_hi takes the absolute value.
    value = abs(value) if step.flag("neg_hi", number) or step.flag("abs", number) else value
    return -value if step.flag("neg", number) else value


@instruction("v_fma_mix_f32 v_fma_mix{lo,hi}_f16")
def mixed_multiply_add(step: Step) -> None:
    a, b, c = sources = [_mixed_source(step, number) for number in range(3)]
    if step.form.name.endswith("f32"):
        step.write("vdst", modifiers.finished(step, a.fma(b, c), sources))
    else:
        half = modifiers.finished(step, a.fma(b, c).to(F16), sources)
        step.write("vdst", with_half(step.read("vdst", U32), half, "mixhi" in step.form.name))


def _lesser(a: F, b: F) -> F:
    return select((a < b) | ((a == b) & a.is_negative()), a, b)


def _greater(a: F, b: F) -> F:
    return select((a > b) | ((a == b) & b.is_negative()), a, b)


def preferring_numbers(a: F, b: F, chosen: F, signals: bool) -> F:
    """A NaN loses to a number, unless it signals."""
    result = select(a.is_nan(), select(b.is_nan(), a.quieted(), b), select(b.is_nan(), a, chosen))
    return select(a.is_signalling(), a.quieted(), select(b.is_signalling(), b.quieted(), result)) if signals else result


def _signals(step: Step) -> bool:
    return bool(step.form.mode & mode.IEEE) and step.generation < Generation.GFX12


@vector("v_min_{,num_}{f16,f32,f64}")
@packed("v_pk_min_{f16,num_f16,num_bf16}")
@scalar("s_min_{,num_}{f16,f32}")
def minimum_number(a: F, b: F, *, step: Step) -> F:
    return preferring_numbers(a, b, _lesser(a, b), _signals(step))


@vector("v_max_{,num_}{f16,f32,f64}")
@packed("v_pk_max_{f16,num_f16,num_bf16}")
@scalar("s_max_{,num_}{f16,f32}")
def maximum_number(a: F, b: F, *, step: Step) -> F:
    return preferring_numbers(a, b, _greater(a, b), _signals(step))


@vector("v_min3_{,num_}{f16,f32}")
@packed("v_pk_min3_num_f16")
def minimum_number_of_three(a: F, b: F, c: F, *, step: Step) -> F:
    return minimum_number(minimum_number(a, b, step=step), c, step=step)


@vector("v_max3_{,num_}{f16,f32}")
@packed("v_pk_max3_num_f16")
def maximum_number_of_three(a: F, b: F, c: F, *, step: Step) -> F:
    return maximum_number(maximum_number(a, b, step=step), c, step=step)


@vector("v_med3_{,num_}{f16,f32}")
def median(a: F, b: F, c: F, *, step: Step) -> F:
    middle = _greater(_lesser(a, b), _lesser(_greater(a, b), c))
    return select(a.is_nan() | b.is_nan() | c.is_nan(), minimum_number_of_three(a, b, c, step=step), middle)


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
def scale(value: F, exponent: I32) -> F:
    return ldexp(value, exponent)


@vector("v_ldexp_f16")
def scale_half(value: F16, exponent: I16) -> F16:
    return ldexp(value, exponent.to(I32))


@vector("v_frexp_mant_{f16,f32,f64}")
def fraction_of(value: F) -> F:
    return frexp(value)[0]


@vector("v_frexp_exp_{i16_f16,i32_f32,i32_f64}")
def exponent_of(value: F, *, result: type[Int]) -> Int:
    return frexp(value)[1].to(result)


@vector("v_pack_b32_f16")
def pack_halves(low: F16, high: F16) -> U32:
    return U32.of(pair(low.view(U16), high.view(U16)))
