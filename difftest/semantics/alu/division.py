"""The steps of the compilers' division and range reduction.

The manuals' pseudocode for scale and fmas does not give correct quotients. These are the rules that rocJITsu measured.
"""

from functools import cache, reduce
from operator import or_

from difftest.isa.instruction import VCC
from difftest.jit.control import Variable, count, when
from difftest.jit.floats import F64, F, Float, Rounding, current_rounding, ldexp, rounding
from difftest.jit.pointers import spilled, table
from difftest.jit.values import I32, U32, U64, Bool, bits_of, select
from difftest.semantics.alu import modifiers
from difftest.semantics.alu.floating import fused_multiply_add
from difftest.semantics.alu.operands import vector
from difftest.semantics.facts import MEASURED, RDNA4, Accuracy, Implicit
from difftest.state import mode
from difftest.state.step import WaveStep

_TABLE = Accuracy("the manuals give 1201 bits of 2/pi, but rocJITsu measured 1184", measured_on=RDNA4)


def _step_up(value: Float) -> float:
    return 2.0 ** (2 * value.bits)


def _any_extreme(*values: Float) -> Bool:
    """Nearly all divisions are of numbers so far from the ends of the range that no rule below touches them."""
    reach = values[0].bias() // 3
    low, span = values[0].bias() - reach << values[0].fraction_bits, 2 * reach << values[0].fraction_bits
    return reduce(or_, (value.magnitude_bits - low >= span for value in values)).any()


@vector("v_div_scale_{f32,f64}", accuracy=MEASURED)
def scale_for_division(value: F, denominator: F, numerator: F, *, step: WaveStep) -> tuple[F, Bool]:
    """`value` is one of the other two. The flag says that only one of them is scaled, so the quotient will be."""
    scaled, flag = Variable(value.spread(step.lanes)), Variable(U64.of(0))
    with when(_any_extreme(value, denominator, numerator), likely=False):
        scaled.value, is_alone = _scaled(value, denominator, numerator)
        flag.value = is_alone.spread(step.lanes).mask()
    return scaled.value, step.lanes_of(flag.value)


def _scaled(value: F, denominator: F, numerator: F) -> tuple[F, Bool]:
    up, one, far = _step_up(value), value.of(1), (value.bias() + 1) * 3 // 4
    top, bottom = numerator.exponent_field, denominator.exponent_field
    is_denominator = bits_of(value) == bits_of(denominator)
    huge_quotient, tiny_quotient = top - bottom >= far, top - bottom <= -far
    factor = select((bottom == 0) | (top <= value.fraction_bits + 1), up, one)
    factor = select(tiny_quotient, select(is_denominator, one, up), factor)
    factor = select(bottom >= 2 * value.bias() - 1, select(tiny_quotient & ~is_denominator, one, 1 / up), factor)
    factor = select(huge_quotient, select(is_denominator, up, one), factor)
    scaled = select(denominator.is_zero() | numerator.is_zero(), value.invalid(), value * factor)
    return scaled, huge_quotient | tiny_quotient


def _fma_scaled_down(a: F, b: F, c: F) -> F:
    """Rounded once, although the sum may overflow before it is scaled, or be denormal after."""
    up = _step_up(a)
    is_huge = a.exponent_field + b.exponent_field > 3 * a.bias() - 4  # so the addend only breaks ties
    total = a.fma(b, c)
    scaled = total * (1 / up)
    if current_rounding() is Rounding.NEAREST:
        is_tie = abs(total - scaled * up) == a.with_bits(1) * (up / 2)
        for direction in Rounding.DOWN, Rounding.UP:
            with rounding(direction):
                scaled = select(is_tie & (a.fma(b, c) != total), total * (1 / up), scaled)
    return select(is_huge & a.is_finite() & b.is_finite(), (a * (1 / up)).fma(b, c), scaled)


@vector("v_div_fmas_{f32,f64}", denormals="keep sources", reads=Implicit.VCC, accuracy=MEASURED)
def fma_and_rescale(a: F, b: F, c: F, *, step: WaveStep) -> F:
    """Where VCC is set, a large quotient is scaled up and a small one down."""
    flushes = modifiers.flushes_result(step, type(a))
    result = Variable(fused_multiply_add(a, b, c, step=step).spread(step.lanes))
    flagged = step.scalar_mask(VCC)
    with when(flagged != 0, likely=False):
        smaller = modifiers.unless_tiny(_fma_scaled_down(a, b, c), lambda: result.value * (2 / _step_up(a)), flushes)
        rescaled = select(c.exponent_field > c.bias(), result.value * _step_up(a), smaller)
        result.value = select(step.lanes_of(flagged), rescaled, result.value)
    return result.value


@vector("v_div_fixup_{f16,f32,f64}", denormals="keep", saturates_itself=True, accuracy=MEASURED)
@vector("v_div_fixup_legacy_f16", denormals="keep", saturates_itself=True, zeroes_high_half=True, accuracy=MEASURED)
def fix_quotient(quotient: F, denominator: F, numerator: F, *, step: WaveStep) -> F:
    result = Variable(quotient.with_sign(denominator.is_negative() ^ numerator.is_negative()).spread(step.lanes))
    with when(_any_extreme(quotient, denominator, numerator), likely=False):
        result.value = _fixed(step, quotient, denominator, numerator)
    return result.value


def _fixed(step: WaveStep, quotient: F, denominator: F, numerator: F) -> F:
    denominator, numerator = modifiers.admitted(step, denominator), modifiers.admitted(step, numerator)
    negative = denominator.is_negative() ^ numerator.is_negative()
    saturates = quotient.bits == 16 and step.form.mode & mode.FP16_OVERFLOW  # but not in a division by zero
    result = select(quotient.is_finite(), quotient, quotient.largest().with_sign(negative) * (1 if saturates else 2))
    if quotient.bits > 16:
        underflows = denominator.exponent_field - numerator.exponent_field > quotient.bias() + quotient.fraction_bits
        tiny = quotient.with_bits(1).with_sign(negative) * 0.25
        result = select(underflows, modifiers.written(step, tiny), result)
    is_infinite = denominator.is_zero() | numerator.is_infinite()
    is_zero = numerator.is_zero() | denominator.is_infinite()
    result = select(is_infinite, float("inf"), select(is_zero, 0, result)).with_sign(negative)
    result = select(is_infinite & is_zero, quotient.invalid(), result)
    return select(numerator.is_nan(), numerator.quieted(), select(denominator.is_nan(), denominator.quieted(), result))


def _inverse_tangent(inverse: int, one: int) -> int:
    """Of 1 / inverse, in fixed point."""
    return sum((-1) ** n * (one // ((2 * n + 1) * inverse ** (2 * n + 1))) for n in range(one.bit_length() // 4))


@cache
def _two_over_pi_segments(length: int) -> list[int]:
    """Entry i is the 53 bits that follow the first i."""
    one = 1 << length + 64
    pi = 16 * _inverse_tangent(5, one) - 4 * _inverse_tangent(239, one)  # Machin's formula
    bits = (2 * one << length) // pi << 53
    return [bits >> length - skipped & (1 << 53) - 1 for skipped in range(length + 1)]


@vector("v_trig_preop_f64", rounding=Rounding.TO_ZERO, accuracy=_TABLE)
def two_over_pi_segment(angle: F64, segment: U32, *, step: WaveStep) -> F64:
    """53 bits of 2 / pi, past those whose product with the angle is a whole number of turns."""
    skipped = (segment & 31).view(I32) * 53 + (angle.exponent_field - 1077).max(0)
    length = step.target.two_over_pi_bits
    segments, entries = table(F64, _two_over_pi_segments(length)), spilled(skipped.min(length).spread(step.lanes))
    digits = spilled(U64.of(0).spread(step.lanes))
    for lane in count(step.lanes):
        digits.set_item(lane, segments.item(F64, entries.item(I32, lane)))
    return ldexp(digits.load(F64, step.lanes), (angle.exponent_field >= 1968).to(I32) * 128 - 53 - skipped)
