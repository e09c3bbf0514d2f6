"""Whether two results of an approximate instruction are as close as its stated error bound allows."""

import re
from collections.abc import Callable, Mapping

import numpy as np

from difftest.analysis import mnemonics
from difftest.semantics.catalog import definitions, facts_of
from difftest.trace.arrays import Array
from difftest.workload.dtypes import DTYPES, DType, float_limits

_SUFFIX = re.compile(r"_(e32|e64|sdwa|dpp|e64_dpp)$")
_DEPTH = re.compile(r"\d+x\d+x(\d+)|dot(\d)")
_ERROR_OF_A_TERM = 2.0**-23
_FLOAT_TYPE = re.compile(r"bf16|f16|f32|f64|fp8|bf8")
_REGISTERS = re.compile(r"\b([vas])\[?(\d+)(?::(\d+))?")
_LOOSE = 2.0**-6  # of a value plus its neighbours' median: a few roundings to bf16

Registers = Callable[[str], Array | None]


def within_bound(
    text: str, ours: Mapping[str, Array], theirs: Mapping[str, Array], before: Registers = lambda _: None
) -> dict[str, Array]:
    """Flags the lanes of each register of the result. Each side may be off by the bound, so twice that is allowed."""
    name = _SUFFIX.sub("", mnemonics.canonical(text).partition(" ")[0])
    type_name = "f32" if "_f8f6f4" in name else mnemonics.result_type(name) or ""
    if not mnemonics.is_approximate(name) or "f" not in type_name or name not in definitions():
        return {register: values == theirs[register] for register, values in ours.items()}
    dtype = DTYPES[type_name]
    with np.errstate(all="ignore"):
        left, right = (
            np.stack([side[register] for register in ours], axis=-1).view(dtype).astype(np.float64)
            for side in (ours, theirs)
        )
        limits, magnitudes = float_limits(dtype), np.where(np.isfinite(left), np.abs(left), 0)
        ulp = np.maximum(magnitudes, float(limits.tiny)) * float(limits.eps)
        if depth := _DEPTH.search(name):
            error = min(_ERROR_OF_A_TERM, float(limits.eps)) * int(depth[1] or depth[2])
            allowed = error * magnitudes.max(axis=None if mnemonics.is_matrix(name) else 1, keepdims=True) + ulp
            if (np.abs(left - right) > 2 * allowed).any():
                allowed = np.maximum(allowed, error * _largest_term(text, dtype, before, len(left))[:, None] + ulp)
        else:
            accuracy = facts_of(name).accuracy
            allowed = np.maximum(ulp * accuracy.ulps, accuracy.absolute)
        close = (left == right) | (np.isnan(left) & np.isnan(right)) | (np.abs(left - right) <= 2 * allowed)
    by_dword = np.repeat(close, 2, axis=1) if dtype.itemsize == 8 else close.reshape(len(close), len(ours), -1).all(2)
    return dict(zip(ours, by_dword.T, strict=True))


def _largest_term(text: str, dtype: DType, before: Registers, lanes: int) -> Array:
    """In each lane, the accumulator's magnitude and the factors'. A result that cancels has the error of its terms."""
    name, _, rest = mnemonics.canonical(text).partition(" ")
    fields = rest.split(", ")
    types = [DTYPES[each] for each in _FLOAT_TYPE.findall(name)[1:]] or [dtype]

    def magnitudes(field: str, kind: DType) -> Array:
        if not (named := _REGISTERS.findall(field)):
            return np.zeros(lanes)
        file, first, last = named[-1]  # a comment gives the number with its bank
        words = [before(f"{file}{number}") for number in range(int(first), int(last or first) + 1)]
        known = [np.broadcast_to(np.uint32(0) if each is None else each, lanes) for each in words]
        values = np.abs(np.stack(known, axis=-1).view(kind).astype(np.float64))
        largest: Array = np.where(np.isfinite(values), values, 0).max(axis=1)
        return np.full(lanes, largest.max()) if mnemonics.is_matrix(name) else largest

    accumulator = magnitudes(fields[0 if len(fields) < 4 or re.match("v_s[mw]", name) else 3], dtype)
    if len(fields) < 3 or re.search(r"f8f6f4|_f4|scale", name):  # the factors' formats are not in the name
        return accumulator
    largest: Array = np.maximum(accumulator, magnitudes(fields[1], types[0]) * magnitudes(fields[2], types[-1]))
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
