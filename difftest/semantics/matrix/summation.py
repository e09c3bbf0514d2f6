"""Ways to add products to an accumulator, for hardware that does it with ordinary arithmetic."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from difftest.jit.floats import F32, F64, Float
from difftest.jit.values import I32, Value, select
from difftest.semantics.alu.modifiers import saturated
from difftest.semantics.matrix.elements import FactorType

Factor = tuple[Any, ...]  # lane values, as `Summation.factor` makes them
Pairs = Sequence[tuple[Factor, Factor]]


@dataclass(frozen=True)
class Summation:
    """A sum is taken in steps of a few products, in order of k."""

    products: int = 1  # in a step

    def factor(self, value: Any, element: FactorType) -> Factor:
        """Whatever is worth working out once for each element of A and B."""
        return (value,)

    def started(self, addend: Any) -> Any:
        return addend

    def step(self, pairs: Pairs, total: Any) -> Any:
        raise NotImplementedError

    def finished(self, total: Any) -> Any:
        """The host's NaNs become the GPU's."""
        return select(total.is_nan(), total.invalid(), total) if isinstance(total, Float) else total


@dataclass(frozen=True)
class Fused(Summation):
    """One fused multiply-add a product. Integers wrap."""

    flushes_factors: bool = False

    def factor(self, value: Any, element: FactorType) -> Factor:
        return (without_denormals(value, element) if self.flushes_factors else value,)

    def step(self, pairs: Pairs, total: Any) -> Any:
        for (a,), (b,) in pairs:
            total = a * b + total if isinstance(total, I32) else a.unchecked("fma", b, total)
        return total


@dataclass(frozen=True)
class InOrder(Fused):
    """f32 and f64 MFMA, whose NaNs are those of its FMAs. To follow them is slow, so it is done only once one shows."""

    flushes_addend: bool = False
    flushes_sums: bool = False
    follows_nans: bool = False

    def started(self, addend: Any) -> Any:
        return addend.flushed() if self.flushes_addend else addend

    def step(self, pairs: Pairs, total: Any) -> Any:
        (((a,), (b,)),) = pairs
        total = a.fma(b, total) if self.follows_nans else a.unchecked("fma", b, total)
        return total.flushed() if self.flushes_sums else total

    def finished(self, total: Any) -> Any:
        return total


@dataclass(frozen=True)
class Saturating(Summation):
    def step(self, pairs: Pairs, total: I32) -> I32:
        return total.saturating_add(Fused().step(pairs, I32.of(0)))


@dataclass(frozen=True)
class RoundedOnce(Summation):
    """CDNA1, as MMA-Sim measured it: each step is summed exactly. It has two products of bf16, or four of f16."""

    def step(self, pairs: Pairs, total: F32) -> F32:
        terms = [a.to(F64).unchecked("fmul", b.to(F64)) for (a,), (b,) in pairs]
        rough = _sum([*terms, total.to(F64)])
        if len(terms) > 2:  # products of f16 span 80 bits, so two doubles hold their sum
            highs = [term.unchecked("fmul", 256).unchecked("trunc").unchecked("fmul", 1 / 256) for term in terms]
            terms = [_sum(highs), _sum([term.unchecked("fsub", high) for term, high in zip(terms, highs, strict=True)])]
        # Boldo and Melquiond's correctly rounded sum of three numbers.
        partial, first_error = terms[0].two_sum(terms[1])
        leading, second_error = total.to(F64).two_sum(partial)
        exact = leading.add_to_odd(first_error.add_to_odd(second_error))
        return select(rough.is_finite(), exact, rough).to(F32)


@dataclass(frozen=True)
class Pairwise(Summation):
    """CDNA2, as MMA-Sim measured it: a tree of f32 additions, with every denormal flushed."""

    may_underflow: bool = True  # no product or sum of f16 can

    def factor(self, value: F32, element: FactorType) -> Factor:
        return (without_denormals(value, element),)

    def started(self, addend: F32) -> F32:
        return select(addend.is_denormal() | addend.is_zero(), 0, addend)

    def step(self, pairs: Pairs, total: F32) -> F32:
        terms = [self._flushed(a.unchecked("fmul", b)) for (a,), (b,) in pairs]
        while len(terms) > 1:
            terms = [self._flushed(_sum(terms[first : first + 2])) for first in range(0, len(terms), 2)]
        return self._flushed(_sum([total, *terms]))

    def _flushed(self, value: F32) -> F32:
        return value.flushed() if self.may_underflow else value


def _sum(terms: Sequence[Any]) -> Any:
    return reduce(lambda left, right: left.unchecked("fadd", right), terms)


def without_denormals(value: F32, element: FactorType) -> F32:
    """They become +0, whatever their sign."""
    return select(abs(value) < 2.0**element.least_exponent, 0, value)


def narrowed(total: F32, kind: type[Value], saturates: bool) -> Any:
    """To nearest even. `saturates` is MODE.FP16_OVFL, which keeps a finite sum finite."""
    result: Any = total.to(kind)
    return saturated(result, [total]) if saturates else result
