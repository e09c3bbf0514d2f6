"""What the launches of one problem share: its buffers, its workspace, and its scalars as argument bytes."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Self, TypeVar

import numpy as np

from difftest.codeobject.metadata import Argument
from difftest.errors import BadInputError, UnsupportedError
from difftest.workload.arguments import NULL, argument_size
from difftest.workload.dtypes import DTYPES, scalar_bytes
from difftest.workload.fill import poisoned
from difftest.workload.model import MAX_WORKLOAD_BYTES, ArgumentValue, Buffer, BufferPointer
from difftest.workload.pages import untouched
from difftest.workload.tensile.activation import activation_code
from difftest.workload.tensile.library import Library
from difftest.workload.tensile.operands import operands
from difftest.workload.tensile.predicates import tile_counts
from difftest.workload.tensile.problem import MAX_BYTES, GemmProblem, GemmTensor, tensors_of
from difftest.workload.tensile.solution import DYNAMIC, ProblemType, Solution, element_type
from difftest.workload.tensile.storage import part_type

IN_D, SINGLE_BUFFER, MULTIPLE_BUFFERS, SINGLE_KERNEL = range(4)  # ways to add up the splits of K

# The host asks the device. A small odd number splits tiles between workgroups even in a small problem.
_STREAM_K_WORKGROUPS = 5
_WORK_QUEUES = 8  # of dynamic Stream-K; each needs a workgroup
_SYNCHRONIZER_WORDS = 40960 * 16  # as the host allocates

_ASSUMED_COMPUTE_UNITS = 64  # for tuning that the host derives from the device, on which no result depends

Field = BufferPointer | bytes
_Value = TypeVar("_Value", bound=ArgumentValue)


class Labelled(bytes):
    """An argument that states the problem. It has the name that a TENSILE_DB log gives it, in lower case."""

    label: str

    @classmethod
    def of(cls, label: str, data: bytes) -> Self:
        labelled = cls(data)
        labelled.label = label
        return labelled


def word(value: int) -> bytes:
    if not -(2**31) <= value < 2**32:
        raise BadInputError(f"{value} does not fit in a kernel argument of 32 bits")
    return (value % 2**32).to_bytes(4, "little")


@lru_cache(maxsize=256)
def _part_bytes(value: float, sign: float, type_name: str) -> bytes:
    """The sign tells the zeros apart."""
    return scalar_bytes(value, part_type(element_type(type_name).dtype))


def named_arguments(slots: list[Argument], known: Mapping[str, _Value | Callable[[], _Value]]) -> list[_Value]:
    """Functions stand for the values that allocate, or that exist for some kernels only."""
    args: list[_Value] = []
    for slot in slots:
        if slot.name not in known:
            raise UnsupportedError(f"the kernel argument {slot.name!r} is not supported")
        value = known[slot.name]
        args.append(value() if callable(value) else value)
        if argument_size(args[-1]) != slot.size:
            raise UnsupportedError(f"the kernel argument {slot.name!r} has an unexpected size, {slot.size} bytes")
    return args


def table(fields: Sequence[Field]) -> Buffer:
    """Arguments that lie end to end in device memory."""
    offsets = itertools.accumulate(map(argument_size, fields), initial=0)
    pointers = {
        offset: field for offset, field in zip(offsets, fields, strict=False) if isinstance(field, BufferPointer)
    }
    data = b"".join(NULL if isinstance(field, BufferPointer) else field for field in fields)
    return Buffer(np.frombuffer(data, np.uint8).copy(), pointers=pointers)


@dataclass
class Call:
    library: Library
    solution: Solution
    problem: GemmProblem
    suffix: str = ""  # tells apart the buffers of a group's members
    stream_k_workgroups: int | None = None  # if the host has chosen
    compute_units: int | None = None  # of the device, if there is one
    _scratch: dict[str, Buffer] = field(default_factory=dict)

    @property
    def kind(self) -> ProblemType:
        return self.solution.problem_type

    @property
    def assumed_compute_units(self) -> int:
        return self.compute_units or self.solution.hardware("CUCount") or _ASSUMED_COMPUTE_UNITS

    @cached_property
    def tensors(self) -> dict[str, GemmTensor]:
        return tensors_of(self.kind, self.problem)

    @property
    def tiles(self) -> tuple[int, int, int]:
        return tile_counts(self.solution, self.problem.size)

    @property
    def persistent_workgroups(self) -> int:
        """Those that share out the work, in any mode of Stream-K. They fill whole clusters."""
        mapping, (x, y, batch) = self.solution.size_mapping, self.tiles
        width, height, _ = mapping.cluster
        clusters = -(-(_WORK_QUEUES if mapping.stream_k == DYNAMIC else _STREAM_K_WORKGROUPS) // (width * height))
        if mapping.whole_tiles_only or mapping.stream_k == DYNAMIC:
            clusters = min(clusters, -(-x // width) * -(-y // height) * batch)
        if self.problem.windows is not None:  # a tile can only run alone if it shares no workgroup
            clusters = x * y * batch
        return self.stream_k_workgroups or clusters * width * height

    @property
    def accumulation(self) -> int | None:
        """None where K is not split."""
        mapping = self.solution.size_mapping
        if mapping.splits == 1:
            return None
        d_holds_partial_sums = self.kind.compute_type == self.kind.d_type and self.kind.activation_type == "None"
        if mapping.global_accumulation == SINGLE_BUFFER and d_holds_partial_sums:
            return IN_D
        return mapping.global_accumulation

    def buffers(self) -> dict[str, Buffer]:
        """Call it last: scratch buffers come into being as arguments point to them."""
        buffers = operands(self.kind, self.problem) | self._scratch
        return {name + self.suffix: buffer for name, buffer in buffers.items()}

    def pointer(self, name: str) -> Field:
        if name == "C" and self.problem.in_place:
            name = "D"
        return BufferPointer(name + self.suffix) if name in self.tensors else NULL

    def matrix(self, name: str) -> Field:
        """The argument for A, B, C or D: its address, or that of an array with the address of each batch."""
        start = self.pointer(name)
        if self.kind.strided_batched or not isinstance(start, BufferPointer):
            return start
        tensor = self.tensors[name]
        step = tensor.batch_stride * tensor.dtype.itemsize
        # In reverse, so that a kernel which strides from the first pointer is caught.
        batches = [BufferPointer(start.buffer, batch * step) for batch in reversed(range(tensor.batches))]
        self._scratch[f"batch{name}"] = table(batches)
        return BufferPointer(f"batch{name}{self.suffix}")

    def strides(self, name: str) -> list[bytes]:
        if name == "workspace":
            return [word(self.problem.size.m), word(self.problem.size.m * self.problem.size.n)]
        strides = self.tensors[name].leading, self.tensors[name].batch_stride
        return [Labelled.of(f"stride{name.lower()}{axis}", word(each)) for axis, each in enumerate(strides, 1)]

    def sizes(self) -> list[bytes]:
        return [Labelled.of(f"size_{axis}", word(extent)) for axis, extent in enumerate(self.problem.size)]

    def factors(self, fills_dword: bool = True) -> list[bytes]:
        """Alpha and beta."""
        values = {"alpha": self.problem.alpha, "beta": self.problem.beta}
        return [Labelled.of(name, self.scalar(value, fills_dword)) for name, value in values.items()]

    def workspace(self) -> BufferPointer:
        if "workspace" not in self._scratch:
            dtype = part_type(element_type(self.kind.compute_type).dtype)
            count = self._workspace_elements() * (1 + self.kind.is_complex)
            written = count if self.problem.windows is None else 1  # no memory for the tiles that do not run
            if written * dtype.itemsize > MAX_WORKLOAD_BYTES or count * dtype.itemsize > MAX_BYTES:
                raise BadInputError(
                    f"the problem needs a workspace of {count * dtype.itemsize:,} bytes, which is too large"
                )
            data = poisoned(dtype, (count,)) if written == count else untouched((count,), dtype)
            data[:1] = poisoned(dtype, (1,))  # the checks would fill their copy of a buffer that starts with 0
            self._scratch["workspace"] = Buffer(data, unwritten=True)
        return BufferPointer("workspace" + self.suffix)

    def synchronizer(self) -> BufferPointer:
        if "synchronizer" not in self._scratch:
            self._scratch["synchronizer"] = Buffer(np.zeros(_SYNCHRONIZER_WORDS, DTYPES["u32"]))
        return BufferPointer("synchronizer" + self.suffix)

    def scalar(self, value: complex, fills_dword: bool = True) -> bytes:
        """For an assembly kernel, an f16 fills both halves of its dword."""
        parts = (value.real, value.imag)[: 1 + self.kind.is_complex]
        data = b"".join([_part_bytes(part, math.copysign(1, part), self.kind.compute_type) for part in parts])
        return data * 2 if fills_dword and self.kind.compute_type == "Half" else data

    def rounding_seed(self) -> bytes:
        return word(self.problem.seed % 2**32)

    def activation_arguments(self) -> list[bytes]:
        values = self.problem.activation_arguments[: self.kind.activation_arg_length]
        return [Labelled.of(f"activation_{place}", self.scalar(value)) for place, value in enumerate(values)]

    def activation_code(self) -> bytes:
        return Labelled.of("activationtype", word(activation_code(self.problem.activation, self.kind)))

    def bias_stride(self) -> bytes:
        return Labelled.of("stridebias", word(self.tensors["bias"].batch_stride if "bias" in self.tensors else 0))

    @property
    def bias_type(self) -> str:
        """With a null bias, the host still names a type."""
        return self.problem.bias_type or (self.kind.bias_types or (self.kind.compute_type,))[0]

    def _workspace_elements(self) -> int:
        mapping, (m, n, batch, _) = self.solution.size_mapping, self.problem.size
        tile = mapping.macro_tile[0] * mapping.macro_tile[1]
        if mapping.stream_k:
            return self.persistent_workgroups * tile
        if self.accumulation == SINGLE_KERNEL:
            return math.prod(self.tiles) * tile * mapping.splits
        partial_bias = {"A": m, "B": n}.get(self.kind.gradient_source or "", 0)
        return (m * n * batch + partial_bias) * mapping.splits
