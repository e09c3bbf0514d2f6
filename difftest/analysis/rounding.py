"""Whether two results of an approximate instruction are as close as its stated error bound allows."""

import re
from collections.abc import Mapping

import numpy as np

from difftest.analysis import mnemonics
from difftest.semantics.catalog import definitions
from difftest.trace.arrays import Array
from difftest.workload.dtypes import DTYPES, float_limits

_SUFFIX = re.compile(r"_(e32|e64|sdwa|dpp|e64_dpp)$")
_ULPS = re.compile(r"(2\^)?(\d+) ulp")
_ABSOLUTE = re.compile(r"2\^(-\d+) absolute")
_DEPTH = re.compile(r"\d+x\d+x(\d+)|dot(\d)")
_ERROR_OF_A_TERM = 2.0**-23


def within_bound(text: str, ours: Mapping[str, Array], theirs: Mapping[str, Array]) -> dict[str, Array]:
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
            # The terms are not at hand, so the largest result stands for their magnitude.
            error = min(_ERROR_OF_A_TERM, float(limits.eps)) * int(depth[1] or depth[2])
            allowed = error * magnitudes.max() + ulp
        else:
            bound = definitions()[name].accuracy.bound
            ulps, absolute = _ULPS.search(bound), _ABSOLUTE.search(bound)
            allowed = ulp * (0 if not ulps else 2 ** int(ulps[2]) if ulps[1] else int(ulps[2]))
            allowed = np.maximum(allowed, 2.0 ** int(absolute[1]) if absolute else 0)
        close = (left == right) | (np.isnan(left) & np.isnan(right)) | (np.abs(left - right) <= 2 * allowed)
    by_dword = np.repeat(close, 2, axis=1) if dtype.itemsize == 8 else close.reshape(len(close), len(ours), -1).all(2)
    return dict(zip(ours, by_dword.T, strict=True))
