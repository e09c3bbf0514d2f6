"""Turns a launch of a compiled Triton kernel into a workload."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from difftest.codeobject.kernel import Kernel
from difftest.errors import BadInputError, UnsupportedError
from difftest.workload.arguments import NULL
from difftest.workload.dtypes import DTYPES, scalar_bytes
from difftest.workload.model import (
    ArgumentValue,
    Buffer,
    BufferPointer,
    Dispatch,
    Structure,
    Workload,
    check_total_size,
)
from difftest.workload.triton.tensors import Tensor, as_buffers, is_tensor

_SCALAR_NAMES = {"i1": "u8", "u1": "u8", "fp16": "f16", "fp32": "f32", "fp64": "f64"}

_Size = Annotated[int, msgspec.Meta(ge=0)]


class Metadata(msgspec.Struct, frozen=True):
    """What Triton saves beside a kernel, as far as a launch needs it."""

    name: str
    num_warps: int
    shared: int
    num_ctas: int = 1
    global_scratch_size: _Size | None = None
    profile_scratch_size: _Size | None = None


class Embedded(NamedTuple):
    """A structure that is passed by value, with a tensor's address in it."""

    before: bytes
    address_flags: int
    after: bytes


class Parameter(NamedTuple):
    name: str
    type: str | Embedded  # as Triton spells it: `*fp32`, `i32`
    value: Any = None

    @property
    def points(self) -> bool:
        return isinstance(self.type, Embedded) or self.type.startswith("*")


# Gives the buffers of a launch, and by a parameter's name where it points.
Memory = Callable[[Sequence[Parameter]], tuple[dict[str, Buffer], dict[str, BufferPointer]]]


def _host_memory(parameters: Sequence[Parameter]) -> tuple[dict[str, Buffer], dict[str, BufferPointer]]:
    return as_buffers({each.name: _tensor(each) for each in parameters if each.points and each.value is not None})


@dataclass(frozen=True)
class Compiled:
    kernel: Kernel
    metadata: Metadata

    @property
    def workgroup_size(self) -> int:
        return self.metadata.num_warps * self.kernel.wave_size

    def workload(self, grid: Sequence[int], parameters: Sequence[Parameter], memory: Memory = _host_memory) -> Workload:
        """It shares the tensors. An empty grid gives no dispatch."""
        if not 1 <= len(grid) <= 3 or min(grid) < 0:
            raise BadInputError(f"a grid is one to three sizes, not {grid!r}")
        x, y, z = [*map(operator.index, grid), 1, 1][:3]
        buffers, pointers = memory(parameters)
        args = [_argument(each, pointers.get(each.name)) for each in parameters]
        scratches = {"global": self.metadata.global_scratch_size, "profile": self.metadata.profile_scratch_size}
        for kind, size in list(scratches.items())[: len(self.kernel.explicit_arguments) - len(args)]:
            if size:
                buffers[f"{kind}-scratch"] = _scratch(x * y * z * size)
            args.append(BufferPointer(f"{kind}-scratch") if size else NULL)
        cluster = self.metadata.num_ctas
        shapes = (x * cluster, y, z), (self.workgroup_size, 1, 1)
        dispatch = Dispatch(self.kernel, *shapes, args, self.metadata.shared, (cluster, 1, 1))
        return Workload(self.kernel.name, buffers, [dispatch] if math.prod(grid) else [])


def _scratch(size: int) -> Buffer:
    check_total_size(size)
    try:
        return Buffer(np.zeros(size, np.uint8))
    except MemoryError as error:
        raise BadInputError(f"there is not enough memory for {size:,} bytes of Triton's scratch") from error


def _tensor(parameter: Parameter) -> Tensor:
    if not is_tensor(parameter.value):
        raise BadInputError(f"{parameter.name} must be an array or a CPU tensor, not {type(parameter.value).__name__}")
    return Tensor(parameter.value)


def _argument(parameter: Parameter, pointer: BufferPointer | None) -> ArgumentValue:
    kind = parameter.type
    if isinstance(kind, Embedded):
        if not pointer:  # an empty tensor has no address
            return kind.before + kind.address_flags.to_bytes(len(NULL), "little", signed=True) + kind.after
        return Structure([kind.before, BufferPointer(pointer.buffer, pointer.offset + kind.address_flags), kind.after])
    if parameter.points:
        return pointer or NULL
    if not isinstance(parameter.value, int | float | np.generic):
        raise BadInputError(f"{parameter.name} must be a number, not {type(parameter.value).__name__}")
    if kind == "bf16":  # Triton's launcher truncates
        return scalar_bytes(float(parameter.value), DTYPES["f32"])[2:]
    if (name := _SCALAR_NAMES.get(kind, kind)) not in DTYPES:
        raise UnsupportedError(f"{parameter.name}: arguments of Triton's type {kind} are not supported")
    try:
        return scalar_bytes(np.asarray(parameter.value).item(), DTYPES[name])
    except BadInputError as error:
        raise BadInputError(f"{parameter.name}: {error}") from error
