"""One run of a workload, held against its own `expect`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from difftest.analysis.coverage import tallies_of
from difftest.analysis.evidence import Evidence
from difftest.analysis.remarks import Note
from difftest.machine.address_space import straddling_regions
from difftest.machine.execution import execute
from difftest.machine.perturbation import noise_of
from difftest.machine.reached import ReachedCode
from difftest.machine.settings import Settings
from difftest.wording import wave_options
from difftest.workload.expect import check_outputs, stray_non_finite
from difftest.workload.model import Workload

if TYPE_CHECKING:
    from difftest.machine.recorder import Recording

_MOST_RETRACED_FOR_NAN = 50_000_000  # instructions


def run_and_check(
    workload: Workload,
    settings: Settings,
    recording: "Recording | None" = None,
    output_map: bool = False,
    reached: ReachedCode | None = None,
    seeks_damage: bool = False,
) -> Evidence:
    """Updates the buffers in place."""
    is_mapped = output_map and any(buffer.expect for buffer in workload.buffers.values())
    seeks_carry = (settings.checks or settings.straddle) and not settings.faults
    may_be_noisy = any(each.expect and each.expect.tolerance.is_default for each in workload.buffers.values())
    untouched = workload.copy() if seeks_carry or is_mapped or may_be_noisy else workload
    run = execute(workload, settings, recording=recording, reached=reached)
    evidence = Evidence.of_run(workload.name, run)
    evidence.tallies = tallies_of(reached) if reached else ()
    noise = noise_of(untouched, workload, settings, run.instructions)
    if not run.findings:
        evidence.outputs = tuple(check_outputs(workload, noise))
    elif seeks_carry:
        from difftest.hazards.carry import with_lost_carry  # only a failure pays for pyarrow

        regions = straddling_regions(workload) if settings.straddle else []
        evidence.stops = (with_lost_carry(run.findings[0], untouched, regions, run.instructions),)
    if (
        untouched is not workload
        and run.instructions <= _MOST_RETRACED_FOR_NAN
        and _has_stray_non_finite(evidence, workload)
    ):
        from difftest.bisection.outputs.non_finite import origins_against_expect

        evidence.non_finite = origins_against_expect(untouched, settings.unchecked)
    if is_mapped and (wrong := next((check for check in evidence.outputs if check.wrong), None)):
        from difftest.bisection.outputs.output_map import map_expectation

        evidence.output_map = map_expectation(wrong.buffer, untouched, workload, settings, run.instructions, noise)
    if seeks_damage and evidence.races and not run.findings:
        from difftest.bisection.damage import add_damage  # only a finding pays for the schedules

        add_damage(evidence, untouched, workload, settings)
    return evidence


def run_scheduled(workload: Workload, settings: Settings, name: str, reached: ReachedCode) -> Evidence:
    """The outputs are the schedule's. Any checks get a run of their own, in the usual order."""
    from difftest.bisection.damage import first_change
    from difftest.hazards.schedules import Schedule

    scheduled, start = replace(settings.unchecked, schedule=Schedule.named(name)), workload.copy()
    evidence = run_and_check(workload, scheduled, reached=reached)
    if settings.checks:
        run = execute(usual := start.copy(), settings)
        evidence.hazards = run.hazards
        if not (run.findings or evidence.stops) and (change := first_change(start, usual, workload)):
            evidence.notes.append(Note("scheduled", buffer=change[0], elements=change[1]))
    return evidence


def _has_stray_non_finite(evidence: Evidence, finished: Workload) -> bool:
    """Poison is a NaN too, but nothing made it."""
    for check in (check for check in evidence.outputs if check.wrong > check.poisoned):
        buffer = finished.buffers[check.buffer]
        assert buffer.expect
        if any(stray_non_finite(buffer.data, buffer.expect.values, test).any() for test in (np.isnan, np.isinf)):
            return True
    return False


def command_after(evidence: Evidence, name: str, settings: Settings, trace: Path | str | None = None) -> list[str]:
    again, show = ["run", name, *settings.options], ["show", str(trace)]
    if evidence.judgement in ("agree", "ran"):
        return show if trace else []
    if settings.faults:
        return ["bisect", name, "--against", f"fault:{settings.faults[0]}"]
    for finding in evidence.findings[:1]:
        wave = wave_options(finding.workgroup, finding.wave).split()
        return (
            [*show, *wave, "--step", str(max(0, finding.step - 20))]
            if trace
            else [*again, "--trace", "wave.arrow", *wave]
        )
    if not settings.checks:  # a missing barrier spoils outputs here too, and only these checks name it
        return [word for word in again if word != "--no-hazards"]
    return [] if settings.straddle else ["bisect", name]
