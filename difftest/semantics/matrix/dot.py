"""Dot products within a lane. Those of floats ignore MODE's rounding and denormal fields."""

from collections.abc import Callable
from typing import Any

from difftest.isa.instruction import Family
from difftest.jit.floats import BF16, F16, F32, F, Rounding
from difftest.jit.values import I32, I64, U16, U32, Int
from difftest.semantics.alu.operands import Fn, vector
from difftest.semantics.facts import Pipe, Terms
from difftest.semantics.matrix.arithmetic import FUSED, float_summation, fused
from difftest.semantics.matrix.elements import FactorType, element_named
from difftest.semantics.matrix.summation import Summation
from difftest.semantics.minifloat.packing import fields_of
from difftest.semantics.registry import expand
from difftest.state.assumptions import Assumption
from difftest.state.form import Origin
from difftest.state.replaceable import replaceable
from difftest.state.step import WaveStep

_MODELLED = FUSED._replace(
    evidence="assumed, for other emulators and up to CDNA3; ours are otherwise the exact models that rocJITsu validated"
)


def _dot(patterns: str, **options: Any) -> Callable[[Fn], Fn]:
    def register(function: Fn) -> Fn:
        for name in expand(patterns):
            _, kind, _, *factors = name.split("_")
            terms = Terms(int(kind[3]), (factors[0], factors[-1]))
            vector(name, pipe=Pipe.DOT, terms=terms, denormals="keep", rounding=Rounding.NEAREST, **options)(function)
        return function

    return register


def _elements(step: WaveStep) -> tuple[FactorType, FactorType]:
    names = step.form.name.split("_")[3:]
    return element_named(step, names[0], 0), element_named(step, names[-1], 1)


def _fields(step: WaveStep, number: int, word: U32, element: FactorType) -> list[U32]:
    if element.bits != 16:
        return fields_of([word], element.bits)
    role, is_packed = f"src{number}", step.form.family is Family.PACKED
    if step.source(role) is Origin.FIXED and not element.is_integer:
        word = step.read(role, F16 if element.name == "f16" else BF16).view(U16).to(U32)
        step.assume(Assumption.INLINE_DOT_FACTOR)
        word |= word << 16 if step.target.repeats_inline_floats else 0
    halves = fields_of([word], 16)
    if not is_packed:
        return halves
    step.flag("op_sel_hi", 2)  # assemblers set it for the addend, which has no halves
    halves = [halves[step.flag("op_sel", number)], halves[step.flag("op_sel_hi", number)]]
    if element.is_integer:
        return halves
    return [half ^ step.flag(modifier, number) << 15 for half, modifier in zip(halves, ("neg", "neg_hi"), strict=True)]


def _factors(step: WaveStep, number: int, word: U32) -> list[Any]:
    element = _elements(step)[number]
    return [element.decoded(field) for field in _fields(step, number, word, element)]


@_dot("v_dot2_{i32_i16,u32_u16} v_dot4_{i32_i8,u32_u8,i32_iu8} v_dot8_{i32_i4,u32_u4,i32_iu4}")
def integer_dot(a: U32, b: U32, addend: U32, *, step: WaveStep, clamp: bool) -> Int:
    kind = I32 if "_i32_" in step.form.name else U32
    total = addend.view(kind).to(I64 if clamp else I32)
    for left, right in zip(_factors(step, 0, a), _factors(step, 1, b), strict=True):
        total += (left * right).view(kind).to(type(total))
    return total.saturated(kind) if clamp else total


@_dot("v_dot2c_i32_i16 v_dot4c_i32_i8 v_dot8c_i32_i4")
def accumulate_integer_dot(a: U32, b: U32, old: U32, *, step: WaveStep, clamp: bool) -> Int:
    return integer_dot(a, b, old, step=step, clamp=clamp)


@replaceable
def summed(step: WaveStep, summation: Summation, a: U32, b: U32, addend: F32) -> F32:
    left, right = (
        [summation.factor(value, element) for value in _factors(step, number, word)]
        for number, (word, element) in enumerate(zip((a, b), _elements(step), strict=True))
    )
    total: F32 = summation.finished(summation.step(list(zip(left, right, strict=True)), addend.spread(step.lanes)))
    return total


def _float_dot(step: WaveStep, a: U32, b: U32, addend: F32) -> F32:
    element = _elements(step)[0]
    if step.target.float_dots is None:
        step.unsupported(f"{step.form.name}, which this target decodes but does not have,")
    if step.modifier("clamp"):
        step.assume(Assumption.CLAMPED_DOT)
    if step.target.float_dots == "as matrices":
        return summed(step, float_summation(step, element, 32 // element.bits), a, b, addend)
    if step.target.float_dots == "flushing":  # as LLVM documents for these targets
        return summed(step, fused(step, element), a, b, addend.flushed()).flushed()
    return summed(step, fused(step, element), a, b, addend)


@_dot("v_dot2_f32_{f16,bf16} v_dot4_f32_{fp8,bf8}_{fp8,bf8}", accuracy=_MODELLED)
def float_dot(a: U32, b: U32, addend: U32, *, step: WaveStep) -> F32:
    """neg_hi takes the addend's absolute value."""
    value = abs(addend.view(F32)) if step.flag("neg_hi", 2) else addend.view(F32)
    return _float_dot(step, a, b, -value if step.flag("neg", 2) else value)


@_dot("v_dot2{c,acc}_f32_{f16,bf16}", accuracy=_MODELLED)
def accumulate_float_dot(a: U32, b: U32, old: F32, *, step: WaveStep) -> F32:
    return _float_dot(step, a, b, old)


@_dot("v_dot2_f16_f16 v_dot2_bf16_bf16", accuracy=_MODELLED)
def short_dot(a: U32, b: U32, addend: F, *, step: WaveStep) -> F:
    """One step of the matrix product that has a result of this type."""
    kind = type(addend)
    return summed(step, float_summation(step, _elements(step)[0], 2, kind), a, b, addend.to(F32)).to(kind)
