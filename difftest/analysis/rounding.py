"""Whether two results of an approximate instruction are as close as its stated error bound allows."""

import re
from collections.abc import Callable, Mapping

import numpy as np

from difftest.semantics.catalog import facts_of
from difftest.semantics.facts import Implicit, Pipe, Terms
from difftest.trace.arrays import Array
from difftest.trace.row import canonical
from difftest.workload.dtypes import DTYPES, DType, float_limits

_TO_HIGH_HALF = re.compile(r"^\S+ v\d+\.h|dst_sel:word_1|op_sel:\[[01,]*1]")
_REGISTERS = re.compile(r"\b([vas])\[?(\d+)(?::(\d+))?")
_LOOSE = 2.0**-6  # of a value plus its neighbours' median: a few roundings to bf16

Registers = Callable[[str], Array | None]


def within_bound(
    text: str, ours: Mapping[str, Array], theirs: Mapping[str, Array], before: Registers = lambda _: None
) -> dict[str, Array]:
    """Flags the lanes of each register of the result. Each side may be off by the bound, so twice that is allowed."""
    facts, text = facts_of(text), canonical(text)
    if not (facts.is_approximate and facts.result):
        return {register: values == theirs[register] for register, values in ours.items()}
    dtype, accuracy = DTYPES[facts.result], facts.accuracy
    words = [np.stack([side[register] for register in ours], axis=-1) for side in (ours, theirs)]
    with np.errstate(all="ignore"):
        left, right = (side.view(dtype).astype(np.float64) for side in words)
        magnitudes = np.where(np.isfinite(left), np.abs(left), 0)
        allowed = np.maximum(accuracy.ulps * _ulp(magnitudes, dtype), accuracy.absolute)
        if facts.terms:
            largest = magnitudes.max(axis=None if facts.pipe is Pipe.MATRIX else 1, keepdims=True)
            error = accuracy.per_term * facts.terms.depth
            if (np.abs(left - right) > 2 * (allowed + error * largest)).any():
                largest = np.maximum(largest, _largest_term(text, facts.terms, dtype, before, len(left))[:, None])
            allowed += error * largest
        close = (left == right) | (np.isnan(left) & np.isnan(right)) | (np.abs(left - right) <= 2 * allowed)
    if facts.merges and facts.pipe is not Pipe.MATRIX:  # the other half of the register is no result
        kept = 1 - (bool(_TO_HIGH_HALF.search(text)) if facts.half is None else facts.half)
        close[:, kept] = words[0].view(np.uint16)[:, kept] == words[1].view(np.uint16)[:, kept]
    by_dword = np.repeat(close, 2, axis=1) if dtype.itemsize == 8 else close.reshape(len(close), len(ours), -1).all(2)
    return dict(zip(ours, by_dword.T, strict=True))


def _ulp(magnitudes: Array, dtype: DType) -> Array:
    if dtype.kind == "u":
        return np.ones_like(magnitudes)
    limits = float_limits(dtype)
    spacing: Array = np.ldexp(float(limits.eps), np.frexp(np.maximum(magnitudes, float(limits.tiny)))[1] - 1)
    return spacing


def _largest_term(text: str, terms: Terms, dtype: DType, before: Registers, lanes: int) -> Array:
    """In each lane, the accumulator's magnitude and the factors'. A result that cancels has the error of its terms."""
    facts, fields = facts_of(text), text.partition(" ")[2].split(", ")

    def magnitudes(field: str, kind: DType) -> Array:
        if not (named := _REGISTERS.findall(field)):
            return np.zeros(lanes)
        file, first, last = named[-1]  # a comment gives the number with its bank
        words = [before(f"{file}{number}") for number in range(int(first), int(last or first) + 1)]
        known = [np.broadcast_to(np.uint32(0) if each is None else each, lanes) for each in words]
        values = np.abs(np.stack(known, axis=-1).view(kind).astype(np.float64))
        largest: Array = np.where(np.isfinite(values), values, 0).max(axis=1)
        return np.full(lanes, largest.max()) if facts.pipe is Pipe.MATRIX else largest

    accumulator = magnitudes(fields[0 if Implicit.DESTINATION in facts.reads else 3], dtype)
    a, b = (factor.removeprefix("x") for factor in terms.factors)
    if a not in DTYPES:  # a modifier chooses the factors' formats, or scales them
        return accumulator
    largest: Array = np.maximum(accumulator, magnitudes(fields[1], DTYPES[a]) * magnitudes(fields[2], DTYPES[b]))
    return largest


def words_apart(ours: Array, theirs: Array, loosely: bool) -> Array:
    """`loosely` is for values that depend on approximate results."""
    apart: Array = ours != theirs
    if not loosely or not apart.any():
        return apart
    for dtype in "f4", "f2":  # a dump does not say which it holds
        with np.errstate(all="ignore"):
            left, right = (side.view(dtype).astype(np.float64) for side in (ours, theirs))
            typical = np.median(np.abs(left[np.isfinite(left) & (left != 0)])) if np.nan_to_num(left).any() else 0
            close = np.abs(left - right) <= _LOOSE * (np.abs(left) + typical)
        apart &= ~close.reshape(len(ours), -1).all(axis=1)
    return apart
