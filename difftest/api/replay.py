"""Replays TensileLite work against a numpy reference."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from difftest.api.options import judging_settings
from difftest.report.verdict import Verdict
from difftest.sweep.fingerprints import Fingerprints
from difftest.sweep.solutions import BadLineTask, Export, SolutionTask, verdict_on_solutions
from difftest.sweep.workers import IN_THIS_PROCESS, Sweep
from difftest.workload.tensile.case import GemmCase
from difftest.workload.tensile.defaults import Series
from difftest.workload.tensile.sources.plan import BadLine, Selection, plan

MOST_CASES_EXPORTED_WHOLE = 100  # a larger sweep exports its failures only
MOST_SOLUTIONS_WITH_LABELS = 100  # a larger sweep gives only the number of instructions that each executed

_MOST_CASES_WITH_IMAGES = 100  # a larger sweep is seldom repeated, and would crowd the cache
_EVERYTHING = Selection()


def replay(
    sources: Iterable[Path | str],
    selection: Selection = _EVERYTHING,
    *,
    sweep: Sweep = IN_THIS_PROCESS,
    export: Path | str | None = None,
    hazards: bool = True,
    allow: Sequence[str] = (),
    threads: int | None = None,
    max_instructions: int | None = None,
    on_inputs: Callable[[list[Path]], None] | None = None,
) -> Verdict:
    """`threads` is for each job. By default a short case takes one, and the jobs share the cores out for the rest.

    `on_inputs` is told which files the cases read, before any runs.
    """
    paths = [Path(source) for source in sources]
    left_out: list[str] = []
    bad_lines: list[BadLine] = []
    cases = plan(paths, selection, left_out.append, bad_lines.append)
    threads, most_threads = threads or 1, threads or sweep.threads_for_each(len(cases))
    settings = judging_settings(hazards=hazards, allow=allow, threads=threads, max_instructions=max_instructions)
    settings = replace(settings, keeps_images=len(cases) <= _MOST_CASES_WITH_IMAGES)
    saving = Export(Path(export), sum(map(_least_cases, cases)) <= MOST_CASES_EXPORTED_WHOLE) if export else None
    inputs = {files: files.inputs() for files in dict.fromkeys(case.files for case in cases)}
    if on_inputs:
        on_inputs([*paths, *(path for each in inputs.values() for path in each)])
    fingerprints = Fingerprints(are_kept=bool(sweep.results))
    stamps = {files: fingerprints.of(each) for files, each in inputs.items()}
    numbers = {files: number for number, files in enumerate(inputs)}
    labels = len({(case.files, case.position) for case in cases}) <= MOST_SOLUTIONS_WITH_LABELS
    tasks = [
        SolutionTask(case, settings, saving, stamps[case.files], numbers[case.files], labels, most_threads)
        for case in cases
    ]
    refusals = [*map(BadLineTask, dict.fromkeys(bad_lines))]
    # A kernel's name starts with its tile. So neighbours share their operands and reference, and most of their code.
    by_kernel = sorted(tasks, key=lambda task: (task.case.kernel[0], task.library_number, task.case.kernel))
    results = sweep.run([*tasks, *refusals], [*by_kernel, *refusals])
    return verdict_on_solutions(" ".join(map(str, paths)), results, settings, saving, left_out)


def _least_cases(case: GemmCase) -> int:
    return 1 + len(case.request.before) if isinstance(case.request, Series) else 1
