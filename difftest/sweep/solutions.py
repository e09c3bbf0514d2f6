"""A sweep over TensileLite's solutions, each held against numpy."""

import dataclasses
import re
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from difftest.analysis.coverage import Tally
from difftest.analysis.evidence import Evidence
from difftest.errors import BadInputError, UnsupportedError
from difftest.machine import memories
from difftest.machine.device import WHOLE
from difftest.machine.execution import execute
from difftest.machine.reached import ReachedCode
from difftest.machine.settings import Settings
from difftest.report.record import Case
from difftest.report.verdict import Verdict
from difftest.sweep.fingerprints import key_of
from difftest.sweep.results import Result, verdict_on
from difftest.sweep.sampling import TileSample, sample_size
from difftest.wording import count
from difftest.workload.expect import check_written
from difftest.workload.model import Workload
from difftest.workload.tensile import case as tensile
from difftest.workload.tensile.defaults import Series
from difftest.workload.tensile.operands import is_input
from difftest.workload.tensile.sources.captured import Captured
from difftest.workload.tensile.sources.plan import BadLine
from difftest.workload.tensile.tiles import TileGrid

_LEAST_GAIN = 0.01  # of a kernel's instructions, for a series to go on
_MOST_WORK_ON_ONE_THREAD = 1 << 28  # a few milliseconds of emulation, which would not repay waking others
_MOST_OF_OTHER_TARGETS = 200  # solutions whose instructions are remembered
_remembered = Counter[str]()  # solutions, by target


def _move_on_to(target: str) -> None:
    """A sweep takes its targets in turn, so it will not need the earlier ones again."""
    if _remembered.total() - _remembered[target] > _MOST_OF_OTHER_TARGETS:
        memories.forget()
        _remembered.clear()
    _remembered[target] += 1


@dataclass(frozen=True)
class Export:
    folder: Path
    everything: bool  # or only the failures


@dataclass(frozen=True)
class SolutionTask:
    case: tensile.GemmCase
    settings: Settings
    export: Export | None
    fingerprint: str  # of its files
    library_number: int  # indices repeat between the libraries of separate builds
    lists_labels: bool  # where instructions were never executed
    threads_if_long: int | None = None  # in place of the settings'

    @cached_property
    def key(self) -> str:
        return key_of(self.case, self.fingerprint, self.settings.options, self.export, self.lists_labels)

    def describe(self) -> tuple[str, str]:
        name, command = self.case.describe()
        return name, f"{command} {shlex.join(self.settings.options)}".rstrip()

    def run(self) -> list[Result]:
        _move_on_to(self.case.kernel[0])
        if not isinstance(series := self.case.request, Series):
            return [self._result(self.key)]
        results = [self._result_of(shape, self.case.seed) for shape in series.before]
        for seed, recipe in enumerate(series.recipes(self.case.solution), self.case.seed):
            results.append(self._result_of(recipe, seed))
            if results[-1].case.status == "unsupported" or not (series.is_exhaustive or _is_gaining(results)):
                break
        return results

    def _result_of(self, request: tensile.GemmRequest, seed: int) -> Result:
        case = dataclasses.replace(self.case, request=request, seed=seed)
        return dataclasses.replace(self, case=case)._result(self.key)

    def _result(self, key: str) -> Result:
        name, command = self.describe()
        try:
            return self._checked(key, name, command)
        except (tensile.RejectedError, UnsupportedError) as error:
            skipped = isinstance(error, tensile.RejectedError)
            case = Case(name=name, status="skipped" if skipped else "unsupported", reason=str(error), command=command)
            return Result(key=key, case=case)
        except MemoryError as error:
            reason = f"there is not enough memory for it ({error})"
            return Result(key=key, case=Case(name=name, status="unsupported", reason=reason, command=command))
        except BadInputError as error:
            if not isinstance(self.case.request, Captured):
                raise error.at(name) from error
            return _refusal(key, name, str(error.at(name)), command)

    def _checked(self, key: str, name: str, command: str) -> Result:
        accepted, reached = self.case.accepted(), ReachedCode()
        grids = [TileGrid(accepted.solution, problem) for problem in accepted.problems]
        size, settings = sample_size(accepted, grids, self.case.tiles), self.settings
        if self.threads_if_long and sum(grid.work for grid in grids) > _MOST_WORK_ON_ONE_THREAD:
            settings = dataclasses.replace(settings, threads=self.threads_if_long)
        sample = TileSample(accepted, size, name, settings) if size else None
        export = None if sample else self.export  # a manifest cannot leave workgroups out
        workload = self._exact(sample.workload if sample else accepted.workload(name))
        exported = self._saved(workload, export.folder) if export and export.everything else ""
        run = execute(workload, settings, part=sample.part if sample else WHOLE, reached=reached)
        evidence = Evidence.of_run(name, run)
        if not evidence.stops:
            evidence.outputs = sample.checks() if sample else check_written(workload)
        evidence.assumptions = *self.case.assumptions, *evidence.assumptions, *(sample.assumptions if sample else ())
        outputs = [check for check in evidence.outputs if not is_input(workload.buffers[check.buffer])]
        result = Result.of(key, evidence, outputs, name, command)
        if result.case.status == "failed" and export and not exported:
            exported = self._saved(self._exact(accepted.workload(name)), export.folder)
        case = sample.marked(result.case) if sample else result.case
        return replace(result, case=case, exported=exported, tallies=self._tallies(reached))

    def _tallies(self, reached: ReachedCode) -> tuple[Tally, ...]:
        """Of the solution's own kernel, and not of its helpers."""
        solution = self.case.solution
        name = f"{solution.hardware('Processor') or ''} solution {solution.index}".lstrip()
        return tuple(
            Tally.of(name, kernel, spans, self.lists_labels)
            for kernel, spans in reached.items()
            if kernel.name == solution.symbol
        )

    def _exact(self, workload: Workload) -> Workload:
        """Its data makes every order of summation exact, and the reference is the exact sum."""
        return dataclasses.replace(workload, arithmetic="fast", allow=tuple(self.settings.allow))

    def _saved(self, workload: Workload, folder: Path) -> str:
        from difftest.workload.export import save_workload  # few replays need manifests

        words = re.findall(r"[A-Za-z0-9]+", workload.name.replace(",", "x"))
        words = [word for word in words if word not in ("solution", "at")]
        words += [f"library{self.library_number}"] if self.library_number else []
        return str(save_workload(workload, folder / "-".join(words), folder))


@dataclass(frozen=True)
class BadLineTask:
    line: BadLine

    @property
    def key(self) -> str:
        return key_of(self.line)

    def describe(self) -> tuple[str, str]:
        return self.line.name, ""

    def run(self) -> list[Result]:
        return [_refusal(self.key, *self.line)]


def _refusal(key: str, name: str, reason: str, command: str = "") -> Result:
    return Result(
        key=key, case=Case(name=name, status="unsupported", reason=reason, command=command), is_bad_input=True
    )


def _is_gaining(results: list[Result]) -> bool:
    """Whether the last passed, and executed enough that no earlier one had."""
    if results[-1].case.status != "passed":
        return False
    *earlier, latest = (tally.marks for result in results for tally in result.tallies)
    return bool((latest & ~np.any(earlier, axis=0)).mean() >= _LEAST_GAIN)


def verdict_on_solutions(
    name: str, results: list[Result], settings: Settings, export: Export | None, left_out: Sequence[str]
) -> Verdict:
    """A bad line of a log is an unsupported case, unless there is nothing else."""
    if results and all(result.is_bad_input for result in results):
        raise BadInputError(results[0].case.reason)
    notes = [*left_out]
    if elements := sum(result.elements for result in results):
        inexact = sum(bool(result.tolerance) for result in results)
        manner = f"exactly but for {count(inexact, 'case')} that cannot be computed exactly" if inexact else "exactly"
        notes.append(f"{count(elements, 'output element')} were compared with numpy's, {manner}.")
    if export:
        notes.append(f"{'Each case' if export.everything else 'Each failure'} is a workload under {export.folder}.")
        if any(result.case.tiles for result in results):
            notes.append("The exceptions are the cases that ran in part. To export those, add --tiles all.")
    failure = next((result for result in results if result.case.status == "failed"), None)
    return verdict_on(name, results, settings, notes, next_command=failure and _next_command(failure, settings))


def _next_command(failure: Result, settings: Settings) -> str:
    if failure.exported:
        return shlex.join(["difftest", "run", failure.exported, *settings.options])
    return failure.case.command + " --export failure" * (not failure.case.tiles)
