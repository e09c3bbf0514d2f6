"""Buffers as .npy files. bf16 and the 8-bit floats, which the format cannot name, are stored as their bits."""

import io
import math
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from difftest.errors import BadInputError
from difftest.files import read_input, replacing
from difftest.workload.dtypes import DTYPES, DType, bits_of, dtype_name, is_extension, is_float
from difftest.workload.pages import aligned_copy

_HEADER_BYTES = 1 << 14


def save_array(path: Path, array: NDArray[Any]) -> None:
    plain = np.asarray(bits_of(array) if is_extension(array.dtype) else array, order="C")
    with replacing(path) as temporary, temporary.open("wb") as file:
        # numpy.save goes through C's stdio, where a full disk loses its errno.
        npy.write_array_header_1_0(file, npy.header_data_from_array_1_0(plain))
        file.write(plain.reshape(-1).view(np.uint8).data)


def load_array(
    path: Path, dtype: DType | None = None, shape: tuple[int, ...] | None = None, *, rounding: bool = False
) -> NDArray[Any]:
    """A writable array in C order. Conversion to `dtype` must keep every value, unless floats may be rounded."""
    array = _read(path)
    if shape is not None:
        if array.shape != shape and (array.size != math.prod(shape) or min(array.ndim, len(shape)) > 1):
            raise BadInputError(f"{path} has shape {list(array.shape)}, not {list(shape)}")
        array = array.reshape(shape)
    if dtype is not None and is_extension(dtype) and array.dtype.kind in "uV" and array.itemsize == dtype.itemsize:
        return array.view(dtype)
    if array.dtype not in DTYPES.values():
        remedy = 'set the dtype, such as dtype = "bf16"' if array.dtype.kind == "V" else "save it as plain numbers"
        raise BadInputError(f"{path} holds elements of type {array.dtype}; {remedy}")
    return array if dtype is None else converted(array, dtype, str(path), rounding=rounding)


def converted(array: NDArray[Any], dtype: DType, name: str, *, rounding: bool) -> NDArray[Any]:
    if array.dtype == dtype:
        return array
    with np.errstate(all="ignore"):
        result = array.astype(dtype)
        kept = np.array_equal(result.astype(array.dtype), array, equal_nan=True)
        kept = kept and np.array_equal(result < 0, array < 0)
    if not kept and not (rounding and is_float(dtype)):
        raise BadInputError(f"{name} holds {dtype_name(array.dtype)} values that {dtype_name(dtype)} cannot hold")
    return result


def _read(path: Path) -> NDArray[Any]:
    contents = read_input(path)
    # ml_dtypes saves bf8 under a type code that numpy refuses to read back.
    header = io.BytesIO(contents[:_HEADER_BYTES].replace(b"'<f1'", b"'|V1'", 1))
    try:
        read_header = npy.read_array_header_1_0 if npy.read_magic(header) == (1, 0) else npy.read_array_header_2_0
        shape, fortran_order, dtype = read_header(header)
        if min(shape, default=0) < 0:
            raise ValueError("its shape is negative")
        flat = np.frombuffer(contents, dtype, math.prod(shape), header.tell())
        return aligned_copy(flat.reshape(shape, order="F" if fortran_order else "C"), dtype.newbyteorder("="))
    except (ValueError, TypeError, OverflowError, SyntaxError, TokenError) as error:
        raise BadInputError(f"{path} is not a whole .npy file of numbers ({error})") from error
