"""Inputs whose bytes are not their elements in order: packed types, swizzled tiles, MX scales and sparse operands."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from difftest.errors import BadInputError
from difftest.workload.dtypes import DType, bits_of
from difftest.workload.tensile.problem import MX_STEP, GemmTensor
from difftest.workload.tensile.solution import K_SWIZZLED_SCALES, ProblemType, element_type

# A byte of metadata serves two groups of four along K. Each nibble holds the places of the two that are kept.
_KEPT_PAIRS = [first | second << 2 for second in range(4) for first in range(second)]
METADATA_BYTES = np.array([low | high << 4 for low in _KEPT_PAIRS for high in _KEPT_PAIRS], np.uint8)

# A swizzled tile is what one wave loads at once: 16 bytes a lane, from 16 rows of 64 bytes.
_TILE_ROWS, _TILE_PIECES, _PIECE_BYTES = 16, 4, 16
_F16_BITS_BELOW_E5M3 = 7


def part_type(dtype: DType) -> DType:
    """The type of a complex number's parts. Any other type is its own."""
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def as_parts(values: NDArray[Any]) -> NDArray[Any]:
    """A view of complex numbers with one more index: 0 for the real part, and 1 for the imaginary."""
    return values[..., None].view(part_type(values.dtype)) if values.dtype.kind == "c" else values


def widened_numbers(values: NDArray[Any]) -> NDArray[Any]:
    return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64, copy=False)


def stored(name: str, tensor: GemmTensor, kind: ProblemType, buffer: NDArray[Any]) -> NDArray[Any]:
    """An input's buffer as the kernel reads it."""
    if tensor.type_name == "E5M3":
        buffer = (bits_of(buffer) >> _F16_BITS_BELOW_E5M3).astype(np.uint8)
    if name in ("MXSA", "MXSB") and kind.mx_scale_format == K_SWIZZLED_SCALES:
        operand = name[-1]
        batches = buffer.reshape(len(buffer) if buffer.ndim == 3 else 1, tensor.columns, tensor.rows)
        return _grouped_by_step(k_last(operand, kind, batches), MX_STEP // kind.mx_block(operand))
    if kind.swizzles(name):
        return _swizzled(buffer)
    bits = element_type(tensor.type_name).packed_bits
    return _packed(name, tensor, buffer, bits) if bits else as_parts(buffer)


def k_last(operand: str, kind: ProblemType, elements: NDArray[Any]) -> NDArray[Any]:
    """A view of A or B, or of a tensor of that shape, with K as its last index. It is its own inverse."""
    return elements if kind.is_k_major(operand) else elements.swapaxes(1, 2)


def dense_operand(operand: str, kind: ProblemType, inputs: dict[str, NDArray[Any]]) -> NDArray[Any]:
    """The values that A or B stands for, with its zeros put back and its block scales applied."""
    values = k_last(operand, kind, inputs[operand])
    if kind.stored_type(operand) == "Int8x4":
        values = np.ascontiguousarray(values).view(np.int8)
    values = values.conj() if kind.conjugates(operand) else values
    if kind.sparse_operand == operand:
        places = bits_of(inputs["Metadata"])[..., None] >> np.arange(0, 8, 2) & 3
        groups = np.zeros((*values.shape[:2], values.shape[2] // 2, 4))
        pairs = (*groups.shape[:3], 2)
        np.put_along_axis(groups, places.reshape(pairs), widened_numbers(values).reshape(pairs), axis=3)
        values = groups.reshape(*values.shape[:2], 2 * values.shape[2])
    if block := kind.mx_block(operand):
        scales = k_last(operand, kind, inputs[f"MXS{operand}"]).astype(np.float64)
        values = widened_numbers(values) * scales[..., np.arange(values.shape[2]) // block]
    return k_last(operand, kind, values)


def _grouped_by_step(scales: NDArray[Any], each_step: int) -> NDArray[Any]:
    """All the scales of one matrix instruction's stretch of K come together."""
    batches, free, blocks = scales.shape
    return scales.reshape(batches, free, blocks // each_step, each_step).swapaxes(1, 2).copy()


def _swizzled(buffer: NDArray[Any]) -> NDArray[Any]:
    _, free, k = buffer.shape
    piece = _PIECE_BYTES // buffer.itemsize
    padded = np.zeros((free + -free % _TILE_ROWS, k + -k % (_TILE_PIECES * piece)), buffer.dtype)
    padded[:free, :k] = buffer[0]
    tiles = padded.reshape(len(padded) // _TILE_ROWS, _TILE_ROWS, padded.shape[1] // piece, piece)
    return tiles.swapaxes(1, 2).copy()


def _packed(name: str, tensor: GemmTensor, buffer: NDArray[Any], bits: int) -> NDArray[np.uint8]:
    """The first element takes the lowest bits."""
    if tensor.leading * bits % 8 or tensor.batch_stride * bits % 8:
        raise BadInputError(f"{name} has {bits}-bit elements, so its strides must be whole bytes")
    stream = np.unpackbits(bits_of(buffer).reshape(-1, 1), axis=1, count=bits, bitorder="little")
    return np.packbits(stream, bitorder="little")
