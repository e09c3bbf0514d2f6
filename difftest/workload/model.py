"""A workload: buffers, and the dispatches that run on them in order."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from difftest.codeobject.kernel import Kernel
from difftest.errors import BadInputError
from difftest.state.form import Arithmetic
from difftest.workload.pages import aligned_copy
from difftest.workload.reach import Reach
from difftest.workload.tolerance import Tolerance

Dim3 = tuple[int, int, int]

MAX_WORKLOAD_BYTES = 16 << 30


def check_total_size(size: int) -> None:
    if size > MAX_WORKLOAD_BYTES:
        raise BadInputError(
            f"{size:,} bytes is too large; a workload's buffers hold {MAX_WORKLOAD_BYTES >> 30} GiB at most"
        )


@dataclass(frozen=True)
class BufferPointer:
    """The guest address of a byte in a named buffer."""

    buffer: str
    offset: int = 0


@dataclass(frozen=True)
class Structure:
    """An argument that is passed by value and holds pointers. Its fields lie end to end."""

    fields: Sequence[BufferPointer | bytes]
    whole_segment: bool = False  # it stands for all explicit arguments, whatever the metadata lists


ArgumentValue = BufferPointer | Structure | bytes


@dataclass(frozen=True)
class Expectation:
    values: NDArray[Any]  # in the buffer's dtype and shape
    tolerance: Tolerance


class LastRun(NamedTuple):
    before: NDArray[Any]
    after: NDArray[Any]


@dataclass
class Buffer:
    data: NDArray[Any]  # C-contiguous and writable; a run updates it in place
    address: int | None = None  # None leaves the choice to the machine
    pointers: dict[int, BufferPointer] = field(default_factory=dict)  # by byte offset; filled in before a run
    expect: Expectation | None = None
    unwritten: bool = False  # it starts as poison, which the kernel must not use
    # These tie it to the caller's array, so no copy has them. reuse.py keeps them.
    stands_for: NDArray[Any] | None = field(default=None, init=False, repr=False)  # if `data` is poison in its place
    last_run: LastRun | None = field(default=None, init=False, repr=False)  # if that changed `data`
    is_shared: bool = False  # the host may read and write it at any time
    symbol: str | None = None  # of the device variable that it stands for

    def copy(self) -> "Buffer":
        data = aligned_copy(self.data)
        return Buffer(data, self.address, self.pointers, self.expect, self.unwritten, self.is_shared, self.symbol)


class DispatchShape(NamedTuple):
    """All of a `Dispatch` but its arguments."""

    kernel: Kernel
    workgroups: Dim3
    workgroup_size: Dim3
    lds: int
    cluster: Dim3
    work_items: Dim3 | None
    scratch: int | None


_SHAPE_OF = operator.attrgetter(*DispatchShape._fields)


@dataclass(frozen=True)
class Dispatch:
    kernel: Kernel
    workgroups: Dim3
    workgroup_size: Dim3
    args: Sequence[ArgumentValue]  # one for each explicit argument of the kernel
    lds: int = 0  # dynamic LDS bytes
    cluster: Dim3 = (1, 1, 1)  # workgroups in a cluster
    work_items: Dim3 | None = None  # the grid ends here, even in the middle of a workgroup
    scratch: int | None = None  # bytes for each lane, if the kernel has a dynamic stack

    @property
    def shape(self) -> DispatchShape:
        return tuple.__new__(DispatchShape, _SHAPE_OF(self))  # `_make` takes twice as long, for each launch

    @property
    def grid(self) -> Dim3:
        """In work-items."""
        x, y, z = map(operator.mul, self.workgroups, self.workgroup_size)
        most_x, most_y, most_z = self.work_items or (x, y, z)
        return min(x, most_x), min(y, most_y), min(z, most_z)

    @property
    def is_partial(self) -> bool:
        return any(map(operator.mod, self.grid, self.workgroup_size))


def covering_workgroups(work_items: Dim3, workgroup_size: Dim3) -> Dim3:
    (x, y, z), (width, height, depth) = work_items, workgroup_size
    return -(-x // (width or 1)), -(-y // (height or 1)), -(-z // (depth or 1))


@dataclass
class Workload:
    name: str
    buffers: dict[str, Buffer]
    dispatches: list[Dispatch]
    files: tuple[Path, ...] = ()  # those that it was read from, which no output may replace
    arithmetic: Arithmetic = "exact"
    allow: tuple[str, ...] = ()  # findings that do not fail
    reach: Reach | None = None  # if it was read from files: those that a report on it may quote
    is_disposable: bool = False  # no caller holds it, so a run need not keep its start

    def copy(self) -> "Workload":
        """With buffers of its own, so that running it leaves this one as it is."""
        return replace(self, buffers={name: buffer.copy() for name, buffer in self.buffers.items()})

    def with_dispatch(self, number: int, **changes: Any) -> "Workload":
        """Other values for some fields of one dispatch, on the same buffers."""
        dispatches = list(self.dispatches)
        dispatches[number] = replace(dispatches[number], **changes)
        return replace(self, dispatches=dispatches)

    def with_kernel(self, number: int, kernel: Kernel) -> "Workload":
        return self.with_dispatch(number, kernel=kernel)
