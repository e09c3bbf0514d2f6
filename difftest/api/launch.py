"""Launches a kernel on numpy arrays."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NotRequired, TypedDict, Unpack

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from difftest.api.options import settings_of
from difftest.codeobject import CodeObject, kernel
from difftest.codeobject.code_file import CodeFile, Container
from difftest.codeobject.lines import SourceLines
from difftest.errors import BadInputError, DifftestError
from difftest.machine.execution import execute
from difftest.machine.monitoring import Check
from difftest.machine.outcome import Finding, Run
from difftest.state.form import Arithmetic
from difftest.trace.header import Filter
from difftest.wording import wave_name
from difftest.workload.arguments import NULL
from difftest.workload.build import load_code
from difftest.workload.model import ArgumentValue, Buffer, BufferPointer, Dim3, Dispatch, Workload
from difftest.workload.reuse import delivering

Scalar = np.generic | bytes | None
Shape = int | Sequence[int]
FileName = str | os.PathLike[str]
Destination = bool | FileName  # of a trace; True keeps it in memory


class Grid(TypedDict):
    workgroups: Shape
    workgroup_size: Shape
    lds: NotRequired[int]
    cluster: NotRequired[Shape]


class EmulationOptions(TypedDict, total=False):
    hazards: bool | Sequence[Check]
    allow: Sequence[str]
    faults: Sequence[str]
    arithmetic: Arithmetic | None
    threads: int | None
    max_instructions: int | None


class LaunchOptions(EmulationOptions, total=False):
    trace: Destination
    filter: Filter | None


class _Keywords(Grid, LaunchOptions): ...


class KernelFaultError(DifftestError):
    """The kernel did not run to its end. `run` holds the finding, and the trace if one was asked for."""

    exit_status = 1

    def __init__(self, run: Run, dispatch: Dispatch) -> None:
        super().__init__(_placed(run.findings[0], dispatch))
        self.run = run


@dataclass(frozen=True)
class LoadedKernel:
    code: kernel.Kernel

    @property
    def name(self) -> str:
        return self.code.name

    def workload(self, *, args: Sequence[NDArray[Any] | Scalar] = (), **grid: Unpack[Grid]) -> Workload:
        """The launch as a workload, for `run` and `bisect`. It shares the arrays."""
        buffers, names, values = dict[str, Buffer](), dict[int, str](), list[ArgumentValue]()
        for index, argument in enumerate(args):
            if isinstance(argument, np.ndarray):
                name = names.setdefault(id(argument), f"arg{index}")
                buffers[name] = Buffer(_in_place(argument, index))
                values.append(BufferPointer(name))
            else:
                values.append(by_value(argument, index, "an array"))
        return Workload(self.name, buffers, [dispatch_of(self, values, **grid)])

    def launch(self, *, args: Sequence[NDArray[Any] | Scalar] = (), **keywords: Unpack[_Keywords]) -> Run:
        """Updates the arrays in place."""
        options: dict[str, Any] = {**keywords}
        grid = {name: options.pop(name) for name in Grid.__annotations__ if name in options}
        return launch(self.workload(args=args, **grid), **options)


Kernel = LoadedKernel  # its public name


def launch(
    workload: Workload, *, trace: Destination = False, filter: Filter | None = None, **options: Unpack[EmulationOptions]
) -> Run:
    with delivering(workload):
        run = traced(partial(execute, workload, settings_of(**options)), trace, filter)
    return heeded(run, lambda finding: workload.dispatches[finding.dispatch])


def heeded(run: Run, origin: Callable[[Finding], Dispatch]) -> Run:
    """Raises if the kernel stopped. Nobody looks for findings after an unchecked run, so its over-reads warn."""
    if run.printed:  # as it would from a GPU
        print(run.printed, end="", flush=True)
    if run.findings:
        raise KernelFaultError(run, origin(run.findings[0]))
    for finding in run.hazards.findings if run.hazards and not run.hazards.are_checked else ():
        if not finding.allowed:
            warnings.warn(_placed(finding, origin(finding)), RuntimeWarning, stacklevel=3)
    return run


def _placed(finding: Finding, dispatch: Dispatch) -> str:
    source = "" if finding.kind == "assertion" else SourceLines(dispatch.kernel.code_object).at(finding.pc)
    wave = wave_name(finding.dispatch, finding.workgroup, finding.wave)
    place = f"pc {finding.pc:#x}, `{finding.instruction}`, step {finding.step} of {wave}"
    return f"{source}: " * bool(source) + f"{finding.message} ({place})"


def traced(emulate: Callable[..., Run], trace: Destination, selection: Filter | None) -> Run:
    if not trace:
        return emulate()
    from difftest.machine.recorder import Collector, Recording  # pyarrow takes long to import
    from difftest.trace.reader import Trace
    from difftest.trace.writer import TraceWriter

    collector = Collector()
    sink = collector.open if trace is True else partial(TraceWriter, os.fspath(trace))
    run = emulate(recording=Recording(sink, selection or Filter()))
    return replace(run, trace=collector.trace() if trace is True else Trace.open(os.fspath(trace)))


def dispatch_of(
    kernel: Kernel, args: Sequence[Any], workgroups: Shape, workgroup_size: Shape, lds: int = 0, cluster: Shape = 1
) -> Dispatch:
    shapes = _dim3("workgroups", workgroups), _dim3("workgroup_size", workgroup_size)
    return Dispatch(kernel.code, *shapes, args, lds, _dim3("cluster", cluster))


def _dim3(name: str, shape: Shape) -> Dim3:
    if type(shape) is int:
        return shape, 1, 1
    sizes = np.array(shape, ndmin=1)
    if sizes.dtype.kind not in "iu" or sizes.ndim != 1 or not 1 <= len(sizes) <= 3:
        raise BadInputError(f"{name} must be one to three integers, not {shape!r}")
    x, y, z = [*sizes.tolist(), 1, 1][:3]
    return x, y, z


def _in_place(array: NDArray[Any], index: int) -> NDArray[Any]:
    """The kernel sees the array's bytes as they lie in memory."""
    if not array.dtype.isnative:
        raise BadInputError(f"argument {index} is big-endian; convert it with `astype`")
    if not array.flags.forc:
        raise BadInputError(f"argument {index} is not contiguous, so it cannot be updated in place; pass a copy")
    return array if array.flags.c_contiguous else array.T


def by_value(argument: object, index: int, for_memory: str) -> bytes:
    if not isinstance(argument, Scalar):
        raise BadInputError(
            f"argument {index} is a Python {type(argument).__name__}, which does not say what the kernel gets; "
            f"pass {for_memory}, a numpy scalar such as np.int32(n), bytes, or None for a null pointer"
        )
    return NULL if argument is None else argument.tobytes() if isinstance(argument, np.generic) else argument


class LoadedKernels(Mapping[str, Kernel]):
    def __init__(self, code: CodeFile) -> None:
        self._code = code

    @property
    def code_object(self) -> CodeObject:
        return self._code.code_object

    def __getitem__(self, name: str) -> Kernel:
        return Kernel(self._code[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._code)

    def __len__(self) -> int:
        return len(self._code)


def load(source: FileName | bytes, target: str | None = None, *, options: Sequence[str] = ()) -> LoadedKernels:
    """The kernels of a code object, a bundle, or a host's program, library or object file, by symbol or C++ name.

    With a `target`, the source may be a .s, .cl, .ll or .hip file; `options` then go to clang.
    """
    code = Container(source).open(target) if isinstance(source, bytes) else load_code(source, target, options)
    return LoadedKernels(code)
