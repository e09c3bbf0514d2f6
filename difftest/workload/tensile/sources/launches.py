"""The launches that TensileLite prints under TENSILE_DB=0x40, replayed with their exact arguments and grids."""

import math
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from difftest.errors import BadInputError, UnsupportedError
from difftest.workload.arguments import NULL, POINTER_BYTES
from difftest.workload.model import Dim3, Dispatch, Structure, Workload
from difftest.workload.tensile.activation import activation_with_code
from difftest.workload.tensile.call import Call, Field
from difftest.workload.tensile.case import with_tuning
from difftest.workload.tensile.library import Library
from difftest.workload.tensile.predicates import activations
from difftest.workload.tensile.problem import Problem, Size, Strides
from difftest.workload.tensile.solution import Solution, bias_type_with_code, element_type
from difftest.workload.tensile.sources.captured import Captured

_KERNEL = re.compile(r"(?<!\S)Kernel (\w+)\s*$")
_TRIPLE = r"\((\d{1,10}), (\d{1,10}), (\d{1,10})\)"
_GRID = re.compile(rf"l{_TRIPLE} x g{_TRIPLE}")
_ARGUMENT = re.compile(r"\[(\d{1,4})\.\.(\d{1,4})\] (?:<padding>|(\w+):((?: [0-9a-fA-F]{2}\b)*))")

_GEMM_NAME = re.compile(r"Cijk_A\w{3}_B\w{3}_|Custom_")
_AFTER_GEMM = re.compile(r"Cijk_.*PostGSU|Dijk_")
_BEFORE_GEMM = re.compile(r"Cijk_")

# By the log's names, in lower case.
_TENSORS = {name.lower(): name for name in ("A", "B", "C", "D", "E", "bias")} | {"dstd": "D", "addramaxout": "amax"}
_TENSORS |= {f"scale{name.lower()}": f"scale{name}" for name in ("A", "B", "C", "D", "AlphaVec")}
_WORKSPACE = ("ws", "ws_d", "ws_c", "ws_bias", "amaxws")
_SYNCHRONIZER = ("flags", "synchronizer", "amaxsync")
_POINTERS = {*_TENSORS, *_WORKSPACE, *_SYNCHRONIZER}
_WIDE_SCALAR = re.compile(r"|alpha|beta|activation_\d")
_SPLIT_BITS = {0: 8, 1: 14, 2: 14, 3: 12}  # by KernArgsVersion


@dataclass(frozen=True)
class _Launch:
    kernel: str
    workgroup_size: Dim3
    workgroups: Dim3
    arguments: tuple[tuple[str, bytes], ...] = ()  # end to end; padding has no name


@dataclass(frozen=True)
class LoggedCall(Captured):
    """A GEMM launch and the helper launches around it."""

    gemm: _Launch = field(repr=False)
    launches: tuple[_Launch, ...]

    def tuned(self, solution: Solution) -> Solution:
        bits = _SPLIT_BITS.get(solution.internal_args_support.version, 0)
        return with_tuning(solution, _number(self._values().get("internalargs", b"")) % (1 << bits))

    def problem_for(self, solution: Solution, seed: int) -> Problem:
        values, kind = self._values(), solution.problem_type
        if kind.grouped_gemm or _number(values.get("gemm_count", b"\1")) != 1:
            raise UnsupportedError("a log does not hold the arguments of a grouped GEMM or of batched pointers")

        def scalar(name: str) -> float:
            return (
                float(np.frombuffer(values[name], element_type(kind.compute_type).dtype, 1)[0]) if name in values else 0
            )

        def strides(name: str) -> Strides:
            keys = [f"stride{name.lower()}{axis}" for axis in (1, 2)]
            if keys[0] not in values and name in "CDE":  # the kernels then see the workspace's, which has no gaps
                return Strides(name)
            return Strides(name, *(_number(values[key]) for key in keys))

        passed = {_TENSORS[name] for name, value in values.items() if name in _TENSORS and value != NULL}
        with self.blaming():
            if kind.chooses_activation:
                activation = activation_with_code(_number(values["activationtype"]), kind)
            else:
                activation = activations(solution)[0]
            if "bias" in passed and "bias_type" not in values:
                raise UnsupportedError("a log does not give the type of a bias gradient of D")
            return Problem(
                size=Size(*(_number(values[f"size_{axis}"]) for axis in range(4))),
                alpha=scalar("alpha"),
                beta=scalar("beta"),
                strides=(*map(strides, "ABCDE"), Strides("bias", None, _number(values.get("stridebias", b"")))),
                bias_type=bias_type_with_code(_number(values["bias_type"])) if "bias" in passed else None,
                scales=kind.scales & passed,
                along_n=_number(values.get("factordim", b"")) == 1,
                activation=activation,
                activation_arguments=(scalar("activation_0"), scalar("activation_1")),
                in_place=values.get("c") == (values.get("dstd") or values["d"]),
                seed=seed,
            )

    def solve(self, library: Library, solution: Solution, problem: Problem, name: str) -> Workload:
        call = Call(library, solution, problem, stream_k_workgroups=math.prod(self.gemm.workgroups))
        dispatches = []
        for launch in self.launches:
            kernel = library.kernel(solution) if launch is self.gemm else library.helper(solution, launch.kernel)
            logged = sum(len(value) for _, value in launch.arguments)
            needed = max((slot.offset + slot.size for slot in kernel.explicit_arguments), default=0)
            with self.blaming():
                if logged < needed:
                    raise BadInputError(f"the log holds {logged} of the {needed} argument bytes of {launch.kernel}")
            fields = [_field(call, name, value) for name, value in launch.arguments]
            x, y, *_ = solution.size_mapping.cluster_dim if launch is self.gemm else (1, 1)
            args = [Structure(fields, whole_segment=True)]
            dispatches.append(Dispatch(kernel, launch.workgroups, launch.workgroup_size, args, cluster=(x, y, 1)))
        return Workload(name, call.buffers(), dispatches)

    def _values(self) -> dict[str, bytes]:
        """The GEMM's arguments win, then later launches': beta-only passes some strides as 0."""
        return {name: value for launch in (*self.launches, self.gemm) for name, value in launch.arguments}


def read_launch_log(path: Path, text: str) -> list[LoggedCall]:
    """A call that the application repeats, perhaps on other buffers, is taken once."""
    calls: list[LoggedCall] = []
    before: tuple[_Launch, ...] = ()
    for line, launch in _launches(path, text):
        if _GEMM_NAME.match(launch.kernel) or "size_3" in dict(launch.arguments):
            calls.append(LoggedCall(path, line, launch, (*before, launch)))
            before = ()
        elif _AFTER_GEMM.match(launch.kernel):
            calls[-1:] = [replace(call, launches=(*call.launches, launch)) for call in calls[-1:]]
        elif _BEFORE_GEMM.match(launch.kernel):
            before = (launch,)
    distinct: dict[object, LoggedCall] = {}
    for call in calls:
        distinct.setdefault(_without_addresses(call), call)
    return list(distinct.values())


def _launches(path: Path, text: str) -> list[tuple[int, _Launch]]:
    launches: list[tuple[int, _Launch]] = []
    heading: tuple[int, str] | None = None
    for number, line in enumerate(text.splitlines(), 1):
        if match := _KERNEL.search(line):
            heading = number, match[1]
        elif heading and (match := _GRID.search(line)):
            a, b, c, x, y, z = map(int, match.groups())
            launches.append((heading[0], _Launch(heading[1], (a, b, c), (x, y, z))))
            heading = None
        elif launches and (match := _ARGUMENT.search(line)):
            start, launch = launches[-1]
            offset, size = int(match[1]), int(match[2]) - int(match[1]) + 1
            expected = sum(len(value) for _, value in launch.arguments)
            if offset < expected:  # a grouped GEMM's table, which is printed apart from any launch
                continue
            value = bytes.fromhex(match[4]) if match[3] else bytes(max(size, 0))
            if offset > expected or len(value) != size:
                raise BadInputError(f"{path}:{number}: argument bytes are missing; is the log mixed from two threads?")
            launches[-1] = start, replace(launch, arguments=(*launch.arguments, ((match[3] or "").lower(), value)))
    return launches


def _without_addresses(call: LoggedCall) -> object:
    numbering = {NULL: 0}
    return tuple(
        (
            launch.kernel,
            launch.workgroups,
            name,
            numbering.setdefault(value, len(numbering)) if name in _POINTERS else value,
        )
        for launch in call.launches
        for name, value in launch.arguments or [("", b"")]
    )


def _field(call: Call, name: str, value: bytes) -> Field:
    if len(value) != POINTER_BYTES or value == NULL or _WIDE_SCALAR.fullmatch(name):
        return value
    if name not in _POINTERS:
        raise UnsupportedError(f"the kernel argument {name!r} is not supported")
    if name in _TENSORS:
        return call.pointer(_TENSORS[name])
    return call.workspace() if name in _WORKSPACE else call.synchronizer()


def _number(value: bytes) -> int:
    return int.from_bytes(value, "little")
