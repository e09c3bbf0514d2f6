"""Initial contents of buffers."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from difftest.errors import BadInputError
from difftest.workload.dtypes import DTYPES, DType, bits_of, is_float, scalar_bytes
from difftest.workload.model import Expectation
from difftest.workload.pages import aligned, aligned_copy

Shape = tuple[int, ...]

# Floats get a NaN, with a payload that no arithmetic produces where the format has room for one.
_POISON = {
    DTYPES["f64"]: 0x7FFD_A5A5_A5A5_A5A5,
    DTYPES["f32"]: 0x7FE5_A5A5,
    DTYPES["f16"]: 0x7EA5,
    DTYPES["bf16"]: 0x7FE5,
    DTYPES["fp8"]: 0xFF,
    DTYPES["bf8"]: 0xFD,
    DTYPES["fp8_fnuz"]: 0x80,
    DTYPES["bf8_fnuz"]: 0x80,
    DTYPES["e8m0"]: 0xFF,
}
_INTEGER_POISON = 0xA5A5_A5A5_A5A5_A5A5


def poison_bits(dtype: DType) -> tuple[int, int]:
    """The poison, and a far-off second one for elements whose expected value the first would satisfy."""
    width = 8 * dtype.itemsize
    first = _POISON.get(dtype, _INTEGER_POISON >> 64 - width)
    return first, first ^ (3 << width - 2)


def poisoned(dtype: DType, shape: Shape, expect: Expectation | None = None) -> NDArray[Any]:
    """Contents in which no element passes `expect` until it is written."""
    first, second = poison_bits(dtype)
    data = aligned(shape, dtype)
    bits_of(data)[...] = first
    if expect is not None:
        with np.errstate(invalid="ignore"):  # any tolerance accepts a NaN for a NaN, and for nothing else
            passes = np.isnan(expect.values) if dtype in _POISON else ~expect.tolerance.rejects(data, expect.values)
        np.copyto(bits_of(data), second, where=passes)
    return data


def _random(dtype: DType, count: int, generator: "np.random.Generator") -> NDArray[Any]:
    if dtype == DTYPES["e8m0"]:
        return 2.0 ** generator.integers(-2, 3, count)
    if is_float(dtype):
        return generator.random(count, np.float64 if dtype.itemsize == 8 else np.float32) * 2 - 1
    if dtype.kind == "b":
        return generator.integers(0, 2, count, np.uint8)
    return np.frombuffer(generator.bytes(count * dtype.itemsize), dtype)


def _integers(dtype: DType, count: int, generator: "np.random.Generator") -> NDArray[Any]:
    return generator.integers(0 if dtype.kind in "ub" else -3, 4, count, np.int8)


FILLS: dict[str, Callable[[DType, int, "np.random.Generator"], NDArray[Any]]] = {
    "random": _random,
    "integers": _integers,
    "iota": lambda dtype, count, generator: np.arange(count),
    "zeros": lambda dtype, count, generator: np.zeros(count, dtype),
    "ones": lambda dtype, count, generator: np.ones(count, dtype),
}


def filled(fill: str | float, dtype: DType, shape: Shape, name: str = "", seed: int = 0) -> NDArray[Any]:
    """The name joins the seed, so that two random buffers differ and swapped operands show."""
    if not isinstance(fill, str):
        return aligned_copy(np.broadcast_to(np.frombuffer(scalar_bytes(fill, dtype), dtype)[0], shape))
    make = FILLS.get(fill.lower()) or FILLS.get(f"{fill.lower()}s")
    if make is None:
        raise BadInputError(f"there is no fill {fill!r}; a fill is a number or one of {', '.join(FILLS)}")
    values = make(dtype, math.prod(shape), np.random.default_rng([seed, *name.encode()]))
    with np.errstate(over="ignore"):
        return values.astype(dtype).reshape(shape)
