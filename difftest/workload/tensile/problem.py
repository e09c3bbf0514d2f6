"""One GEMM to solve, D = activation(alpha * A B + beta * C + bias), and where its tensors lie in memory."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from difftest.errors import BadInputError, UnsupportedError
from difftest.workload.dtypes import DType
from difftest.workload.tensile.solution import ProblemType, element_type

MAX_BYTES = 1 << 39  # that the tensors of a problem span; no GPU has more
MX_STEP = 128  # elements of K in a matrix instruction that takes block scales
K_FOR_METADATA_BYTE = 8

_PACKED_PADDING_UNIT = 16  # elements of 4 or 6 bits that fill whole dwords


class Size(NamedTuple):
    m: int
    n: int
    batch: int
    k: int

    @classmethod
    def parse(cls, text: str) -> Self:
        fields = [field.strip() for field in text.split(",")]
        if len(fields) != 4 or not all(field.isascii() and field.isdigit() and len(field) < 11 for field in fields):
            raise BadInputError(f"{text!r} is not a size; write M,N,BATCH,K, as in 64,64,1,512")
        return cls(*map(int, fields))

    def __str__(self) -> str:
        return ",".join(map(str, self))


class GemmWindow(NamedTuple):
    """A block of D."""

    batch: range
    n: range
    m: range

    @classmethod
    def whole(cls, size: Size) -> Self:
        return cls(range(size.batch), range(size.n), range(size.m))

    def size(self, k: int) -> Size:
        return Size(len(self.m), len(self.n), len(self.batch), k)


class Strides(NamedTuple):
    """In elements. None leaves no gap."""

    tensor: str
    leading: int | None = None
    batch: int | None = None


class Excerpt(NamedTuple):
    """A tensor's bytes, in a file that holds more."""

    path: Path
    start: int


@dataclass(frozen=True, kw_only=True)
class GemmProblem:
    size: Size
    alpha: complex
    beta: complex
    padding: int = 0  # added to each leading dimension that `strides` leaves open
    strides: tuple[Strides, ...] = ()
    bias_type: str | None = None  # None passes a null pointer
    scales: frozenset[str] = frozenset()  # those that are not null
    along_n: bool = False  # the direction of bias and scaleAlphaVec, where the kernel takes either
    activation: str = "none"
    activation_arguments: tuple[float, float] = (0.0, 0.0)
    in_place: bool = False  # C is D
    contents: tuple[tuple[str, str | Path | Excerpt], ...] = ()  # by tensor: a client's init mode, or raw bytes
    seed: int = 0
    windows: tuple[GemmWindow, ...] | None = None  # if only these are computed, tensors hold only what they need


@dataclass(frozen=True)
class GemmTensor:
    """Column-major, as all of TensileLite's are. A vector is one column."""

    type_name: str
    rows: int
    columns: int
    batches: int
    leading: int
    batch_stride: int

    @cached_property
    def dtype(self) -> DType:
        return element_type(self.type_name).dtype

    @property
    def extents(self) -> tuple[int, int, int]:
        return self.batches, self.columns, self.rows

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """Of the buffer, gaps included."""
        if self.batches == 1 or self.batch_stride == self.columns * self.leading:
            return self.batches, self.columns, self.leading
        return ((self.batches - 1) * self.batch_stride + self.columns * self.leading,)

    def elements(self, buffer: NDArray[Any]) -> NDArray[Any]:
        """A view of a buffer that leaves out the gaps, indexed by batch, column and row."""
        steps = [step * self.dtype.itemsize for step in (self.batch_stride, self.leading, 1)]
        return np.ndarray(self.extents, self.dtype, buffer.view(np.uint8).data, strides=steps)

    def place_of(self, offsets: NDArray[np.int64]) -> list[NDArray[np.int64]]:
        """The batch, column and row of the elements at these offsets, or else of the last before them."""
        steps, place = (self.batch_stride, self.leading, 1), [0 * offsets] * 3
        for axis in sorted(filter(steps.__getitem__, range(3)), key=lambda axis: -steps[axis]):
            place[axis] = np.minimum(offsets // steps[axis], self.extents[axis] - 1)
            offsets = offsets - place[axis] * steps[axis]
        return place


def tensors_of(kind: ProblemType, problem: GemmProblem) -> dict[str, GemmTensor]:
    """Every tensor that the launch passes, by the name of its buffer."""
    return _tensors_of(kind, problem).copy()


@lru_cache(maxsize=32)
def _tensors_of(kind: ProblemType, problem: GemmProblem) -> dict[str, GemmTensor]:
    m, n, batch, k = problem.size
    given = {strides.tensor: strides for strides in problem.strides}

    def matrix(name: str, type_name: str, rows: int, columns: int) -> GemmTensor:
        _, leading, batch_stride = given.get(name, Strides(name))
        padding = problem.padding * (_PACKED_PADDING_UNIT if element_type(type_name).packed_bits else 1)
        leading = rows + padding if leading is None else leading
        batch_stride = leading * columns if batch_stride is None else batch_stride
        if leading < rows:
            raise BadInputError(f"{name} has {rows} rows, so its leading dimension cannot be {leading}")
        return GemmTensor(type_name, rows, columns, batch, leading, batch_stride)

    def gapless(name: str, type_name: str, rows: int, columns: int) -> GemmTensor:
        """The host lays these out itself. Batches may share one."""
        _, leading, batch_stride = given.get(name, Strides(name))
        if leading not in (None, rows) or (batch > 1 and batch_stride not in (None, 0, rows * columns)):
            raise UnsupportedError(f"gaps in {name} are not supported for this solution")
        return GemmTensor(
            type_name, rows, columns, batch, rows, rows * columns if batch_stride is None else batch_stride
        )

    def with_companions(operand: str, free: int) -> dict[str, GemmTensor]:
        def oriented(depth: int) -> tuple[int, int]:
            return (depth, free) if kind.is_k_major(operand) else (free, depth)

        is_sparse = kind.sparse_operand == operand
        layout = gapless if kind.swizzles(operand) or (is_sparse and kind.is_k_major(operand)) else matrix
        found = {operand: layout(operand, kind.stored_type(operand), *oriented(k // 2 if is_sparse else k))}
        if is_sparse:
            found["Metadata"] = gapless("Metadata", "Int8", k // K_FOR_METADATA_BYTE, free)
        if block := kind.mx_block(operand):
            name = f"MXS{operand}"
            found[name] = gapless(name, kind.mx_type(operand), *oriented((k + -k % MX_STEP) // block))
        return found

    def vector(type_name: str, length: int, batch_stride: int = 0) -> GemmTensor:
        return GemmTensor(type_name, length, 1, batch if batch_stride else 1, max(length, batch_stride), batch_stride)

    def length_along(direction: int) -> int:
        return n if runs_along_n(direction, problem) else m

    tensors = {
        **with_companions("A", m),
        **with_companions("B", n),
        "C": matrix("C", kind.c_type, m, n),
        "D": matrix("D", kind.d_type, m, n),
    }
    if kind.use_e:
        tensors["E"] = matrix("E", kind.e_type or kind.compute_type, m, n)
    if problem.bias_type and kind.gradient_source:
        tensors["bias"] = vector(problem.bias_type, n if kind.gradient_source == "B" else m)
    elif problem.bias_type:
        stride = given.get("bias", Strides("bias")).batch
        length = length_along(kind.use_bias)
        padded_stride = length + problem.padding if problem.padding else 0
        tensors["bias"] = vector(problem.bias_type, length, padded_stride if stride is None else stride)
    lengths = {"scaleAlphaVec": length_along(kind.use_scale_alpha_vec)}
    lengths |= {"scaleA": m, "scaleB": n} if kind.use_scale_ab == "Vector" else {}
    tensors |= {name: vector(kind.compute_type, lengths.get(name, 1)) for name in sorted(problem.scales)}
    if kind.output_amax_d:
        tensors["amax"] = vector(kind.compute_type, 1)
    return tensors


def output_names(kind: ProblemType) -> set[str]:
    """Of the tensors that a kernel writes, if it has them."""
    return {"D", "amax", "bias" if kind.use_gradient else "E"}


def runs_along_n(direction: int, problem: GemmProblem) -> bool:
    return direction == 2 or (direction == 3 and problem.along_n)


def check_size(tensors: Iterable[GemmTensor]) -> None:
    size = sum(math.prod(tensor.shape) * tensor.dtype.itemsize for tensor in tensors)
    if size > MAX_BYTES:
        raise BadInputError(f"the problem's tensors span {size:,} bytes; the limit is {MAX_BYTES >> 30} GiB")
