"""The hook and the stand-ins that make a configuration's rounding perturbed."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from inspect import unwrap
from typing import Any

from difftest.isa.instruction import Family
from difftest.jit.dither import Dither
from difftest.jit.floats import F32, F64, Float, rounded_by, rounder
from difftest.jit.pointers import Pointer
from difftest.jit.values import U32, U64, Bool, Value, select
from difftest.semantics.alu import floating, integer
from difftest.semantics.alu.operands import AluOperation, AluResult, Fetch, evaluate
from difftest.semantics.catalog import facts_of
from difftest.semantics.facts import Action, Pipe
from difftest.semantics.matrix.dot import summed
from difftest.semantics.matrix.product import Factors, MatrixProduct, multiply
from difftest.semantics.matrix.summation import Pairs, Summation
from difftest.semantics.perturbed import bfloat, lineage
from difftest.state.replaceable import Replacements
from difftest.state.step import Configuration, Hook, WaveStep

_XF32 = F32.precision()._replace(fraction_bits=10)
_XF32_DROPPED = F32.fraction_bits - _XF32.fraction_bits
_XF32_WORTH = 8  # bits: both factors are truncated, and each would be exact if it came in a narrow type
_PRODUCTS_IN_A_STEP = 4  # hardware rounds after 1 to 16, and dithering is twice as noisy as rounding
_ADDENDS = {integer.add: 2, integer.add_three: 3}


def perturbed(configuration: Configuration) -> Configuration:
    """A fault model keeps its own stand-ins."""
    functions, key, persistent = configuration.replacements
    ours = (evaluate, _evaluate), (multiply, _multiply), (summed, _summed)
    replacements = Replacements((*ours, *functions), f"perturbed {key}", persistent)
    return configuration._replace(hooks=(*configuration.hooks, PerturbingHook()), replacements=replacements)


def _dither(step: WaveStep) -> Dither:
    return Dither(lambda: step.launch.perturbation, partial(lineage.note_narrowed, step), lambda: step.active)


@dataclass(frozen=True)
class PerturbingHook(Hook):
    @contextmanager
    def emitting(self, step: WaveStep) -> Iterator[None]:
        facts, dither = facts_of(step.form), _dither(step)
        lineage.begin(step)
        with rounded_by(dither), ExitStack() as stack:
            if facts.action is Action.STORE and facts.half == 1 and facts.size == 2 and step.is_vector("data0"):
                stack.enter_context(bfloat.truncating(step, dither, "data0", lambda _: Bool.of(1)))
            yield

    def wrote_vectors(self, step: WaveStep, register: U32, dwords: int, values: Pointer, mask: U64) -> None:
        lineage.note_written(step, register, dwords)

    def ended(self, step: WaveStep) -> None:
        lineage.forget(step)  # which wave gets this memory next depends on the threads


def _evaluate(step: WaveStep, operation: AluOperation, fetch: Fetch) -> AluResult:
    def plain() -> Any:
        return unwrap(evaluate)(step, operation, fetch).value

    facts, dither = facts_of(step.form), _dither(step)
    result: AluResult = unwrap(evaluate)(step, operation, fetch)
    value: Any = result.value
    if value is None or result.condition is not None or not step.is_vector("vdst"):
        return result
    if operation.function is floating.multiply or facts.pipe is Pipe.TRANSCENDENTAL:
        lineage.note_scaled(step)
    if bound := facts.accuracy.absolute:  # half of it, as the judge adds a margin
        error = dither.draw(F32, value).unchecked("fmul", bound / 2).to(type(value))
        value = select(value.is_zero(), value, value + error)
    elif operation.function in _ADDENDS and type(value) is U32:
        addends = [fetch(number, U32).view(U32) for number in range(_ADDENDS[operation.function])]
        value = bfloat.rounding_sum(step, dither, value, addends)
    elif facts.result in ("b32", "b16") and facts.action is Action.COMPUTE and step.form.family is not Family.PACKED:
        value = bfloat.with_truncation(step, dither, plain)
    return AluResult(value, None)


@dataclass(frozen=True)
class Dithered(Summation):
    """It has none of the hardware's truncation or flushing, so those show as a distance from the ordinary run."""

    def step(self, pairs: Pairs, total: F32 | F64) -> Any:
        wide = total.to(F64)
        for (a,), (b,) in pairs:
            wide = a * b + wide if total.bits == 64 else a.to(F64).unchecked("fma", b.to(F64), wide)
        return wide.to(type(total))


def _multiply(step: WaveStep, product: MatrixProduct, a: Factors, b: Factors) -> None:
    if issubclass(product.accumulator.result, Float):
        product = replace(product, summation=Dithered(min(_PRODUCTS_IN_A_STEP, product.layout.depth)))
    if a.element.name == "xf32":
        _dither(step).note(_XF32_WORTH)
        a, b = (each._replace(element=each.element._replace(decoded=_xf32)) for each in (a, b))
    unwrap(multiply)(step, product, a, b)


def _xf32(bits: U32) -> F32:
    moved = rounder().before_narrowing(bits.view(F32), _XF32)
    nearest = moved.view(U32) + (1 << _XF32_DROPPED - 1) >> _XF32_DROPPED << _XF32_DROPPED
    return select(nearest.view(F32).is_finite() & moved.is_finite(), nearest.view(F32), moved)


def _summed(step: WaveStep, summation: Summation, a: U32, b: U32, addend: F32) -> Value:
    total: F32 = unwrap(summed)(step, Dithered(), a, b, addend)
    return total
