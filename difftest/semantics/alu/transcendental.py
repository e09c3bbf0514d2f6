"""Reciprocals, roots and elementary functions.

Hardware approximates these. We compute them in f64 from our own series, so that every host gives the same bits.
"""

import math
from collections.abc import Sequence

from difftest.jit.floats import F64, F, ldexp
from difftest.jit.values import I32, select
from difftest.semantics.alu.operands import vector
from difftest.semantics.registry import Accuracy

_ONE_ULP = Accuracy("1 ulp", "the bound in the ISA manuals; we round the true value")
_APPROXIMATE = {"accuracy": _ONE_ULP, "rounds_by_mode": False}


def _polynomial(x: F64, coefficients: Sequence[float]) -> F64:
    total = F64.of(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.unchecked("fma", x, coefficient)
    return total


@vector("v_rcp_{f32,iflag_f32} v_s_rcp_f32", denormals="flush", **_APPROXIMATE)
@vector("v_rcp_{f16,bf16,f64} v_s_rcp_f16", **_APPROXIMATE)
def reciprocal(value: F) -> F:
    return 1 / value


@vector("v_sqrt_f32 v_s_sqrt_f32", denormals="flush", **_APPROXIMATE)
@vector("v_sqrt_{f16,bf16,f64} v_s_sqrt_f16", **_APPROXIMATE)
def square_root(value: F) -> F:
    return value.sqrt()


@vector("v_rsq_f32 v_s_rsq_f32", denormals="flush", **_APPROXIMATE)
@vector("v_rsq_{f16,bf16,f64} v_s_rsq_f16", **_APPROXIMATE)
def reciprocal_square_root(value: F) -> F:
    return (1 / value.to(F64).sqrt()).to(type(value))


@vector("v_exp_f32 v_s_exp_f32", denormals="flush", **_APPROXIMATE)
@vector("v_exp_{f16,bf16} v_s_exp_f16", **_APPROXIMATE)
def exponential(value: F) -> F:
    wide = value.to(F64)
    bounded = select(wide > 200, 200, select(wide < -200, -200, wide))
    whole = bounded.round_even()
    power = _polynomial(bounded - whole, [math.log(2) ** n / math.factorial(n) for n in range(12)])
    return ldexp(power, whole.to(I32)).to(type(value)).or_nan_of(value)
