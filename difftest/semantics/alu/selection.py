"""Minimum, maximum and median of floats. -0 is below +0, and the result is one of the sources, so it is not flushed."""

from collections.abc import Callable
from typing import Any

from difftest.jit.control import unless_rare
from difftest.jit.floats import F
from difftest.jit.values import select
from difftest.semantics.alu.operands import packed, scalar, vector
from difftest.state import mode
from difftest.state.step import WaveStep

_SELECTS: dict[str, Any] = {"denormals": "keep result"}


def _lesser(a: F, b: F) -> F:
    return select((a < b) | ((a == b) & a.is_negative()), a, b)


def _greater(a: F, b: F) -> F:
    return select((a > b) | ((a == b) & b.is_negative()), a, b)


def _unless_nan(a: F, b: F, chosen: F, for_nans: Callable[[], F]) -> F:
    has_nan = a.is_nan() | b.is_nan()
    return unless_rare(chosen, has_nan, lambda: select(has_nan, for_nans(), chosen))


def _number(step: WaveStep, a: F, b: F) -> F:
    """Of two values with a NaN among them. Before gfx12, a signalling NaN wins in IEEE mode."""
    is_modern = not step.target.ieee_mode
    is_reworked = step.target.cdna4_min_max and (a.bits == 16 or step.has("src2"))
    of_two_nans = a.quieted() if is_modern else b if step.target.gcn_min_max and not is_reworked else a
    result = select(a.is_nan(), select(b.is_nan(), of_two_nans, b), a)
    if is_modern or not step.form.mode & mode.IEEE:
        return result
    return select(a.is_signalling(), a.quieted(), select(b.is_signalling(), b.quieted(), result))


def _preferring_numbers(step: WaveStep, a: F, b: F, chosen: F) -> F:
    return _unless_nan(a, b, chosen, lambda: _number(step, a, b))


def _preferring_nans(a: F, b: F, chosen: F) -> F:
    return _unless_nan(a, b, chosen, lambda: select(a.is_nan(), a, b).quieted())


@vector("v_min_{,num_}{f16,f32,f64}", **_SELECTS)
@packed("v_pk_min_{f16,num_f16,num_bf16}", **_SELECTS)
@scalar("s_min_{,num_}{f16,f32}", **_SELECTS)
def minimum_number(a: F, b: F, *, step: WaveStep) -> F:
    return _preferring_numbers(step, a, b, _lesser(a, b))


@vector("v_max_{,num_}{f16,f32,f64}", **_SELECTS)
@packed("v_pk_max_{f16,num_f16,num_bf16}", **_SELECTS)
@scalar("s_max_{,num_}{f16,f32}", **_SELECTS)
def maximum_number(a: F, b: F, *, step: WaveStep) -> F:
    return _preferring_numbers(step, a, b, _greater(a, b))


@vector("v_minimum_{f16,f32,f64}", **_SELECTS)
@packed("v_pk_minimum_f16", **_SELECTS)
@scalar("s_minimum_{f16,f32}", **_SELECTS)
def minimum(a: F, b: F, *, step: WaveStep) -> F:
    return _preferring_nans(a, b, _lesser(a, b))


@vector("v_maximum_{f16,f32,f64}", **_SELECTS)
@packed("v_pk_maximum_f16", **_SELECTS)
@scalar("s_maximum_{f16,f32}", **_SELECTS)
def maximum(a: F, b: F, *, step: WaveStep) -> F:
    return _preferring_nans(a, b, _greater(a, b))


def _define_chain(name: str, first: Callable[..., Any], second: Callable[..., Any]) -> None:
    @vector(f"v_{name}_{{f16,f32}}", **_SELECTS)
    @packed(f"v_pk_{name}_f16", **_SELECTS)
    def chain(a: F, b: F, c: F, *, step: WaveStep) -> F:
        return a.of(second(first(a, b, step=step), c, step=step))


_define_chain("min3{,_num}", minimum_number, minimum_number)
_define_chain("max3{,_num}", maximum_number, maximum_number)
_define_chain("minmax{,_num}", minimum_number, maximum_number)
_define_chain("maxmin{,_num}", maximum_number, minimum_number)
_define_chain("minimum3", minimum, minimum)
_define_chain("maximum3", maximum, maximum)
_define_chain("minimummaximum", minimum, maximum)
_define_chain("maximumminimum", maximum, minimum)


@vector("v_med3_{,num_}{f16,f32}", **_SELECTS)
def median(a: F, b: F, c: F, *, step: WaveStep) -> F:
    least = minimum_number(minimum_number(a, b, step=step), c, step=step)
    if step.target.gcn_min_max and not step.target.cdna4_min_max:
        # This drops the first source that equals the largest, as -0 does +0.
        largest = _greater(_greater(a, b), c)
        middle = select(largest == a, _greater(b, c), _greater(a, select(largest == b, c, b)))
    else:
        middle = _greater(_lesser(a, b), _lesser(_greater(a, b), c))
    return select(a.is_nan() | b.is_nan() | c.is_nan(), least, middle)
