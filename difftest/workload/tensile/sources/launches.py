"""The launches that TensileLite prints under TENSILE_DB=0x40, replayed with their exact arguments and grids."""

import math
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from difftest.errors import BadInputError, UnsupportedError
from difftest.workload.arguments import NULL, POINTER_BYTES
from difftest.workload.model import BufferPointer, Dispatch, Structure, Workload
from difftest.workload.tensile.activation import activation_with_code
from difftest.workload.tensile.call import Call, Field, table
from difftest.workload.tensile.case import with_tuning
from difftest.workload.tensile.classic import unfilled_bytes
from difftest.workload.tensile.grouped import IN_DEVICE_MEMORY, member_workgroups
from difftest.workload.tensile.library import Library
from difftest.workload.tensile.predicates import activations
from difftest.workload.tensile.problem import GemmProblem, Size, Strides
from difftest.workload.tensile.solution import SCALES, Solution, bias_type_with_code, element_type
from difftest.workload.tensile.sources.captured import Captured
from difftest.workload.tensile.sources.launch_log import Arguments, LoggedLaunch, read_launches

GEMM_OR_HELPER = re.compile(r"[CD]ijk_|Custom_|DGEMM_")
_GEMM_NAME = re.compile(r"Cijk_A\w{3}C?_B\w{3}C?_|Custom_|DGEMM_")
_AFTER_GEMM = re.compile(r"Cijk_.*PostGSU|Dijk_")
_BEFORE_GEMM = re.compile(r"Cijk_")

# By the log's names, in lower case.
_TENSORS = {name.lower(): name for name in (*"ABCDE", "bias", "MXSA", "MXSB", "Metadata", *SCALES)}
_TENSORS |= {"dstd": "D", "addramaxout": "amax"}
_POINTER_ARRAYS = {f"batch{name.lower()}": name for name in "ABCD"}
_WORKSPACE = ("ws", "ws_d", "ws_c", "ws_bias", "amaxws")
_SYNCHRONIZER = ("flags", "synchronizer", "amaxsync")
_POINTERS = {*_TENSORS, *_POINTER_ARRAYS, *_WORKSPACE, *_SYNCHRONIZER}
_WIDE_SCALAR = re.compile(r"|alpha|beta|activation_\d|tensor2dsize[ab]")
# Our buffers start where the matrices do, and no probe is attached.
_ZEROED = re.compile(r"(batch)?offset[a-d]|probeaddr")
_REPEAT = re.compile(r"_\d+$")  # the log adds it to a name that it has used
_SPLIT_BITS = {0: 8, 1: 14, 2: 14, 3: 12}  # by KernArgsVersion


@dataclass(frozen=True)
class LoggedCall(Captured):
    """A GEMM launch and the helper launches around it."""

    gemm: LoggedLaunch = field(repr=False)
    launches: tuple[LoggedLaunch, ...]

    @property
    def fixes_the_grid(self) -> bool:
        return True

    def tuned(self, solution: Solution) -> Solution:
        bits = _SPLIT_BITS.get(solution.internal_args_support.version, 0)
        return with_tuning(solution, _number(self._values().get("internalargs", b"")) % (1 << bits))

    def problems_for(self, solution: Solution, seed: int) -> list[GemmProblem]:
        if not self.gemm.arguments:
            raise BadInputError(
                f"{self.path}:{self.line}: argument bytes are missing; is the log mixed from two threads?"
            )
        if solution.problem_type.grouped_gemm:
            members = self._members(solution)
            return [self._problem(solution, dict(member), seed + place) for place, member in enumerate(members)]
        if _number(self._values().get("gemm_count", b"\1")) != 1:
            raise UnsupportedError("a launch that chooses arrays of pointers at run time is not supported")
        return [self._problem(solution, self._values(), seed)]

    def _members(self, solution: Solution) -> list[Arguments]:
        """The arguments of each GEMM of a group, all under the names that the first one's have."""
        count = sum(name.startswith("wgtable") for name, _ in self.gemm.table)
        if not count or _number(self._values().get("gemm_count", b"")) != IN_DEVICE_MEMORY | count:
            raise UnsupportedError("the log does not hold the arguments of this grouped GEMM")
        if solution.size_mapping.splits > 1:
            raise UnsupportedError("a logged grouped GEMM that splits K is not supported")
        rows = self.gemm.table[count:]
        each, rest = divmod(len(rows), count)
        names = [name for name, _ in rows[:each]]
        if rest or any(names[at % each] not in (name, _REPEAT.sub("", name)) for at, (name, _) in enumerate(rows)):
            raise BadInputError(f"{self.path}:{self.line}: the log lacks some of this group's arguments")
        values = [value for _, value in rows]
        return [tuple(zip(names, values[place * each :], strict=False)) for place in range(count)]

    def _problem(self, solution: Solution, values: dict[str, bytes], seed: int) -> GemmProblem:
        kind = solution.problem_type

        def scalar(name: str) -> complex:
            if name not in values:
                return 0
            value = np.frombuffer(values[name], element_type(kind.compute_type).dtype, 1)[0]
            return complex(value) if kind.is_complex else float(value)

        def strides(name: str) -> Strides:
            keys = [f"stride{name.lower()}{axis}" for axis in (1, 2)]
            if keys[0] not in values and name not in ("A", "B"):  # C and D may be the workspace, which has no gaps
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
            return GemmProblem(
                size=Size(*(_number(values[f"size_{axis}"]) for axis in range(4))),
                alpha=scalar("alpha"),
                beta=scalar("beta"),
                strides=(
                    *map(strides, (*"ABCDE", "MXSA", "MXSB", "Metadata")),
                    Strides("bias", None, _number(values.get("stridebias", b""))),
                ),
                bias_type=bias_type_with_code(_number(values["bias_type"])) if "bias" in passed else None,
                scales=kind.scales & passed,
                along_n=_number(values.get("factordim", b"")) == 1,
                activation=activation,
                activation_arguments=(scalar("activation_0").real, scalar("activation_1").real),
                in_place=values.get("c", values.get("batchc"))
                == (values.get("dstd") or values.get("batchd") or values["d"]),
                seed=seed,
            )

    def solve(self, library: Library, solution: Solution, problems: list[GemmProblem], name: str) -> Workload:
        if solution.problem_type.grouped_gemm:
            return self._solve_group(library, solution, problems, name)
        call = Call(library, solution, problems[0], stream_k_workgroups=math.prod(self.gemm.workgroups))
        dispatches = []
        for launch in self.launches:
            kernel = library.kernel(solution) if launch is self.gemm else library.helper(solution, launch.kernel)
            logged = sum(len(value) for _, value in launch.arguments)
            needed = max((slot.offset + slot.size for slot in kernel.explicit_arguments), default=0)
            needed -= unfilled_bytes(solution) if launch is self.gemm else 0
            with self.blaming():
                if logged < needed:
                    raise BadInputError(f"the log holds {logged} of the {needed} argument bytes of {launch.kernel}")
            fields = [_field(call, name, value) for name, value in launch.arguments]
            cluster = solution.size_mapping.cluster if launch is self.gemm else (1, 1, 1)
            args = [Structure(fields, whole_segment=True)]
            dispatches.append(Dispatch(kernel, launch.workgroups, launch.workgroup_size, args, cluster=cluster))
        return Workload(name, call.buffers(), dispatches)

    def _solve_group(self, library: Library, solution: Solution, problems: list[GemmProblem], name: str) -> Workload:
        calls = [Call(library, solution, problem, str(place)) for place, problem in enumerate(problems)]
        if sum(map(member_workgroups, calls)) != math.prod(self.gemm.workgroups):
            raise UnsupportedError("the last arguments that the log gives for this kernel are those of another group")
        rows: list[Field] = [start for _, start in self.gemm.table[: len(calls)]]
        for call, member in zip(calls, self._members(solution), strict=True):
            rows += [_field(call, *argument) for argument in member]
        # The synchronizer and the workspace serve only a split of K.
        pointers: dict[str, Field] = {"argsptr": BufferPointer("arguments"), "synchronizer": NULL, "workspace": NULL}
        fields = [pointers.get(key) or _field(calls[0], key, value) for key, value in self.gemm.arguments]
        args = [Structure(fields, whole_segment=True)]
        dispatch = Dispatch(library.kernel(solution), self.gemm.workgroups, self.gemm.workgroup_size, args)
        buffers = {key: buffer for call in calls for key, buffer in call.buffers().items()}
        return Workload(name, buffers | {"arguments": table(rows)}, [dispatch])

    def _values(self) -> dict[str, bytes]:
        """The GEMM's arguments win, then later launches': beta-only passes some strides as 0."""
        return {name: value for launch in (*self.launches, self.gemm) for name, value in launch.arguments}


def read_launch_log(path: Path, text: str) -> tuple[list[LoggedCall], list[int]]:
    """A call that the application repeats, perhaps on other buffers, is taken once.

    Also the lines of launches that are part of no call.
    """
    launches, halves = read_launches(text)
    calls, unread = calls_among(path, launches)
    distinct: dict[object, LoggedCall] = {}
    for call in calls:
        distinct.setdefault(_without_addresses(call), call)
    return list(distinct.values()), [*halves, *unread]


def calls_among(path: Path, launches: list[tuple[int, LoggedLaunch]]) -> tuple[list[LoggedCall], list[int]]:
    """Each GEMM with its helpers, and the lines of the other launches."""
    calls: list[LoggedCall] = []
    unread: list[int] = []
    before: dict[int, LoggedLaunch] = {}  # by line
    for line, launch in launches:
        if _GEMM_NAME.match(launch.kernel) or "size_3" in dict(launch.arguments):
            calls.append(LoggedCall(path, line, launch, (*before.values(), launch)))
            before = {}
        elif _AFTER_GEMM.match(launch.kernel) and calls:
            calls[-1] = replace(calls[-1], launches=(*calls[-1].launches, launch))
        elif _BEFORE_GEMM.match(launch.kernel):
            unread += before
            before = {line: launch}
        else:
            unread.append(line)
    return calls, [*unread, *before]


def log_name(buffer: str) -> str:
    """That of an argument which points to one of our buffers."""
    return {"workspace": "ws", "amax": "addramaxout"}.get(buffer, buffer.lower())


def _without_addresses(call: LoggedCall) -> object:
    numbering = {NULL: 0}
    return tuple(
        (
            launch.kernel,
            launch.workgroups,
            name,
            numbering.setdefault(value, len(numbering)) if _REPEAT.sub("", name) in _POINTERS else value,
        )
        for launch in call.launches
        for name, value in launch.arguments + launch.table or [("", b"")]
    )


def _field(call: Call, name: str, value: bytes) -> Field:
    if name == "size_3":  # it is shortened to find out which workgroup makes which tile
        return call.problem.size.k.to_bytes(len(value), "little")
    if _ZEROED.fullmatch(name):
        return bytes(len(value))
    if len(value) != POINTER_BYTES or value == NULL or _WIDE_SCALAR.fullmatch(name):
        return value
    if name not in _POINTERS:
        raise UnsupportedError(f"the kernel argument {name!r} is not supported")
    if name in _TENSORS:
        return call.pointer(_TENSORS[name])
    if name in _POINTER_ARRAYS:
        return call.matrix(_POINTER_ARRAYS[name])
    return call.workspace() if name in _WORKSPACE else call.synchronizer()


def _number(value: bytes) -> int:
    return int.from_bytes(value, "little")
