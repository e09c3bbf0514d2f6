"""Reciprocals, roots and elementary functions.

Hardware approximates these. We compute them in f64 from our own series, so that every host gives the same bits.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from difftest.jit.floats import F64, F, Rounding, frexp, power_of_two
from difftest.jit.values import I32, select
from difftest.semantics.alu.operands import Fn, vector
from difftest.semantics.facts import Accuracy, Pipe

_ROUNDED = "we round the true value"
_ONE_ULP = Accuracy(f"the bound in the ISA manuals; {_ROUNDED}", ulps=1)
_SEED = Accuracy(f"the bound in the ISA manuals, as these only start an iteration; {_ROUNDED}", ulps=2**29)
_ASSUMED = Accuracy(f"assumed, as no source gives a bound; {_ROUNDED}", ulps=2)
_ABSOLUTE = _ASSUMED._replace(ulps=1, absolute=2**-20)


def _approximate(patterns: str, accuracy: Accuracy = _ONE_ULP, **options: Any) -> Callable[[Fn], Fn]:
    return vector(patterns, pipe=Pipe.TRANSCENDENTAL, accuracy=accuracy, rounding=Rounding.NEAREST, **options)


def _polynomial(x: F64, coefficients: Sequence[float]) -> F64:
    total = F64.of(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.unchecked("fma", x, coefficient)
    return total


@_approximate("v_rcp_{f32,iflag_f32} v_s_rcp_f32", denormals="flush")
@_approximate("v_rcp_f16 v_s_rcp_f16")
@_approximate("v_rcp_bf16", _ASSUMED)
@_approximate("v_rcp_f64", _SEED)
def reciprocal(value: F) -> F:
    return 1 / value


@_approximate("v_sqrt_f32 v_s_sqrt_f32", denormals="flush")
@_approximate("v_sqrt_f16 v_s_sqrt_f16")
@_approximate("v_sqrt_bf16", _ASSUMED)
@_approximate("v_sqrt_f64", _SEED)
def square_root(value: F) -> F:
    return value.sqrt()


@_approximate("v_rsq_f32 v_s_rsq_f32", denormals="flush")
@_approximate("v_rsq_f16 v_s_rsq_f16")
@_approximate("v_rsq_bf16", _ASSUMED)
@_approximate("v_rsq_f64", _SEED)
def reciprocal_square_root(value: F) -> F:
    return F64.of(1).unchecked("fdiv", value.to(F64).unchecked("sqrt")).to(type(value)).or_nan_of(value)


def _exp2(x: F64) -> F64:
    bounded = select(x > 200, 200, select(x < -200, -200, x))
    whole = bounded.unchecked("roundeven")
    power = _polynomial(bounded.unchecked("fsub", whole), [math.log(2) ** n / math.factorial(n) for n in range(12)])
    return power.unchecked("fmul", power_of_two(whole.to(I32)))


@_approximate("v_exp_f32 v_s_exp_f32", denormals="flush")
@_approximate("v_exp_f16 v_s_exp_f16")
@_approximate("v_exp_bf16", _ASSUMED)
def exponential(value: F) -> F:
    return _exp2(value.to(F64)).to(type(value)).or_nan_of(value)


@_approximate("v_log_f32 v_s_log_f32", denormals="flush")
@_approximate("v_log_f16 v_s_log_f16")
@_approximate("v_log_bf16", _ASSUMED)
def logarithm(value: F) -> F:
    narrow, exponent = frexp(value)
    fraction = narrow.to(F64)
    is_small = fraction < math.sqrt(0.5)
    near_one = select(is_small, fraction * 2, fraction)
    ratio = (near_one - 1) / (near_one + 1)  # the logarithm is twice its inverse tanh
    series = _polynomial(ratio * ratio, [2 / math.log(2) / n for n in range(1, 18, 2)])
    ordinary = ratio.fma(series, (exponent - is_small.to(I32)).to(F64)).to(type(value))
    special = select(value.is_zero(), -math.inf, select(value > 0, value, value.invalid()))
    return select((value > 0) & value.is_finite(), ordinary, special).or_nan_of(value)


def _sine_of_turns(turns: F64) -> F64:
    """For at most a quarter turn either way."""
    terms = [(-1) ** (n // 2) * math.tau**n / math.factorial(n) for n in range(1, 20, 2)]
    return turns * _polynomial(turns * turns, terms)


def _less_whole_turns(value: F) -> F64:
    return value.to(F64) - value.to(F64).round_even()


@_approximate("v_sin_f32", _ABSOLUTE, denormals="scale anyway")
@_approximate("v_sin_{f16,bf16}", _ABSOLUTE)
def sine(value: F) -> F:
    """The angle is in turns."""
    turns = _less_whole_turns(value)
    folded = select(abs(turns) > 0.25, F64.of(0.5).with_sign(turns.is_negative()) - turns, turns)
    return select(value.is_zero(), value, _sine_of_turns(folded).to(type(value))).or_nan_of(value)


@_approximate("v_cos_f32", _ABSOLUTE, denormals="scale anyway")
@_approximate("v_cos_{f16,bf16}", _ABSOLUTE)
def cosine(value: F) -> F:
    return _sine_of_turns(F64.of(0.25) - abs(_less_whole_turns(value))).to(type(value)).or_nan_of(value)


@_approximate("v_tanh_{f16,bf16,f32}", _ASSUMED)
def hyperbolic_tangent(value: F) -> F:
    growth = _exp2(value.to(F64) * (2 / math.log(2)))
    ordinary = ((growth - 1) / (growth + 1)).to(type(value))
    return select(abs(value) < 2**-13, value, ordinary).or_nan_of(value)
