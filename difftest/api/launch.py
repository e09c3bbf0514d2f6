"""Launches a kernel on numpy arrays."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from difftest.codeobject import CodeObject, kernel, load_code_object
from difftest.codeobject.lines import SourceLines
from difftest.errors import BadInputError, DifftestError
from difftest.machine import execute
from difftest.machine.outcome import Run
from difftest.machine.settings import Settings
from difftest.state.form import Arithmetic
from difftest.trace.header import Filter
from difftest.wording import wave_name
from difftest.workload.arguments import NULL
from difftest.workload.build import load_code
from difftest.workload.model import ArgumentValue, Buffer, Dim3, Dispatch, Pointer, Workload

if TYPE_CHECKING:
    from difftest.trace.reader import Trace

Argument = NDArray[Any] | np.generic | bytes | None
Shape = int | Sequence[int]


class LaunchOptions(TypedDict, total=False):
    """The keywords of `launch`."""

    trace: bool | str | os.PathLike[str]
    filter: Filter | None
    faults: Sequence[str]
    arithmetic: Arithmetic
    threads: int | None
    max_instructions: int | None


class KernelFaultError(DifftestError):
    """The kernel did not run to its end. `run` holds the finding, and the trace if one was asked for."""

    exit_status = 1

    def __init__(self, run: Run, source: str = "") -> None:
        first = run.findings[0]
        wave = wave_name(first.dispatch, first.workgroup, first.wave)
        place = f"pc {first.pc:#x}, `{first.instruction}`, step {first.step} of {wave}"
        super().__init__(f"{source}: " * bool(source) + f"{first.message} ({place})")
        self.run = run


@dataclass(frozen=True)
class Kernel:
    code: kernel.Kernel

    @property
    def name(self) -> str:
        return self.code.name

    def workload(
        self, *, workgroups: Shape, workgroup_size: Shape, args: Sequence[Argument], lds: int = 0, cluster: Shape = 1
    ) -> Workload:
        """The launch as a workload, for `run` and `bisect`. It shares the arrays."""
        buffers: dict[str, Buffer] = {}
        names: dict[int, str] = {}
        values: list[ArgumentValue] = []
        for index, argument in enumerate(args):
            if isinstance(argument, np.ndarray):
                name = names.setdefault(id(argument), f"arg{index}")
                buffers[name] = Buffer(_in_place(argument, index))
                values.append(Pointer(name))
            else:
                values.append(_by_value(argument, index))
        shapes = _dim3("workgroups", workgroups), _dim3("workgroup_size", workgroup_size)
        return Workload(self.name, buffers, [Dispatch(self.code, *shapes, values, lds, _dim3("cluster", cluster))])

    def launch(
        self,
        *,
        workgroups: Shape,
        workgroup_size: Shape,
        args: Sequence[Argument] = (),
        lds: int = 0,
        cluster: Shape = 1,
        **options: Unpack[LaunchOptions],
    ) -> Run:
        """Updates the arrays in place."""
        workload = self.workload(
            workgroups=workgroups, workgroup_size=workgroup_size, args=args, lds=lds, cluster=cluster
        )
        return launch(workload, **options)


def launch(
    workload: Workload,
    *,
    trace: bool | str | os.PathLike[str] = False,
    filter: Filter | None = None,
    faults: Sequence[str] = (),
    arithmetic: Arithmetic | None = None,
    threads: int | None = None,
    max_instructions: int | None = None,
) -> Run:
    """`trace` is True to keep the trace in memory, or the file to write it to."""
    settings = Settings(faults=faults, arithmetic=arithmetic, threads=threads, max_instructions=max_instructions)
    emulate = partial(execute, workload, settings)
    outcome, recorded = _recorded(emulate, trace, filter or Filter()) if trace else (emulate(), None)
    run = replace(outcome, trace=recorded)
    for finding in run.findings:
        lines = SourceLines(workload.dispatches[finding.dispatch].kernel.code_object)
        raise KernelFaultError(run, lines.at(finding.pc))
    return run


def _recorded(emulate: "partial[Run]", trace: bool | str | os.PathLike[str], selection: Filter) -> "tuple[Run, Trace]":
    from difftest.machine.recorder import Collector, Recording
    from difftest.trace.reader import Trace
    from difftest.trace.writer import TraceWriter

    if isinstance(trace, bool):
        collector = Collector()
        return emulate(recording=Recording(collector.open, selection)), collector.trace()
    return emulate(recording=Recording(partial(TraceWriter, os.fspath(trace)), selection)), Trace.open(os.fspath(trace))


def _dim3(name: str, shape: Shape) -> Dim3:
    sizes = np.atleast_1d(shape)
    if sizes.dtype.kind not in "iu" or sizes.ndim != 1 or not 1 <= len(sizes) <= 3:
        raise BadInputError(f"{name} must be one to three integers, not {shape!r}")
    x, y, z = [*map(int, sizes), 1, 1][:3]
    return x, y, z


def _in_place(array: NDArray[Any], index: int) -> NDArray[Any]:
    """The kernel sees the array's bytes as they lie in memory."""
    if not array.dtype.isnative:
        raise BadInputError(f"argument {index} is big-endian; convert it with `astype`")
    if not array.flags.forc:
        raise BadInputError(f"argument {index} is not contiguous, so it cannot be updated in place; pass a copy")
    return array if array.flags.c_contiguous else array.T


def _by_value(argument: object, index: int) -> bytes:
    if argument is None:
        return NULL
    if isinstance(argument, np.generic):
        return argument.tobytes()
    if not isinstance(argument, bytes):
        raise BadInputError(
            f"argument {index} is a Python {type(argument).__name__}, which does not say what the kernel gets; "
            "pass an array, a numpy scalar such as np.int32(n), bytes, or None for a null pointer"
        )
    return argument


class Kernels(Mapping[str, Kernel]):
    def __init__(self, code_object: CodeObject) -> None:
        self.code_object = code_object

    def __getitem__(self, name: str) -> Kernel:
        return Kernel(self.code_object.kernels[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self.code_object.kernels)

    def __len__(self) -> int:
        return len(self.code_object.kernels)


def load(source: str | os.PathLike[str] | bytes, target: str | None = None, *, options: Sequence[str] = ()) -> Kernels:
    """The kernels of a code object or bundle, by name.

    With the `build` extra and `target`, the source may be a .s, .cl or .ll file; `options` then go to clang.
    """
    return Kernels(
        load_code_object(source, target) if isinstance(source, bytes) else load_code(source, target, options)
    )
