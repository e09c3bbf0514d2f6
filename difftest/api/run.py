"""Emulates a workload and checks its outputs."""

import dataclasses
import shlex
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from difftest.analysis.verdict import Judgement, Stats, Verdict
from difftest.api.evidence import with_map_of_expectation, with_sources
from difftest.errors import BadInputError
from difftest.files import protect_inputs
from difftest.machine import execute
from difftest.machine.address_space import straddling_regions
from difftest.machine.instrumentation import Monitor
from difftest.machine.outcome import Run
from difftest.machine.settings import Settings
from difftest.state.form import Arithmetic
from difftest.trace.header import Filter
from difftest.wording import count, wave_name, wave_options
from difftest.workload.arrays import save_array
from difftest.workload.expect import OutputCheck, check_outputs
from difftest.workload.manifest import check_buffer_name, load_workload
from difftest.workload.model import Workload

EVERYTHING = Filter()


def run(
    workload: Workload | Path | str,
    *,
    trace: Path | str | None = None,
    filter: Filter = EVERYTHING,
    save: Path | str | None = None,
    faults: Sequence[str] = (),
    hazards: bool = False,
    straddle: bool = False,
    arithmetic: Arithmetic | None = None,
    threads: int | None = None,
    max_instructions: int | None = None,
    output_map: bool = True,
) -> Verdict:
    """Updates the workload's buffers in place. A run that faults still leaves its trace and buffers.

    `output_map` is for the page. It costs a copy of the buffers, and a second run if an output is wrong.
    """
    workload = as_workload(workload)
    saved = saved_files(workload, Path(save)) if save else {}
    protect_inputs([Path(trace) if trace else None, *saved.values()], workload.files)
    recording = None
    if trace:  # only then is pyarrow worth its time to import
        from difftest.machine.recorder import Recording
        from difftest.trace.importers.json_lines import SUFFIXES
        from difftest.trace.writer import TraceWriter

        if Path(trace).suffix.lower() in SUFFIXES:
            raise BadInputError(f"JSON Lines are only read; end the name of {trace} in .arrow or .parquet")
        recording = Recording(partial(TraceWriter, trace), filter)
    regions = straddling_regions(workload) if straddle else []
    is_mapped = output_map and any(buffer.expect for buffer in workload.buffers.values())
    untouched = workload.copy() if hazards or straddle or is_mapped else None
    settings = Settings(faults=faults, arithmetic=arithmetic, straddle=straddle)
    asked = dataclasses.replace(
        settings, checks=checks_for(hazards), threads=threads, max_instructions=max_instructions
    )
    outcome = execute(workload, asked, recording=recording)
    if untouched and (hazards or straddle) and outcome.findings and not faults:
        from difftest.hazards.carry import with_lost_carry

        explained = with_lost_carry(outcome.findings[0], untouched, regions, outcome.instructions)
        outcome = replace(outcome, findings=(explained,))
    for name, path in saved.items():
        save_array(path, workload.buffers[name].data)
    verdict = judge_outcome(workload.name, outcome, () if outcome.findings else check_outputs(workload))
    if untouched and is_mapped and any(check.wrong for check in verdict.outputs):
        verdict = with_map_of_expectation(verdict, untouched, workload, settings)
    name = shlex.quote(workload.name)
    following = _next_command(verdict, name, straddle, faults, trace)
    return with_sources(replace(verdict, next_command=following), [workload])


def _next_command(
    verdict: Verdict, name: str, straddle: bool, faults: Sequence[str], trace: Path | str | None
) -> str | None:
    again, show = f"difftest run {name}" + " --straddle" * straddle, f"difftest show {shlex.quote(str(trace))}"
    if faults and verdict.exit_status:
        return f"difftest bisect {name} --against fault:{faults[0]}"
    for finding in verdict.findings[:1]:
        wave = wave_options(finding.workgroup, finding.wave)
        again += " --hazards" * verdict.hazards_checked
        return f"{show} {wave} --step {max(0, finding.step - 20)}" if trace else f"{again} --trace wave.arrow {wave}"
    if not verdict.exit_status:
        return show if trace else None
    if not verdict.hazards_checked:  # a missing barrier spoils outputs here too, and only these checks name it
        return f"{again} --hazards"
    return None if straddle else f"difftest bisect {name}"


def checks_for(hazards: bool) -> Sequence[Callable[[Workload], Monitor]]:
    if not hazards:
        return ()
    from difftest.hazards.checked import CHECKS  # an unchecked run does not even import the checks

    return CHECKS


def as_workload(workload: Workload | Path | str) -> Workload:
    return workload if isinstance(workload, Workload) else load_workload(workload)


def saved_files(workload: Workload, folder: Path) -> dict[str, Path]:
    for name in workload.buffers:
        check_buffer_name(name)
    return {name: folder / f"{name}.npy" for name in workload.buffers}


def judge_outcome(name: str, outcome: Run, outputs: Sequence[OutputCheck]) -> Verdict:
    judgement: Judgement
    findings = (*outcome.findings, *(outcome.hazards.findings if outcome.hazards else ()))
    if findings:
        first = findings[0]
        place = f"pc {first.pc:#x}, step {first.step} of {wave_name(first.dispatch, first.workgroup, first.wave)}"
        judgement, summary = "fault", f"{first.message.rstrip('.')} ({place})."
    elif wrong := next((check for check in outputs if check.wrong), None):
        share = f"{wrong.wrong:,} of {count(wrong.elements, 'element')}"
        judgement, summary = "diverge", f"{wrong.buffer} is wrong in {share}: {wrong.detail}."
    elif elements := sum(check.elements for check in outputs):
        names = ", ".join(check.buffer for check in outputs)
        judgement, summary = "agree", f"Every output is as expected: {count(elements, 'element')} of {names}."
    else:
        judgement, summary = "ran", "The workload ran to its end. It has no `expect`, so no output was checked."
    return Verdict(
        verdict=judgement,
        summary=summary,
        sides=(name,),
        findings=findings,
        hazards_checked=outcome.hazards is not None,
        notes=outcome.hazards.omitted if outcome.hazards else (),
        outputs=tuple(outputs),
        assumptions=outcome.assumptions,
        stats=Stats(outcome.instructions, outcome.seconds),
    )
