"""The values of a problem's input tensors.

Random floats have magnitudes in [1, 2), so no term of a sum is too small to matter, and only as many fraction bits as
leave every partial sum exact. Scale factors are powers of two.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from difftest.errors import BadInputError, UnsupportedError
from difftest.files import read_input
from difftest.workload.dtypes import DType, bits_of, float_limits, fraction_bits, is_float, precision
from difftest.workload.tensile.problem import Excerpt, GemmProblem, GemmTensor
from difftest.workload.tensile.solution import ProblemType, element_type
from difftest.workload.tensile.storage import METADATA_BYTES, as_parts, part_type

CONSTANT_MODES = {"zero": 0.0, "one": 1.0, "two": 2.0, "negone": -1.0, "nan": math.nan, "inf": math.inf}
# The client's random values depend on its clock and its thread count, so ours stand in for them.
RANDOM_MODES = ("random", "randomnarrow", "randomnegposlimited")
RECORDED_D = "recorded D"  # in a problem's contents: a dump that takes the place of the reference's values
OUTPUT_GAP = -96  # every type holds it, and a stray store is unlikely to write it

_Index = NDArray[np.int64]
_PATTERNS: dict[str, Callable[[_Index, _Index, _Index], NDArray[Any]]] = {
    "serialidx": lambda serial, column, row: serial,
    "serialdim0": lambda serial, column, row: row,
    "serialdim1": lambda serial, column, row: column,
    "identity": lambda serial, column, row: row == column,
    "trigsin": lambda serial, column, row: np.sin(serial),
    "trigcos": lambda serial, column, row: np.cos(serial),
    "trigabssin": lambda serial, column, row: np.abs(np.sin(serial)),
    "trigabscos": lambda serial, column, row: np.abs(np.cos(serial)),
}

_EPILOGUE_BITS = 4  # for the spread of the scale factors, and the carry from adding C and the bias
_MOST_FRACTION_BITS = {
    2: 1,
    4: 5,
    8: 16,
}  # by the accumulator's size; more leave no room for C beside a scaled sum
_MX_SCALE_BITS = 2  # for the spread of one operand's block scales
_COMPLEX_BITS = 3  # each part of a product has two terms, and alpha's parts differ in size
_INTEGER_GAP = 0x55
_MOST_KEPT_BYTES = 4 << 20  # of a series of draws
_SCALARS = {"scaleA": -2.0, "scaleB": 0.5, "scaleC": 2.0, "scaleD": -0.5}  # leaving out any of them shows


def input_buffer(
    name: str, tensor: GemmTensor, kind: ProblemType, problem: GemmProblem, place: Sequence[int] = ()
) -> NDArray[Any]:
    """Gaps hold NaN, so that a kernel which uses one spoils its result. So does C when beta is 0.

    Where the tensor is a piece of a larger one, `place` gives it random values of its own.
    """
    contents = dict(problem.contents).get(name, "random")
    if not isinstance(contents, str):
        return read_dump(contents, tensor)
    if name.startswith("MXS") and contents not in (*RANDOM_MODES, "one", "two"):
        raise UnsupportedError(f"the init mode {contents} is not supported for MX scales")
    buffer = np.full(tensor.shape, gap_value(tensor), tensor.dtype)
    with np.errstate(all="ignore"):
        if contents not in RANDOM_MODES:
            tensor.elements(buffer)[...] = _pattern(contents, tensor).astype(tensor.dtype)
        elif name != "C" or problem.beta:
            parts = as_parts(tensor.elements(buffer))
            parts = parts[..., None].view(np.int8) if tensor.type_name == "Int8x4" else parts
            choices = _choices(name, parts.dtype, kind, problem).astype(parts.dtype)
            seed = problem.seed, *name.encode(), *place
            draws = (_Draws if place else _shared_draws)(seed, choices.tobytes(), choices.dtype)
            bits_of(parts)[...] = draws.first(parts.size).reshape(parts.shape)
    return buffer


class _Draws:
    """The bits of an endless series of random choices. Tensors of any shape take its start, so they share the work."""

    def __init__(self, seed: tuple[int, ...], choices: bytes, dtype: DType) -> None:
        self._seed, self._choices = seed, bits_of(np.frombuffer(choices, dtype))
        self._kept = self._choices[:0]

    def first(self, count: int) -> NDArray[Any]:
        if count > len(drawn := self._kept):
            picks = np.random.default_rng(self._seed).integers(len(self._choices), size=count, dtype=np.int32)
            drawn = self._choices.take(picks)
            if drawn.nbytes <= _MOST_KEPT_BYTES:
                self._kept = drawn
        return drawn[:count]


_shared_draws = lru_cache(maxsize=32)(_Draws)


def gap_value(tensor: GemmTensor) -> complex:
    if element_type(tensor.type_name).is_complex:
        return complex(math.nan, math.nan)
    if element_type(tensor.type_name).packed_bits:
        return float(float_limits(tensor.dtype).max)  # these have no NaN
    return math.nan if is_float(tensor.dtype) else _INTEGER_GAP


def read_dump(path: Path | Excerpt, tensor: GemmTensor) -> NDArray[Any]:
    """The client leaves out the gap after the last column, or pads the last batch, depending on its version."""
    if isinstance(path, Excerpt):
        data = np.fromfile(
            path.path, np.uint8, math.prod(tensor.shape) * tensor.dtype.itemsize, offset=path.start
        ).tobytes()
    elif not dump_fits(len(data := read_input(path)), tensor):
        raise BadInputError(f"{path} has {len(data)} bytes, which does not suit a tensor of shape {tensor.shape}")
    buffer = np.zeros(tensor.shape, tensor.dtype)
    buffer.view(np.uint8).reshape(-1)[: len(data)] = np.frombuffer(data[: buffer.nbytes], np.uint8)
    return buffer


def recorded_d(problem: GemmProblem, tensor: GemmTensor) -> NDArray[Any] | None:
    dump = dict(problem.contents).get(RECORDED_D)
    return None if dump is None or isinstance(dump, str) else tensor.elements(read_dump(dump, tensor))


def dump_fits(size: int, tensor: GemmTensor) -> bool:
    whole = math.prod(tensor.shape)
    counts = (whole, whole - tensor.leading + tensor.rows, tensor.batches * tensor.batch_stride or whole)
    return size in [count * tensor.dtype.itemsize for count in counts]


def _pattern(mode: str, tensor: GemmTensor) -> NDArray[Any]:
    if mode in CONSTANT_MODES:
        return np.array(CONSTANT_MODES[mode])
    if mode not in _PATTERNS:
        raise UnsupportedError(f"the init mode {mode} is not supported")
    _, column, row = np.indices(tensor.extents, sparse=True)
    values = _PATTERNS[mode](np.arange(math.prod(tensor.extents)).reshape(tensor.extents), column, row)
    if mode.startswith("serialdim") and tensor.dtype == np.float16:
        return values.astype(np.uint16).view(np.float16)  # the client stores the index as the bits
    return values.astype(np.float64)


def _choices(name: str, dtype: DType, kind: ProblemType, problem: GemmProblem) -> NDArray[Any]:
    compute = part_type(element_type(kind.compute_type).dtype)
    magnitudes: NDArray[Any]
    if name == "Metadata":
        return METADATA_BYTES
    if name.startswith("MXS"):
        return np.array([0.5, 1, 2])
    if name == "scaleAlphaVec" or (name in ("scaleA", "scaleB") and kind.use_scale_ab == "Vector"):
        magnitudes = np.array([1, 2])
    elif name.startswith("scale"):
        return np.array([_SCALARS[name] if is_float(compute) else -1])
    elif is_float(dtype):
        bits = min(
            _exact_bits(compute, kind, problem), _MOST_FRACTION_BITS[compute.itemsize], _stored_bits(name, dtype, kind)
        )
        magnitudes = 1 + np.arange(1 << bits) / (1 << bits)
    elif element_type(kind.d_type).dtype.itemsize == 1 and not is_float(compute):
        magnitudes = np.array([1] if name in ("A", "B") else range(1, 8))  # larger sums would all saturate
    else:
        magnitudes = np.arange(1, min(2 << _exact_bits(compute, kind, problem), 128))
    return np.concatenate([magnitudes, -magnitudes])


def _exact_bits(compute: DType, kind: ProblemType, problem: GemmProblem) -> int:
    """Fraction bits that each of A and B may have."""
    scale_bits = sum(_MX_SCALE_BITS for operand in "AB" if kind.mx_block(operand)) + _COMPLEX_BITS * kind.is_complex
    return max(0, (precision(compute) - 2 - problem.size.k.bit_length() - _EPILOGUE_BITS - scale_bits) // 2)


def _stored_bits(name: str, dtype: DType, kind: ProblemType) -> int:
    narrower = part_type(operand_type(name, kind)) if name in ("A", "B") else dtype
    return min(fraction_bits(dtype), fraction_bits(narrower))


def operand_type(name: str, kind: ProblemType) -> DType:
    """The type in which A or B is multiplied, if that is narrower than the one in which it is stored."""
    stored = element_type(kind.stored_type(name)).dtype
    multiplied = (kind.compute_input_type_a if name == "A" else kind.compute_input_type_b) or kind.compute_input_type
    if multiplied is None or stored.itemsize == 1:
        return stored
    narrower = min(stored, element_type(multiplied).dtype, key=lambda dtype: dtype.itemsize)
    if narrower != stored and not (is_float(narrower) and is_float(stored)):
        raise UnsupportedError(f"converting {name} to {multiplied} before multiplying is not supported")
    return narrower
