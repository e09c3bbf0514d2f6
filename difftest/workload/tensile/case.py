"""One solution on one problem. A case is small and names its files, so any process can build its workload."""

import shlex
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

from msgspec import structs

from difftest.workload.model import Workload
from difftest.workload.tensile.launch import check_supported, solve
from difftest.workload.tensile.library import Library, LibraryFiles
from difftest.workload.tensile.predicates import rejection
from difftest.workload.tensile.problem import Problem, check_size, tensors_of
from difftest.workload.tensile.solution import Solution

_UNTRIED_LAUNCH = (
    "kernels newer than hipBLASLt 7.1 are launched as TensileLite's source says; no real one has been tried. "
    "A TENSILE_DB=0x40 log gives the exact launch"
)
_OCP_TO_FNUZ = {"Float8": "Float8_fnuz", "BFloat8": "BFloat8_fnuz"}


class RejectedError(Exception):
    """The solution does not claim to solve the problem. The message says why."""


class Request(ABC):
    """What a source asks of a solution."""

    @abstractmethod
    def problem_for(self, solution: Solution, seed: int) -> Problem: ...

    @abstractmethod
    def label(self, solution: Solution) -> str: ...

    @abstractmethod
    def arguments(self, solution: Solution, library: Path) -> list[str]:
        """Those of `difftest replay` that ask for it again."""

    def tuned(self, solution: Solution) -> Solution:
        return solution

    def solve(self, library: Library, solution: Solution, problem: Problem, name: str) -> Workload:
        return solve(library, solution, problem, name)


@dataclass(frozen=True)
class Case:
    files: LibraryFiles
    position: int  # of the solution in the file
    index: int
    request: Request
    seed: int = 0

    @property
    def solution(self) -> Solution:
        return self.files.open().solution(self.position)

    @property
    def assumptions(self) -> tuple[str, ...]:
        solution = self.solution
        untried = solution.problem_type.is_recent or solution.internal_args_support.version == 3
        return (_UNTRIED_LAUNCH,) if untried else ()

    def describe(self) -> tuple[str, str]:
        """Its name, and the command that runs it alone."""
        solution = self.solution
        with self.files.open().blaming():
            label, arguments = self.request.label(solution), self.request.arguments(solution, self.files.path)
            target = solution.hardware("Processor")
        arguments += ["--solution", str(self.index), *(["--seed", str(self.seed)] if self.seed else [])]
        name = f"solution {self.index} at {label}"
        return f"{target} {name}" if target else name, shlex.join(["difftest", "replay", *arguments])

    def workload(self, name: str) -> Workload:
        library = self.files.open()
        with library.blaming():
            solution = _with_hardware_fp8(self.request.tuned(self.solution), library)
            check_supported(solution)
            problem = self.request.problem_for(solution, self.seed)
            tensors = tensors_of(solution.problem_type, problem)
            if reason := rejection(solution, problem, tensors):
                raise RejectedError(reason)
            check_size(tensors)
            return self.request.solve(library, solution, problem, name)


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
