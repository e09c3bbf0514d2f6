"""Replays TensileLite work against a numpy reference."""

import dataclasses
import hashlib
import re
import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from difftest.analysis.verdict import Case, Verdict
from difftest.api.run import checks_for, judge_outcome
from difftest.api.sweep import IN_THIS_PROCESS, Sweep
from difftest.api.sweep_results import Result, with_hazards_checked
from difftest.errors import BadInputError, UnsupportedError
from difftest.files import file_stamp
from difftest.machine import execute
from difftest.machine.settings import Settings
from difftest.wording import count
from difftest.workload.expect import check_outputs
from difftest.workload.export import save_workload
from difftest.workload.model import Workload
from difftest.workload.tensile import case as tensile
from difftest.workload.tensile.operands import is_input
from difftest.workload.tensile.sources.plan import Selection, plan

MOST_CASES_EXPORTED_WHOLE = 100  # a larger sweep exports its failures only

_EVERYTHING = Selection()


def replay(
    sources: Iterable[Path | str],
    selection: Selection = _EVERYTHING,
    *,
    sweep: Sweep = IN_THIS_PROCESS,
    export: Path | str | None = None,
    hazards: bool = False,
    threads: int | None = None,
    max_instructions: int | None = None,
    on_inputs: Callable[[list[Path]], None] | None = None,
) -> Verdict:
    """`threads` is for each job. By default the jobs share the cores out between them.

    `on_inputs` is told which files the cases read, before any runs.
    """
    paths = [Path(source) for source in sources]
    cases = plan(paths, selection)
    threads = threads or sweep.threads_for_each(len(cases))
    settings = _Settings(
        threads, max_instructions, Path(export) if export else None, len(cases) <= MOST_CASES_EXPORTED_WHOLE, hazards
    )
    inputs = {files: files.inputs() for files in dict.fromkeys(case.files for case in cases)}
    if on_inputs:
        on_inputs([*paths, *(path for each in inputs.values() for path in each)])
    stamps = {files: repr([file_stamp(path) for path in each]) for files, each in inputs.items()}
    numbers = {files: number for number, files in enumerate(inputs)}
    results = sweep.run([_Task(case, settings, stamps[case.files], numbers[case.files]) for case in cases])
    verdict = _verdict(" ".join(map(str, paths)), results, settings)
    return with_hazards_checked(verdict, results) if hazards else verdict


@dataclass(frozen=True)
class _Settings:
    threads: int
    max_instructions: int | None
    export: Path | None
    export_all: bool
    hazards: bool

    @property
    def options(self) -> str:
        """Those that can change a case's result."""
        limit = f" --max-instructions {self.max_instructions}" if self.max_instructions else ""
        return " --hazards" * self.hazards + limit


@dataclass(frozen=True)
class _Task:
    case: tensile.Case
    settings: _Settings
    stamp: str  # of its files
    library_number: int  # indices repeat between the libraries of separate builds

    @cached_property
    def key(self) -> str:
        settings = self.settings.max_instructions, self.settings.hazards
        return hashlib.sha256(repr((self.case, self.stamp, settings)).encode()).hexdigest()[:24]

    def describe(self) -> tuple[str, str]:
        name, command = self.case.describe()
        return name, command + self.settings.options

    def run(self) -> Result:
        name, command = self.describe()
        try:
            workload = self._workload(name)
            exported = self._export(workload) if self.settings.export_all else ""
            settings = Settings(
                checks=checks_for(self.settings.hazards),
                threads=self.settings.threads,
                max_instructions=self.settings.max_instructions,
            )
            outcome = execute(workload, settings)
        except (tensile.RejectedError, UnsupportedError) as error:
            skipped = isinstance(error, tensile.RejectedError)
            case = Case(name=name, status="skipped" if skipped else "unsupported", reason=str(error), command=command)
            return Result(key=self.key, case=case)
        except BadInputError as error:
            raise BadInputError(f"{name}: {error}") from error
        checks = [] if outcome.findings else check_outputs(workload)
        case = judge_outcome(name, outcome, checks).as_case(name, command)
        if case.status == "failed" and self.settings.export and not self.settings.export_all:
            exported = self._export(self._workload(name))
        outputs = [check for check in checks if not is_input(workload.buffers[check.buffer])]
        return Result(
            key=self.key,
            case=case,
            elements=sum(check.elements for check in outputs),
            tolerance="; ".join(
                f"{check.buffer}: {check.tolerance}" for check in outputs if check.tolerance != "exact"
            ),
            assumptions=(*self.case.assumptions, *outcome.assumptions),
            omitted_checks=outcome.hazards.omitted if outcome.hazards else (),
            exported=exported,
        )

    def _workload(self, name: str) -> Workload:
        """Its data makes every order of summation exact, and the reference is the exact sum."""
        return dataclasses.replace(self.case.workload(name), arithmetic="fast")

    def _export(self, workload: Workload) -> str:
        if not (folder := self.settings.export):
            return ""
        words = re.findall(r"[A-Za-z0-9]+", workload.name.replace(",", "x"))
        words = [word for word in words if word not in ("solution", "at")]
        words += [f"library{self.library_number}"] if self.library_number else []
        return str(save_workload(workload, folder / "-".join(words), folder))


def _verdict(name: str, results: list[Result], settings: _Settings) -> Verdict:
    assumptions = [assumption for result in results for assumption in result.assumptions]
    verdict = Verdict.of_sweep(name, [result.case for result in results], assumptions)
    notes = []
    if elements := sum(result.elements for result in results):
        inexact = sum(bool(result.tolerance) for result in results)
        manner = f"exactly but for {count(inexact, 'case')} that cannot be computed exactly" if inexact else "exactly"
        notes.append(f"{count(elements, 'output element')} were compared with numpy's, {manner}.")
    if settings.export:
        notes.append(f"{'Each case' if settings.export_all else 'Each failure'} is a workload under {settings.export}.")
    if not results:
        notes.append("No solution is left after --target, --line, --sample and --shard; `difftest info` lists them.")
    failure = next((result for result in results if result.case.status == "failed"), None)
    return replace(verdict, notes=tuple(notes), next_command=_next_command(failure, settings) if failure else None)


def _next_command(failure: Result, settings: _Settings) -> str:
    if failure.exported:
        return f"difftest run {shlex.quote(failure.exported)}{settings.options}"
    return f"{failure.case.command} --export failure"
