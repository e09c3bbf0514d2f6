"""Lanes that differ from each other by constants, as most indices and addresses do. Scalar code can compute those."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from difftest.jit.folding import is_signed, number_in
from difftest.jit.values import SIGNED, UNSIGNED, Bool, Int, pair, select

WIDEST = 1 << 24  # lanes that lie further apart too often wrap round
_UNIFORM = np.zeros(1, np.int64)
_BITWISE = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}

Offsets = NDArray[np.int64]


class LaneShape(NamedTuple):
    """Lane i holds `base + offsets[i]`, wrapped, unless one of the doubts holds. The least offset is 0."""

    base: Any
    offsets: Offsets = _UNIFORM
    doubts: tuple[Bool, ...] = ()

    @property
    def span(self) -> int:
        return int(self.offsets.max())

    def lane(self, index: int) -> Any:
        return self.base + int(self.offsets[index]) if self.span else self.base


def _shaped(base: Int, offsets: Offsets, *doubts: Bool) -> LaneShape | None:
    least = int(offsets.min())
    shape = LaneShape(base + least, offsets - least, doubts)
    return shape if shape.span < min(WIDEST, 1 << base.bits - 1) else None


def _wraps(shape: LaneShape, signed: bool) -> Bool:
    kind = (SIGNED if signed else UNSIGNED)[shape.base.bits]
    return Bool.of(shape.base.view(kind) > kind.limits()[1] - shape.span)


def _scaled(shape: LaneShape, factor: int | None) -> LaneShape | None:
    if factor is None or abs(factor) >= WIDEST:
        return None
    return _shaped(shape.base * factor, shape.offsets * factor)


def _shifted_right(shape: LaneShape, count: int) -> LaneShape | None:
    low, offsets = (1 << count) - 1, shape.offsets >> count
    most = int((shape.offsets & low).max())
    carries = shape.base.view(UNSIGNED[shape.base.bits]) & low > low - most
    doubts = [carries] * bool(most) + [_wraps(shape, shape.base.signed)] * bool(offsets.any())
    return _shaped(shape.base >> count, offsets, *doubts)


def _combined(combine: Callable[[Any, Any], Any], *shapes: LaneShape) -> LaneShape | None:
    """If the bases have none of the offsets' bits, the two parts combine apart."""
    varying = int(np.bitwise_or.reduce(shapes[0].offsets | shapes[1].offsets))
    parts = []
    for base, offsets, _ in shapes:
        own = 0 if offsets.any() else (number_in(base) or 0) & varying
        parts.append((base ^ own, offsets | own))
    bases, offsets = zip(*parts, strict=True)
    return _shaped(combine(*bases), combine(*offsets), (bases[0] | bases[1]) & varying != 0)


def _compared(name: str, compare: Callable[..., Bool], first: LaneShape, second: LaneShape) -> LaneShape:
    """For lanes that all give one answer."""
    gaps = first.offsets - second.offsets
    if name in ("icmp eq", "icmp ne"):
        distance = (second.base - first.base - int(gaps.min())).view(UNSIGNED[first.base.bits])
        doubts = (distance <= int(np.ptp(gaps)),) * bool(np.ptp(gaps))
        return LaneShape(compare(first.lane(0), second.lane(0)), doubts=doubts)
    low, high = (compare(first.lane(lane), second.lane(lane)) for lane in (int(gaps.argmin()), int(gaps.argmax())))
    wraps = [_wraps(each, is_signed(name)) for each in (first, second) if each.span]
    return LaneShape(low, doubts=(*wraps, *[low ^ high] * bool(gaps.any())))


def derived(name: str, operate: Callable[..., Any], shapes: Sequence[LaneShape]) -> LaneShape | None:
    """That of an operation's result, with only the doubts that it adds. `operate` does the same to scalars."""
    if not any(each.span for each in shapes):
        return LaneShape(operate(*(each.base for each in shapes)))
    if not all(isinstance(each.base, Int) for each in shapes[name == "select" :]):
        return None
    operation: list[Any] = [name, *shapes]
    match operation:
        case "add", a, b:
            return _shaped(a.base + b.base, a.offsets + b.offsets)
        case "sub", a, b:
            return _shaped(a.base - b.base, a.offsets - b.offsets)
        case "usub.sat", a, b:
            below = _compared("icmp ult", operator.lt, a, b)
            return _shaped(a.base - b.base, a.offsets - b.offsets, below.base, *below.doubts)
        case "mul", a, b if not (a.span and b.span):
            return _scaled(a, number_in(b.base)) if a.span else _scaled(b, number_in(a.base))
        case "shl" | "lshr" | "ashr", a, b if not b.span and (count := number_in(b.base)) is not None:
            return _scaled(a, 1 << count) if name == "shl" else _shifted_right(a, count)
        case "xor", a, b if not b.span and number_in(b.base) == -1:
            return _shaped(~a.base, -a.offsets)
        case "and" | "or" | "xor", a, b:
            return _combined(_BITWISE[name], a, b)
        case "trunc", a:
            return _shaped(operate(a.base), a.offsets)
        case "zext" | "sext", a:
            return _shaped(operate(a.base), a.offsets, _wraps(a, is_signed(name)))
        case "pair", a, b if not b.span:
            return _shaped(pair(a.base, b.base), a.offsets, _wraps(a, False))
        case "select", condition, a, b if np.array_equal(a.offsets, b.offsets):
            return LaneShape(select(condition.base, a.base, b.base), a.offsets)
        case _, a, b if name.startswith("icmp"):
            return _compared(name, operate, a, b)
    return None
