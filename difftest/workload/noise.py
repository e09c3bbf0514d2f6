"""How far rounding can move each element of a run's outputs, as runs with perturbed rounding show.

docs/tolerance.md explains the method, and `python -m benchmarks.tolerance` measures what these constants come to.
"""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from difftest.state.records import LONGEST_NARROW_SUM
from difftest.workload.dtypes import bits_of, float_limits, is_float, precision
from difftest.workload.tolerance import Tolerance, widened

Array = NDArray[Any]

_MARGIN = 3  # over the widest move that was seen
_POOLED = 0.9  # the quantile of the moves of elements of like size that each of them is granted
_FEWEST_RUNS, _RUNS_TO_REJECT, _MOST_RUNS = 2, 4, 16
_ENOUGH_MOVES = 64  # to tell how many bits are significant
_SURVEYED = 1 << 16  # elements, of a larger buffer
_FILL_SHARE = 1 / 16  # a value that is this common is a mask or padding
_SPARE_BITS = 2  # a dozen roundings to a narrow format cost so many, and a long sum in it costs more
_SUM = 6  # roundings of one total; fewer may be a bias and a residual
_NEEDED_BITS, _NEEDED_BITS_OF_F64 = 11, 32


class Narrowing(NamedTuple):
    """What a dispatch did in formats narrower than f32."""

    bits: int  # that are significant in the narrowest
    in_one_sum: int  # the most times that it rounded one sum to such a format


class PerturbedRun(NamedTuple):
    outputs: Mapping[str, Array]  # empty if the run went astray, and shows nothing
    narrowings: tuple[Narrowing, ...] = ()


class MeasuredNoise(msgspec.Struct, frozen=True, kw_only=True):
    runs: int
    allowed: float  # the most that it added to any element's tolerance
    bits: int | None  # that are significant in the typical element; None if rounding moves none
    needed_bits: int
    sums_narrowly: bool  # in a format narrower than f32

    @property
    def is_excessive(self) -> bool:
        return self.bits is not None and self.bits < self.needed_bits

    def __str__(self) -> str:
        if self.is_excessive:
            cause = "summing in a narrow float" if self.sums_narrowly else "rounding"
            return f"{cause} leaves only {self.bits} significant bits, and {self.needed_bits} are needed"
        if self.allowed:
            return f"plus rounding noise of up to {self.allowed:.2g}, measured in {self.runs} perturbed runs"
        return "rounding does not explain it" if self.runs else "every run with perturbed rounding went astray"


class _Spread:
    """Of one buffer around its unperturbed contents."""

    def __init__(self, data: Array) -> None:
        self._data, self._limits = data.reshape(-1), float_limits(data.dtype)
        self._widest: Array = np.zeros(data.size, np.float64 if data.itemsize == 8 else np.float32)
        self._ratios: list[Array] = []
        self._survey: Array = np.arange(data.size)
        if data.size > _SURVEYED:
            self._survey = np.sort(np.random.default_rng(0).integers(data.size, size=_SURVEYED))

    @cached_property
    def _ordinary(self) -> Array:
        """The surveyed places, but for masks, whose size would hide how little is left of the rest."""
        _, which, counts = np.unique(bits_of(self._data[self._survey]), return_inverse=True, return_counts=True)
        is_fill = counts[which] > max(8, _FILL_SHARE * len(which))
        return self._survey if is_fill.all() else self._survey[~is_fill]

    def add(self, sample: Array) -> None:
        sample = sample.reshape(-1)
        moved = np.flatnonzero(bits_of(sample) != bits_of(self._data))
        if len(moved):
            self._widest[moved] = np.maximum(self._widest[moved], self._distances(sample, moved))
            ratios = self._distances(sample, self._ordinary) / self._sizes(self._ordinary)
            self._ratios.append(ratios[ratios > 0])

    def _distances(self, sample: Array, places: Array) -> Array:
        return np.nan_to_num(np.abs(widened(sample[places]) - widened(self._data[places])), posinf=0)

    def _sizes(self, places: Array) -> Array:
        sizes: Array = np.nan_to_num(np.abs(widened(self._data[places])), posinf=0)
        return sizes.clip(float(self._limits.smallest_normal))

    @property
    def moves(self) -> int:
        return sum(map(len, self._ratios))

    @property
    def bits(self) -> int | None:
        """The median, which single elements that cancel do not shift."""
        return max(0, math.floor(-math.log2(min(1, np.median(np.concatenate(self._ratios)))))) if self.moves else None

    def ceiling(self, bits: int) -> float:
        """An element may cancel, but noise beyond this would swamp even the largest that rounding leaves intact."""
        moved = np.flatnonzero(self._widest)
        sizes = self._sizes(moved)
        return float(sizes[self._widest[moved] <= sizes * 2.0 ** (2 - bits)].max(initial=0)) * 2.0 ** (1 - bits)

    def allowance(self, places: Array) -> Array:
        """A few runs may miss an element's noise by chance, so each gets at least what is usual at its size."""
        exponents, surveyed = (np.frexp(self._sizes(each))[1] for each in (places, self._survey))
        widest, usual = self._widest[places].astype(np.float64), self._widest[self._survey]
        for exponent in np.intersect1d(exponents, surveyed):
            alike = exponents == exponent
            widest[alike] = np.maximum(widest[alike], np.quantile(usual[surveyed == exponent], _POOLED, method="lower"))
        # The last rounding moves an element by one ulp at most, so that much needs no margin.
        ulps: Array = np.ldexp(float(self._limits.eps), exponents - 1)
        allowed: Array = widest + (_MARGIN - 1) * np.maximum(widest - ulps, 0)
        return allowed


class Scatter:
    """The perturbed runs of one workload. None is made until it is needed."""

    def __init__(self, outputs: Mapping[str, Array], runs: Iterator[PerturbedRun], dispatches: int) -> None:
        self._outputs = {name: data for name, data in outputs.items() if is_float(data.dtype)}
        self._runs, self._narrowings = runs, set[Narrowing]()
        self._spare_bits = _SPARE_BITS + int(math.log2(dispatches or 1)) // 2  # the errors of stages add up at random
        self.attempts = self.runs = 0
        self._spreads: dict[str, _Spread] = {}

    def spread(self, name: str) -> _Spread:
        if name not in self._spreads:
            self._spreads[name] = _Spread(self._outputs[name])
        return self._spreads[name]

    def extend(self) -> None:
        outputs, narrowings = next(self._runs)
        self.attempts, self.runs = self.attempts + 1, self.runs + bool(outputs)
        self._narrowings.update(narrowings)
        for name in self._outputs.keys() & outputs.keys():
            if not np.array_equal(bits_of(outputs[name]), bits_of(self._outputs[name])):
                self.spread(name).add(outputs[name])

    def is_telling(self, name: str) -> bool:
        moves = self.spread(name).moves
        return self.attempts >= (_FEWEST_RUNS if moves >= _ENOUGH_MOVES else _MOST_RUNS if moves else _RUNS_TO_REJECT)

    def needed_bits(self, name: str) -> int:
        """A kernel may round to a narrow format now and then, but not pile up such errors."""
        if all(data.itemsize == 8 for data in self._outputs.values()):
            return _NEEDED_BITS_OF_F64
        excuses = [] if self.narrow_sum >= _SUM else [each.bits for each in self._narrowings]
        spare = self._spare_bits - (self.narrow_sum >= LONGEST_NARROW_SUM)
        return max(1, min(min([precision(self._outputs[name].dtype), *excuses]) - spare, _NEEDED_BITS))

    @property
    def narrow_sum(self) -> int:
        return max((each.in_one_sum for each in self._narrowings), default=0)


class Noise:
    """What the default tolerance allows for rounding: that of one emulated side, or the sum of two."""

    def __init__(self, *scatters: Scatter) -> None:
        self._scatters = scatters
        self.measured: dict[str, MeasuredNoise] = {}  # for each buffer that has needed it

    def rejects(self, name: str, tolerance: Tolerance, got: Array, expected: Array, places: Array) -> Array:
        """The values are those of some elements, whose places are in C order."""
        wrong = tolerance.rejects(got, expected)
        if tolerance.is_default and self._scatters and wrong.any():
            with np.errstate(all="ignore"):
                excess = tolerance.excess(got[wrong], expected[wrong])
                doubtful = np.flatnonzero(wrong)[np.isfinite(excess)]
                if len(doubtful):
                    wrong[doubtful] = self._exceeds(name, excess[np.isfinite(excess)], places[doubtful])
        return wrong

    def _exceeds(self, name: str, excess: Array, places: Array) -> Array:
        """More runs only ever allow more, so they stop once all is explained, or something never can be."""
        while True:
            for scatter in self._scatters:
                while not scatter.is_telling(name):
                    scatter.extend()
            sides = [(scatter.spread(name), scatter.needed_bits(name)) for scatter in self._scatters]
            spread, needed = min(sides, key=lambda side: math.inf if side[0].bits is None else side[0].bits - side[1])
            runs = max(scatter.runs for scatter in self._scatters)
            is_narrow = any(scatter.narrow_sum >= _SUM for scatter in self._scatters)
            found = MeasuredNoise(runs=runs, allowed=0, bits=spread.bits, needed_bits=needed, sums_narrowly=is_narrow)
            self.measured[name] = found
            if found.is_excessive:
                return np.ones(len(places), bool)
            ceilings = [spread.ceiling(needed) for spread, needed in sides]
            allowed = sum(np.minimum(side[0].allowance(places), top) for side, top in zip(sides, ceilings, strict=True))
            self.measured[name] = msgspec.structs.replace(found, allowed=float(np.max(allowed)))
            wrong: Array = excess > allowed
            limit = _RUNS_TO_REJECT if excess.max() > sum(ceilings) else _MOST_RUNS
            if not wrong.any() or not (behind := [each for each in self._scatters if each.attempts < limit]):
                return wrong
            for scatter in behind:
                scatter.extend()

    def text(self, name: str, tolerance: Tolerance) -> str:
        """What was allowed, and why."""
        found = self.measured.get(name)
        return f"{tolerance}{',' if found.allowed else ';'} {found}" if found else str(tolerance)


NO_NOISE = Noise()  # for comparisons that are exact, or whose tolerances are all given
