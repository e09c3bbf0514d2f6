"""Models of the floating-point opcodes. Where published measurements contradict the manuals, they count."""

import math
import re
from decimal import Decimal, localcontext
from fractions import Fraction
from functools import cache, partial, reduce

from tests.semantics.alu.integer_models import clip, signed
from tests.semantics.alu.reals import DOWN, F16, F32, NEAREST, TO_ZERO, UP, Real, is_finite, product, scaled, total
from tests.semantics.alu.table import Out, model

FLOAT = r"_b?f\d+"
FLUSHES = {"flush_in": True, "flush_out": True}
KEEPS = {"flush_in": False, "flush_out": False}
WHOLE = {NEAREST: round, UP: math.ceil, DOWN: math.floor, TO_ZERO: math.trunc}


def fma(a, b, c, m):
    if math.isnan(float(a) * b) and not (math.isnan(a) or math.isnan(b)):
        return m.result.invalid
    return total(product(a, b), c, m.direction)


def mad(a, b, c, m):
    exact = product(a, b)
    if exact != exact:
        return math.nan if math.isnan(a) or math.isnan(b) else m.result.invalid
    return total(m.result.round(exact, m.direction, denormals=False), c, m.direction)


def dx9(operation, a, b, c, m):
    if a and b:
        return operation(a, b, c, m)
    return passed_on(c, m) if c.nan else operation(0.0, 0.0, c, m)


def passed_on(value, m):
    return value.quieted() if m.ieee else value


def to_whole(function, a):
    return math.copysign(function(a), a) if is_finite(a) else float(a)


def to_integer(value, m, function=math.trunc):
    return 0 if value != value else m.result.saturated(function(Fraction(clip(value, -(2.0**70), 2.0**70))))


def by_sign_if_nan(function):
    return lambda a, m: to_integer(math.copysign(math.inf, -a.negative) if a.nan else a, m, function)


def normalized(a, m):
    return 0 if a.nan else round(Fraction(clip(a, -1 if m.result.low else 0, 1)) * m.result.high)


def with_byte(a_f32, b_u32, word, m):
    byte = 0 if a_f32.nan else WHOLE[m.direction](clip(a_f32, 0, 255))
    return word & ~(255 << b_u32 % 4 * 8) | byte << b_u32 % 4 * 8


def stochastic(a, seed, m):
    if not is_finite(a):
        return m.result.converted_nan(a.quieted()) if a.nan else float(a)
    kept_bits = 23 - m.result.fraction
    unit = Fraction(2) ** max(math.frexp(a)[1] - 1 - m.result.fraction if a else -999, m.result.least_exponent)
    magnitude = math.floor(Fraction(abs(a)) / unit + Fraction(seed >> 32 - kept_bits, 2**kept_bits)) * unit
    return math.copysign(magnitude, a)


def fract(a, m):
    if not is_finite(a):
        return math.nan
    return min(Fraction(a) % 1, 1 - Fraction(1, 2 ** (a.form.fraction + 1)))


def class_of(a):
    if a.nan:
        return 0 if a.signalling else 1
    size = 3 if math.isinf(a) else 2 if a.exponent else 1 if a else 0
    return 5 - size if a.negative else 6 + size


def order(a):
    return float(a), not a.negative


def difference(a, b, m):
    return passed_on(a, m) if a.nan else passed_on(-b, m) if b.nan else total(a, -b, m.direction)


def has_gcn_order(m):
    return m.generation <= 100 and not (m.target == "gfx950" and re.search("f16|3_", m.name))


def pick(choose, a, b, m):
    modern = m.generation >= 120
    for value in a, b:
        if value.nan if "imum" in m.name else value.signalling and m.ieee and not modern:
            return value.quieted()
    if a.nan and b.nan:
        return a.quieted() if modern else b if has_gcn_order(m) else a
    return choose((value for value in (a, b) if not value.nan), key=order)


def median(a, b, c, m):
    values = [a, b, c]
    if a.nan or b.nan or c.nan:
        return reduce(partial(pick, min, m=m), values)
    if has_gcn_order(m):
        values.remove(max(values))
        return max(values, key=order)
    return sorted(values, key=order)[1]


def div_scale(a, b, c, m):
    up, far, tiny, huge = (64, 96, 24, 253) if a.form is F32 else (128, 768, 53, 2045)
    gap, is_denominator = c.exponent - b.exponent, a.bits == b.bits
    if gap >= far:
        shift = up * is_denominator
    elif b.exponent >= huge:
        shift = 0 if gap <= -far and not is_denominator else -up
    elif gap <= -far:
        shift = up * (not is_denominator)
    else:
        shift = up * (b.exponent == 0 or c.exponent <= tiny)
    return Out(a.form.invalid if b == 0 or c == 0 else scaled(a, shift), abs(gap) >= far)


def div_fmas(a, b, c, carry, m):
    exact, shift = fma(a, b, c, m), 2 * a.form.width * carry
    return exact if isinstance(exact, Real) else scaled(exact, shift if c.exponent > c.form.bias else -shift)


def div_fixup(a, b, c, m, flush):
    b, c = (b.flushed(), c.flushed()) if flush else (b, c)
    sign = -1 if b.negative != c.negative else 1
    if c.nan or b.nan:
        return (c if c.nan else b).quieted()
    if b == c == 0 or abs(b) == abs(c) == math.inf:
        return a.form.invalid
    if b == 0 or c == 0 or not is_finite(b, c):
        return a.form.round(sign * (math.inf if b == 0 or math.isinf(c) else 0.0))
    if a.form is not F16 and c.exponent - b.exponent < a.form.least_exponent - 1:
        return sign * Fraction(1, 2**2000)
    return (abs(a) if sign > 0 else -abs(a)) if is_finite(a) else sign * Fraction(2**2000)


@cache
def two_over_pi():
    """1201 bits, by the iteration of Gauss and Legendre."""
    with localcontext(prec=420):
        a, b, t = Decimal(1), Decimal("0.5").sqrt(), Decimal("0.25")
        for step in range(10):
            a, b, t = (a + b) / 2, (a * b).sqrt(), t - 2**step * ((a - b) / 2) ** 2
        return f"{int(8 * t / (a + b) ** 2 * 2**1201):b}"


def trig_preop(a, b_u32, m):
    digits = two_over_pi()[: 1184 if m.generation == 120 else None]
    shift = b_u32 % 32 * 53 + max(a.exponent - 1077, 0)
    return scaled(int(digits[shift : shift + 53].ljust(53, "0"), 2), 128 * (a.exponent >= 1968) - 53 - shift)


def sine(a, quarters=0):
    if not is_finite(a):
        return math.nan
    turns = (Fraction(a) + Fraction(quarters + 1, 4)) % 1  # from the trough, which keeps small angles exact
    angle = Fraction(1, 4) - abs(turns - Fraction(1, 2))
    return float(a) if a == 0 and not quarters else math.sin(math.tau * angle)


def reciprocal(a):
    return math.copysign(math.inf, a) if a == 0 else 1 / Fraction(a) if is_finite(a) else 1 / a


def root(a):
    return math.sqrt(a) if a >= 0 else math.nan


def cube(part, a, b, c, m):
    x, y, z = (abs(value.flushed()) for value in (a, b, c))
    axis = 2 if z >= x and z >= y else 1 if y >= x else 0
    major = (a, b, c)[axis].flushed()
    face = 2 * axis + (major < 0)
    if part in ("sc", "tc"):
        return passed_on({"sc": [-c, c, a, a, a, -a], "tc": [-b, -b, c, -c, -b, -b]}[part][face], m)
    return face if part == "id" else passed_on(major, m) if major.nan else total(product(major, 2), 0.0, m.direction)


model("add_bf16", lambda a, b: total(a, b, NEAREST), direction=NEAREST)
model("mul_bf16", lambda a, b: product(a, b), direction=NEAREST)
model("fma_bf16", fma, direction=NEAREST)
model("add" + FLOAT, lambda a, b, m: total(a, b, m.direction))
model("sub" + FLOAT, lambda a, b, m: difference(a, b, m))
model("subrev" + FLOAT, lambda a, b, m: difference(b, a, m))
model("mul" + FLOAT, lambda a, b: product(a, b), full_precision=True)
model("fma(mk|ak)?" + FLOAT, fma, full_precision=True)
model("fma_legacy_f16", fma, full_precision=True)
model("fmac" + FLOAT, lambda a, b, old, m: fma(a, b, old, m), full_precision=True)
model("fma_mix_f32(_bf16)?", fma, full_precision=True)
model("fma_mix(lo|hi)" + FLOAT, fma)
model("mad(mk|ak)?_f32|mad(mk|ak|_legacy)?_f16", mad, **FLUSHES)
model("mac" + FLOAT, lambda a, b, old, m: mad(a, b, old, m), **FLUSHES)
model("mul_(legacy|dx9_zero)_f32", lambda a, b: product(a, b) if a and b else 0.0, full_precision=True)
model("mad_legacy_f32", lambda a, b, c, m: dx9(mad, a, b, c, m), **FLUSHES)
model("mac_legacy_f32", lambda a, b, old, m: dx9(mad, a, b, old, m), **FLUSHES)
model("fma_(legacy|dx9_zero)_f32", lambda a, b, c, m: dx9(fma, a, b, c, m), full_precision=True, **FLUSHES)
model("fmac_(legacy|dx9_zero)_f32", lambda a, b, old, m: dx9(fma, a, b, old, m), full_precision=True, **FLUSHES)
model(
    "mullit_f32",
    lambda a, b, c: -F32.largest if not (b > -F32.largest and c > 0) else product(a, b) if a and b else 0.0,
    full_precision=True,
)

model("floor" + FLOAT, lambda a: to_whole(math.floor, a))
model("ceil" + FLOAT, lambda a: to_whole(math.ceil, a))
model("trunc" + FLOAT, lambda a: to_whole(math.trunc, a))
model("rndne" + FLOAT, lambda a: to_whole(round, a))
model("fract" + FLOAT, fract)
model("ldexp_f16", lambda a, b_i16: scaled(a, clip(b_i16, -99, 99)), full_precision=True)
model("ldexp" + FLOAT, lambda a, b_i32: scaled(a, clip(b_i32, -3000, 3000)), full_precision=True)
model("frexp_mant" + FLOAT, lambda a: math.frexp(a)[0])
model(r"frexp_exp_\w+", lambda a: math.frexp(a)[1])
model("cmpx?_class_f16", lambda a, b_u16: bool(b_u16 >> class_of(a) & 1), **KEEPS)
model("cmpx?_class" + FLOAT, lambda a, b_u32: bool(b_u32 >> class_of(a) & 1), **KEEPS)

model("min(imum|_num)?" + FLOAT, lambda a, b, m: pick(min, a, b, m))
model("max(imum|_num)?" + FLOAT, lambda a, b, m: pick(max, a, b, m))
model("min(imum)?3(_num)?" + FLOAT, lambda a, b, c, m: pick(min, pick(min, a, b, m), c, m))
model("max(imum)?3(_num)?" + FLOAT, lambda a, b, c, m: pick(max, pick(max, a, b, m), c, m))
model("min(imum)?max(imum|_num)?" + FLOAT, lambda a, b, c, m: pick(max, pick(min, a, b, m), c, m))
model("max(imum)?min(imum|_num)?" + FLOAT, lambda a, b, c, m: pick(min, pick(max, a, b, m), c, m))
model("med3(_num)?" + FLOAT, median)

model("div_scale" + FLOAT, div_scale)
model("div_fmas" + FLOAT, div_fmas, flush_in=False, full_precision=True)
model("div_fixup(_legacy)?" + FLOAT, lambda a, b, c, m: div_fixup(a, b, c, m, m.flush_in), flush_in=False)
model("trig_preop_f64", trig_preop, direction=TO_ZERO)

for _name, _function in {
    "rcp(_iflag)?": reciprocal,
    "sqrt": root,
    "rsq": lambda a: reciprocal(root(a)),
    "exp": lambda a: float(a) if a.nan or a == math.inf else 2.0 ** clip(a, -500, 500),
    "log": lambda a: math.log2(a) if a > 0 else -math.inf if a == 0 else math.nan,
}.items():
    model(_name + "_f32", _function, direction=NEAREST, **FLUSHES)
    model(_name + FLOAT, _function, direction=NEAREST)
model("sin" + FLOAT, lambda a: sine(a), direction=NEAREST)
model("cos" + FLOAT, lambda a: sine(a, quarters=1), direction=NEAREST)
model("tanh" + FLOAT, lambda a: math.tanh(a), direction=NEAREST)

model("cvt_f32_bf16", lambda a: Real(F32, a.bits << 16))
model(r"cvt_f32_ubyte\d", lambda a_u32, m: a_u32 >> 8 * int(m.name[-1]) & 255)
model("cvt_off_f32_i4", lambda a_u32: Fraction(signed(a_u32, 4), 16))
model("cvt_hi_f32_f16", lambda a_f16: float(a_f16))
model(r"cvt_f\d+_f\d+", lambda a: float(a), full_precision=True)
model(r"cvt_f\d+_[iu]\d+", lambda a: a)
model(r"cvt_[iu]\d+" + FLOAT, lambda a, m: to_integer(a, m), saturates=True)
model("cvt_(flr|floor)_i32_f32", by_sign_if_nan(math.floor), saturates=True)
model("cvt_(rpi|nearest)_i32_f32", by_sign_if_nan(lambda value: math.floor(value + Fraction(1, 2))), saturates=True)
model("cvt_pk_?rtz_f16_f32", lambda a, b: [float(a), float(b)], direction=TO_ZERO, full_precision=True)
model("cvt_pk_f16_f32", lambda a, b: [float(a), float(b)], direction=NEAREST, full_precision=True)
model("cvt_pk_bf16_f32", lambda a, b: [float(a), float(b)], direction=NEAREST, **KEEPS)
model("cvt_pk_[iu]16_f32", lambda a, b, m: [to_integer(a, m), to_integer(b, m)], saturates=True)
model("cvt_norm_[iu]16_f16", normalized, saturates=True)
model("cvt_pk_?norm_[iu]16" + FLOAT, lambda a, b, m: [normalized(a, m), normalized(b, m)], saturates=True)
model("cvt_pk_u8_f32", lambda a, b_u32, c_u32, m: with_byte(a, b_u32, c_u32, m), result="u32", saturates=True)
model("cvt_pkaccum_u8_f32", lambda a, b_u32, old_u32, m: with_byte(a, b_u32, old_u32, m), result="u32", saturates=True)
model("cvt_sr_b?f16_f32", lambda a, b_u32, m: stochastic(a, b_u32, m), direction=NEAREST, **KEEPS)
model(
    "cvt_sr_pk_b?f16_f32",
    lambda a, b, c_u32, m: [stochastic(a, c_u32 % 2**16 << 16, m), stochastic(b, c_u32, m)],
    direction=NEAREST,
    **KEEPS,
)
model("pack_b32_f16", lambda a, b, m: [passed_on(a, m), passed_on(b, m)], result="f16")

model("cube(id|ma)_f32", lambda a, b, c, m: cube(m.name[6:8], a, b, c, m), **FLUSHES)
model("cube[st]c_f32", lambda a, b, c, m: cube(m.name[6:8], a, b, c, m), flush_in=False)
