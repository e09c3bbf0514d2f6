"""Emulates a workload and checks its outputs."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from difftest.analysis.coverage import line_hits
from difftest.analysis.remarks import Note
from difftest.api.options import as_workload, judging_settings
from difftest.bisection.context import add_sources
from difftest.bisection.single_run import command_after, run_and_check, run_scheduled
from difftest.errors import BadInputError
from difftest.files import protect_inputs
from difftest.machine.reached import ReachedCode
from difftest.report.coverage import write_lcov
from difftest.report.verdict import Verdict
from difftest.state.form import Arithmetic
from difftest.trace.header import EVERYTHING, Filter
from difftest.workload.arrays import save_array
from difftest.workload.manifest import check_buffer_name
from difftest.workload.model import Workload
from difftest.workload.reuse import from_its_start


def run(
    workload: Workload | Path | str,
    *,
    trace: Path | str | None = None,
    filter: Filter = EVERYTHING,
    save: Path | str | None = None,
    lcov: Path | str | None = None,
    faults: Sequence[str] = (),
    hazards: bool = True,
    allow: Sequence[str] = (),
    straddle: bool = False,
    schedule: str | None = None,
    arithmetic: Arithmetic | None = None,
    threads: int | None = None,
    max_instructions: int | None = None,
    output_map: bool = True,
) -> Verdict:
    """Updates the workload's buffers in place. A run that faults still leaves its trace and buffers.

    A second run starts where the first did, except in the buffers that the caller has changed since.

    `output_map` is for the page. It costs a copy of the buffers, and a second run if an output is wrong.
    """
    workload = workload if isinstance(workload, Workload) else as_workload(workload)
    saved = saved_files(workload, Path(save)) if save else {}
    protect_inputs([*(Path(each) for each in (trace, lcov) if each), *saved.values()], workload.files)
    recording = None
    if schedule is not None and (trace or faults):
        raise BadInputError("a run under a schedule can have neither a trace nor a fault model")
    if trace:  # only then is pyarrow worth its time to import
        from difftest.machine.recorder import Recording
        from difftest.trace.importers.json_lines import SUFFIXES
        from difftest.trace.writer import TraceWriter

        if Path(trace).suffix.lower() in SUFFIXES:
            raise BadInputError(f"JSON Lines are only read; end the name of {trace} in .arrow or .parquet")
        recording = Recording(partial(TraceWriter, trace), filter)
    settings = judging_settings(
        faults=faults,
        hazards=hazards,
        allow=allow,
        straddle=straddle,
        arithmetic=arithmetic,
        threads=threads,
        max_instructions=max_instructions,
    )
    reached = ReachedCode()
    with from_its_start(workload):
        if schedule is None:
            evidence = run_and_check(workload, settings, recording, output_map, reached, seeks_damage=True)
        else:
            evidence = run_scheduled(workload, settings, schedule, reached)
    if lcov and not write_lcov(Path(lcov), [line_hits(reached)]):
        evidence.notes.append(Note("no-source-lines"))
    for name, path in saved.items():
        save_array(path, workload.buffers[name].data)
    evidence.next_command = command_after(evidence, workload.name, settings, trace)
    add_sources(evidence, workload)
    return Verdict.of(evidence)


def saved_files(workload: Workload, folder: Path) -> dict[str, Path]:
    for name in workload.buffers:
        check_buffer_name(name)
    return {name: folder / f"{name}.npy" for name in workload.buffers}
