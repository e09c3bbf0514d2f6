"""When a computed element counts as equal to the expected one."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from difftest.errors import BadInputError
from difftest.workload.dtypes import DTYPES, bits_of, float_limits, is_float

_WIDE_ULPS = 4  # as libraries' f32 and f64 functions may be off by; a narrower type gets one
_UNDERFLOW_REACH = 2.0**10  # a result that was flushed may have been scaled up since
_PIECE = 1 << 16  # elements that are widened at a time, so that they stay in the cache


@dataclass(frozen=True)
class Tolerance:
    """Accepts |got - expected| <= atol + rtol * |expected|, and any NaN for a NaN."""

    rtol: float = 0.0
    atol: float = 0.0
    exact: bool = False  # the same bits, which tells -0 from +0
    ulps: int = 0  # what the bounds come to, if they are a float's default

    @property
    def is_default(self) -> bool:
        """Then `noise.Noise` adds the rounding error of each element's own computation."""
        return self.ulps > 0

    @classmethod
    def default_for(cls, expected: NDArray[Any]) -> Self:
        """A few ulp. Where there are larger elements, one at the very end of the range may also have been flushed."""
        if not is_float(expected.dtype) or expected.dtype == DTYPES["e8m0"]:
            return cls(exact=True)
        limits, ulps = float_limits(expected.dtype), _WIDE_ULPS if expected.itemsize >= 4 else 1
        rtol, atol = ulps * float(limits.eps), ulps * float(limits.smallest_subnormal)
        if limits.minexp <= np.finfo(np.float32).minexp:
            flushed = _UNDERFLOW_REACH * float(limits.smallest_normal)
            with np.errstate(invalid="ignore"):
                atol = flushed if (np.abs(expected) > flushed / rtol).any() else atol
        return cls(rtol, atol, ulps=ulps)

    @classmethod
    def chosen(cls, expected: NDArray[Any], rtol: float | None, atol: float | None, exact: bool) -> Self:
        """What the user asked for, or else the default."""
        bounded = rtol is not None or atol is not None
        if bounded and exact:
            raise BadInputError("give rtol and atol, or exact, not both")
        return cls(rtol or 0.0, atol or 0.0, exact) if bounded or exact else cls.default_for(expected)

    def __str__(self) -> str:
        if self.is_default:
            return f"{self.ulps} ulp"
        return f"rtol {self.rtol:.3g}, atol {self.atol:.3g}" if self.rtol or self.atol else "exact"

    def rejects(self, got: NDArray[Any], expected: NDArray[Any]) -> NDArray[np.bool_]:
        wrong = np.asarray(bits_of(got) != bits_of(expected), order="C")
        if np.count_nonzero(wrong):
            flat = [each.reshape(-1) for each in np.broadcast_arrays(got, expected)]
            for start in range(0, wrong.size, _PIECE):
                unequal = wrong.reshape(-1)[start : start + _PIECE]
                unequal[unequal] = ~self._accepts_unequal(*(each[start : start + _PIECE][unequal] for each in flat))
        return wrong

    def excess(self, got: NDArray[Any], expected: NDArray[Any]) -> NDArray[np.float64]:
        """How far floats lie beyond the bounds."""
        return np.abs(widened(got) - widened(expected)) - self.atol - self.rtol * np.abs(widened(expected))

    def _accepts_unequal(self, got: NDArray[Any], expected: NDArray[Any]) -> NDArray[np.bool_]:
        wide_got, wide_expected = widened(got), widened(expected)
        accepted: NDArray[np.bool_] = np.isnan(wide_got) & np.isnan(wide_expected)
        if self.exact:
            return accepted
        with np.errstate(all="ignore"):
            if is_float(got.dtype):
                error = np.abs(wide_got - wide_expected)
            else:  # f64 cannot tell 64-bit neighbours apart
                error = bits_of(np.maximum(got, expected)) - bits_of(np.minimum(got, expected))
            accepted |= np.isfinite(error) & (error <= self.atol + self.rtol * np.abs(wide_expected))
        return accepted


def widened(values: NDArray[Any]) -> NDArray[np.float64]:
    with np.errstate(invalid="ignore"):  # signalling NaNs
        return values.astype(np.float64)
