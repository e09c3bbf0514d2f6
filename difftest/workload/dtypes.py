"""The element types of buffers and arguments, by the names that manifests use."""

import re
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from difftest.errors import BadInputError

DType = np.dtype[Any]

# 4- and 6-bit formats are absent because GPUs pack them and numpy cannot: such data travels as u8.
DTYPES: dict[str, DType] = {
    **{f"{kind}{8 * size}": np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)},
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f32": np.dtype(np.float32),
    "f64": np.dtype(np.float64),
    "fp8": np.dtype(ml_dtypes.float8_e4m3fn),
    "bf8": np.dtype(ml_dtypes.float8_e5m2),
    "fp8_fnuz": np.dtype(ml_dtypes.float8_e4m3fnuz),
    "bf8_fnuz": np.dtype(ml_dtypes.float8_e5m2fnuz),
    "e8m0": np.dtype(ml_dtypes.float8_e8m0fnu),
    "bool": np.dtype(np.bool_),
}
_UNSIGNED = {size: DTYPES[f"u{8 * size}"] for size in (1, 2, 4, 8)}
_NAMES = {dtype: name for name, dtype in DTYPES.items()}
_SPELLINGS = {dtype.name: dtype for dtype in DTYPES.values()} | DTYPES


def dtype_named(name: str) -> DType:
    """Takes our names and numpy's, such as `float32` or `float8_e4m3fn`."""
    if name.lower() not in _SPELLINGS:
        raise BadInputError(f"there is no dtype {name!r}; the dtypes are {', '.join(DTYPES)}")
    return _SPELLINGS[name.lower()]


def dtype_name(dtype: DType) -> str:
    """Our name, or numpy's for a type that manifests lack."""
    return _NAMES.get(dtype) or dtype.name


def is_float(dtype: DType) -> bool:
    return dtype.kind not in "iub"


def float_limits(dtype: DType) -> Any:
    """numpy's `finfo`, for ml_dtypes' types too."""
    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


@cache
def fraction_bits(dtype: DType) -> int:
    return int(float_limits(dtype).nmant)


def precision(dtype: DType) -> int:
    """The bits of the largest magnitude up to which it holds every integer."""
    return fraction_bits(dtype) + 1 if is_float(dtype) else 8 * dtype.itemsize - (dtype.kind == "i")


def is_extension(dtype: DType) -> bool:
    """Whether the type comes from ml_dtypes, so that a .npy file cannot name it."""
    return dtype.type.__module__.startswith("ml_dtypes")


def bits_of(array: NDArray[Any]) -> NDArray[Any]:
    return array.view(_UNSIGNED[array.itemsize])


def scalar_bytes(value: float, dtype: DType) -> bytes:
    """A float is rounded. An integer must fit."""
    if is_float(dtype):
        with np.errstate(over="ignore"):
            rounded = np.array(float(value)).astype(dtype)
        if np.isfinite(float(value)) and not np.isfinite(rounded):
            raise BadInputError(f"{value} is too large for {dtype_name(dtype)}")
        return rounded.tobytes()
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if not low <= value <= high or value != int(value):
        raise BadInputError(f"{value} is not a {dtype_name(dtype)}, which holds the integers from {low} to {high}")
    return np.array(int(value), dtype).tobytes()


_C_TYPES = {"float": "f32", "double": "f64"}
_C_TYPES |= dict.fromkeys(("half", "__half", "_Float16", "__fp16"), "f16")
_C_TYPES |= dict.fromkeys(("__bf16", "std::bfloat16_t", "hip_bfloat16", "__hip_bfloat16", "rocblas_bfloat16"), "bf16")
for _name, _bits in ("char", 8), ("short", 16), ("int", 32), ("long", 64), ("long long", 64):
    _C_TYPES |= {_name: f"i{_bits}", f"signed {_name}": f"i{_bits}"}
    _C_TYPES |= {f"u{_name}": f"u{_bits}", f"unsigned {_name}": f"u{_bits}"}


def c_element_type(declared: str) -> str | None:
    """The dtype of a scalar or vector type of C++ or OpenCL, or of what a pointer to one points to."""
    bare = re.sub(r" __attribute__.*|\b(const|volatile|restrict|AS\d)\b| vector\[\d+\]", "", declared)
    bare = bare.strip().removesuffix("*").strip()
    if wrapped := re.fullmatch(r"(HIP_vector_type|std::complex|rocblas_complex_num)<([^,>]+).*", bare):
        bare = wrapped[2]
    return _C_TYPES.get(bare) or _C_TYPES.get(re.sub(r"\d+$", "", bare))
