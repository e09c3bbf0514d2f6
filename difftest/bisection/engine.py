"""Chooses a strategy by what the other side can do."""

from contextlib import suppress
from functools import singledispatch

from difftest.analysis.elements import Outputs
from difftest.analysis.evidence import Evidence
from difftest.analysis.remarks import Note
from difftest.bisection.captured.strategy import against_capture
from difftest.bisection.context import add_sources
from difftest.bisection.emulated.inputs import add_other_inputs
from difftest.bisection.emulated.strategy import against_emulation
from difftest.bisection.executor.strategy import against_executor
from difftest.bisection.kernel_faults import KernelChecks
from difftest.bisection.outputs.builds import by_values, same_buffers
from difftest.bisection.outputs.output_map import MOST_INSTRUCTIONS_RETRACED, map_difference
from difftest.bisection.outputs.strategy import against_outputs
from difftest.bisection.side import Crash, GivesOutputs, GivesRows, IsEmulated, RunsWorkloads, Side
from difftest.bisection.sides.outputs import Expected
from difftest.bisection.single_run import run_and_check
from difftest.errors import BadInputError, DifftestError
from difftest.machine.settings import Settings
from difftest.workload.model import Workload


def find_divergence(
    workload: Workload, side: Side, settings: Settings, output_map: bool = False, seeks_schedule: bool = False
) -> Evidence:
    """Neither side's buffers are changed."""
    checks, settings = KernelChecks(workload, side, settings), settings.unchecked
    evidence = examine(side, workload, checks.repeatable(settings))
    checks.add_to(evidence)
    if seeks_schedule and evidence.judgement == "diverge" and evidence.races and not evidence.stops:
        _add_reproduction(evidence, side, workload, checks.settings)
    if evidence.agreement and not isinstance(side, Expected):
        builds = [side.build] if isinstance(side, IsEmulated) and side.build else []
        _add_expectations(evidence, checks.repeatable(settings), workload, *builds)
    is_mapped = output_map and evidence.judgement == "diverge" and not (evidence.stops or evidence.agreement)
    if is_mapped and evidence.stats.instructions <= MOST_INSTRUCTIONS_RETRACED:
        theirs = evidence.observed or _final_outputs(side, workload, settings.limited_to(MOST_INSTRUCTIONS_RETRACED))
        evidence.output_map = map_difference(workload, theirs, settings) if theirs else None
    add_sources(evidence, workload, *[side.build or workload] if isinstance(side, IsEmulated) else [])
    return evidence


def _add_reproduction(evidence: Evidence, side: Side, workload: Workload, settings: Settings) -> None:
    if observed := side.outputs(workload) if isinstance(side, GivesOutputs) else evidence.observed:
        from difftest.bisection.damage import add_reproduction  # only a finding pays for the schedules

        add_reproduction(evidence, workload, observed, settings)


def _add_expectations(evidence: Evidence, settings: Settings, *sides: Workload) -> None:
    """Sides that agree may be wrong alike."""
    for side in sides:
        if not evidence.outputs and any(buffer.expect for buffer in side.buffers.values()):
            evidence.outputs = run_and_check(side.copy(), settings).outputs
        if any(check.wrong for check in evidence.outputs):
            evidence.next_command = "bisect", side.name
            return


@singledispatch
def examine(side: Side, workload: Workload, settings: Settings) -> Evidence:
    """A side with several abilities lists the most telling first. One that needs its own strategy registers it."""
    raise BadInputError(f"{side.name} gives neither outputs nor rows, and runs no workload")


@examine.register
def _(side: GivesOutputs, workload: Workload, settings: Settings) -> Evidence:
    return against_outputs(workload, side.outputs(workload), side.name, settings, isinstance(side, Expected))


@examine.register
def _(side: GivesRows, workload: Workload, settings: Settings) -> Evidence:
    return against_capture(workload, side.rows(), settings)


@examine.register
def _(side: RunsWorkloads, workload: Workload, settings: Settings) -> Evidence:
    return against_executor(workload, side, settings)


@examine.register
def _(side: IsEmulated, workload: Workload, settings: Settings) -> Evidence:
    evidence = against_emulation(workload, side, settings)
    is_unaligned = evidence.judgement == "inconclusive" or Note("several-changes") in evidence.notes
    if side.build and is_unaligned and not evidence.is_proved and same_buffers(workload, side.build):
        evidence = by_values(workload, side.build, evidence, settings)
    if side.build and evidence.judgement != "agree":
        add_other_inputs(evidence, workload, side.build, bool(side.faults))
    return evidence


def _final_outputs(side: Side, workload: Workload, settings: Settings) -> Outputs:
    """Where they can be had."""
    if isinstance(side, IsEmulated) and same_buffers(workload, other := side.build or workload):
        with suppress(DifftestError):  # the evidence stands, whatever comes after the divergence
            return {} if isinstance(result := side.run(other.copy(), settings), Crash) else result
    return side.outputs(workload) if isinstance(side, GivesOutputs) else {}
