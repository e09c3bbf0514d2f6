"""One solution on one problem. A case is small and names its files, so any process can build its workload."""

import shlex
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from msgspec import structs

from difftest.workload.model import Workload
from difftest.workload.tensile.launch import solve
from difftest.workload.tensile.library import Library, LibraryFiles
from difftest.workload.tensile.predicates import rejection
from difftest.workload.tensile.problem import GemmProblem, check_size, tensors_of
from difftest.workload.tensile.solution import Solution
from difftest.workload.tensile.support import check_fields, check_supported, unconfirmed_features

_UNCONFIRMED = "{}: the launch follows TensileLite's source, and no generated binary has confirmed it"
_OCP_TO_FNUZ = {"Float8": "Float8_fnuz", "BFloat8": "BFloat8_fnuz"}

TileLimit = int | Literal["all"] | None  # how many tiles of a problem to run; None leaves that to its size


class RejectedError(Exception):
    """The solution does not claim to solve the problem. The message says why."""


class GemmRequest(ABC):
    """What a source asks of a solution."""

    @abstractmethod
    def problems_for(self, solution: Solution, seed: int) -> list[GemmProblem]:
        """More than one only for a grouped GEMM whose members the source gives."""

    @abstractmethod
    def label(self, solution: Solution) -> str: ...

    @abstractmethod
    def arguments(self, solution: Solution, library: Path) -> list[str]:
        """Those of `difftest replay` that ask for it again."""

    def tuned(self, solution: Solution) -> Solution:
        return solution

    @property
    def fixes_the_grid(self) -> bool:
        return False

    def solve(self, library: Library, solution: Solution, problems: list[GemmProblem], name: str) -> Workload:
        return solve(library, solution, problems, name)


@dataclass(frozen=True)
class AcceptedCase:
    """A solution as the request tunes it, and problems that it claims to solve."""

    library: Library
    solution: Solution
    request: GemmRequest
    problems: list[GemmProblem]

    def workload(self, name: str, *other_problems: GemmProblem) -> Workload:
        with self.library.blaming():
            return self.request.solve(self.library, self.solution, list(other_problems or self.problems), name)


@dataclass(frozen=True)
class GemmCase:
    files: LibraryFiles
    position: int  # of the solution in the file
    index: int
    kernel: tuple[str, str]  # its target and its name
    request: GemmRequest
    seed: int = 0
    tiles: TileLimit = None

    @property
    def solution(self) -> Solution:
        return self.files.open().solution(self.position)

    @property
    def assumptions(self) -> tuple[str, ...]:
        return tuple(map(_UNCONFIRMED.format, unconfirmed_features(self.solution)))

    def describe(self) -> tuple[str, str]:
        """Its name, and the command that runs it alone."""
        solution = self.solution
        with self.files.open().blaming():
            label, arguments = self.request.label(solution), self.request.arguments(solution, self.files.path)
            target = solution.hardware("Processor")
        arguments += ["--solution", str(self.index), *(["--seed", str(self.seed)] if self.seed else [])]
        arguments += ["--tiles", str(self.tiles)] if self.tiles else []
        name = f"solution {self.index} at {label}"
        return f"{target} {name}" if target else name, shlex.join(["difftest", "replay", *arguments])

    def workload(self, name: str) -> Workload:
        return self.accepted().workload(name)

    def accepted(self) -> AcceptedCase:
        library = self.files.open()
        with library.blaming():
            solution = _with_hardware_fp8(self.request.tuned(self.solution), library)
            check_fields(library.unknown_fields(self.position))
            check_supported(solution, library.kernel(solution).code_object.target)
            problems = self.request.problems_for(solution, self.seed)
            tensors = [tensors_of(solution.problem_type, problem) for problem in problems]
            for problem, its_tensors in zip(problems, tensors, strict=True):
                if reason := rejection(solution, problem, its_tensors):
                    raise RejectedError(reason)
            check_size(tensor for each in tensors for tensor in each.values())
            return AcceptedCase(library, solution, self.request, problems)


def with_tuning(solution: Solution, splits: int, workgroup_mapping: int = 0) -> Solution:
    """Both are run-time values. 0 keeps the solution's own."""
    mapping = solution.size_mapping
    tuned = structs.replace(
        mapping,
        global_split_u=splits or mapping.global_split_u,
        work_group_mapping=workgroup_mapping or mapping.work_group_mapping,
    )
    return structs.replace(solution, size_mapping=tuned)


def _with_hardware_fp8(solution: Solution, library: Library) -> Solution:
    """Until it had two names, Float8 meant the FNUZ form, the only one that gfx942 has."""
    kind = solution.problem_type
    renamed = {
        field: _OCP_TO_FNUZ[value]
        for field, value in structs.asdict(kind).items()
        if isinstance(value, str) and value in _OCP_TO_FNUZ
    }
    if not renamed or not library.kernel(solution).code_object.target.fnuz_fp8:
        return solution
    return structs.replace(solution, problem_type=structs.replace(kind, **renamed))
