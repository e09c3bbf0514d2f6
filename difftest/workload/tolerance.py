"""When a computed element counts as equal to the expected one."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from difftest.errors import BadInputError
from difftest.workload.dtypes import DTYPES, bits_of, fraction_bits, is_float

# A narrow type is rounded once from a wider sum, and gets one unit in the last place. These hold the sum itself.
_WIDE_RTOL = {DTYPES["f32"]: 2.0**-15, DTYPES["f64"]: 2.0**-44}
_LARGEST_ATOL_FRACTION = 2.0**-8
_PIECE = 1 << 16  # elements that are widened at a time, so that they stay in the cache


@dataclass(frozen=True)
class Tolerance:
    """Accepts |got - expected| <= atol + rtol * |expected|, and any NaN for a NaN."""

    rtol: float = 0.0
    atol: float = 0.0
    exact: bool = False  # the same bits, which tells -0 from +0

    @classmethod
    def default_for(cls, expected: NDArray[Any]) -> Self:
        """Cancellation leaves errors in proportion to a typical element: the median, which no outlier inflates."""
        if not is_float(expected.dtype) or expected.dtype == DTYPES["e8m0"]:
            return cls(exact=True)
        rtol = _WIDE_RTOL.get(expected.dtype) or 2.0 ** -fraction_bits(expected.dtype)
        magnitudes = np.abs(_widen(expected))
        magnitudes = magnitudes[np.isfinite(magnitudes) & (magnitudes > 0)]
        typical = float(np.quantile(magnitudes, 0.5, method="lower")) if magnitudes.size else 0.0
        return cls(rtol, min(rtol, _LARGEST_ATOL_FRACTION) * typical)

    @classmethod
    def chosen(cls, expected: NDArray[Any], rtol: float | None, atol: float | None, exact: bool) -> Self:
        """What the user asked for, or else the default."""
        bounded = rtol is not None or atol is not None
        if bounded and exact:
            raise BadInputError("give rtol and atol, or exact, not both")
        return cls(rtol or 0.0, atol or 0.0, exact) if bounded or exact else cls.default_for(expected)

    def __str__(self) -> str:
        return f"rtol {self.rtol:.3g}, atol {self.atol:.3g}" if self.rtol or self.atol else "exact"

    def rejects(self, got: NDArray[Any], expected: NDArray[Any]) -> NDArray[np.bool_]:
        wrong = np.array(bits_of(got) != bits_of(expected), order="C")
        if wrong.any():
            flat = [each.reshape(-1) for each in np.broadcast_arrays(got, expected)]
            for start in range(0, wrong.size, _PIECE):
                unequal = wrong.reshape(-1)[start : start + _PIECE]
                unequal[unequal] = ~self._accepts_unequal(*(each[start : start + _PIECE][unequal] for each in flat))
        return wrong

    def _accepts_unequal(self, got: NDArray[Any], expected: NDArray[Any]) -> NDArray[np.bool_]:
        wide_got, wide_expected = _widen(got), _widen(expected)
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


def _widen(values: NDArray[Any]) -> NDArray[np.float64]:
    with np.errstate(invalid="ignore"):  # signalling NaNs
        return values.astype(np.float64)
