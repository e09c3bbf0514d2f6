"""Emulates a workload and finds where it first diverges from another side."""

import shlex
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from difftest.analysis.compare import SEVERAL_CHANGES
from difftest.analysis.elements import Outputs, outputs_of
from difftest.analysis.hints import with_hints
from difftest.analysis.verdict import Stats, Verdict
from difftest.api.black_box import against_executor
from difftest.api.builds import by_stores, same_buffers
from difftest.api.captured import against_trace, against_unnamed_waves
from difftest.api.emulated import against_emulation
from difftest.api.evidence import with_map_of_difference, with_sources
from difftest.api.executor import TIMEOUT
from difftest.api.kerncap import against_kerncap
from difftest.api.outputs import against_outputs, expected_outputs, load_outputs
from difftest.api.run import as_workload
from difftest.api.side_runs import Emulator, SideRun
from difftest.api.sides import FaultModel, OutputFolder, Side, open_side
from difftest.api.suspected_hazards import with_suspected_hazards
from difftest.errors import DifftestError
from difftest.machine.address_space import AddressSpace
from difftest.trace.importers.debug_agent import Dump
from difftest.trace.importers.formats import Capture
from difftest.trace.importers.paths import PathCapture
from difftest.trace.reader import Trace
from difftest.wording import wave_options
from difftest.workload.expect import check_outputs
from difftest.workload.kerncap import is_kerncap
from difftest.workload.model import Workload


def bisect(
    workload: Workload | Path | str,
    against: Side | Path | str | None = None,
    *,
    threads: int | None = None,
    max_instructions: int | None = None,
    output_map: bool = True,
    timeout: float = TIMEOUT,
) -> Verdict:
    """The workload is the first side. Neither side's buffers are changed. By default, the second is its `expect`."""
    workload = as_workload(workload)
    side = open_side(str(against), workload, timeout=timeout) if isinstance(against, str | Path) else against
    observed: Outputs = {}
    if callable(side):
        from_outputs = partial(_against_outputs, workload, limit=max_instructions)
        verdict, observed = against_executor(workload, side, max_instructions, from_outputs)
        verdict = with_suspected_hazards(verdict, workload, max_instructions)
    else:
        verdict = _decide(workload, side, threads, max_instructions)
    verdict = with_hints(verdict)
    if output_map and verdict.verdict == "diverge" and not verdict.findings:
        verdict = with_map_of_difference(
            verdict, workload, lambda limit: observed or _final_outputs(workload, side, limit)
        )
    other = workload if isinstance(side, FaultModel) else side
    return with_sources(verdict, [workload, other] if isinstance(other, Workload) else [workload])


def _final_outputs(workload: Workload, side: Side | None, limit: int) -> Outputs:
    """Side B's, where they can be had."""
    if side is None and is_kerncap(Path(workload.name)):
        return {}
    if side is None or isinstance(side, OutputFolder):
        return load_outputs(side.path, workload) if side else expected_outputs(workload)
    if isinstance(side, FaultModel):
        other = SideRun(workload, faults=[side.name])
    elif isinstance(side, Workload) and same_buffers(workload, side):
        other = SideRun(side)
    else:
        return {}
    with suppress(DifftestError):  # the verdict stands, whatever comes after the divergence
        other(max_instructions=limit)
    return outputs_of(other.finished) if other.finished else {}


def _decide(
    workload: Workload,
    side: Capture | Workload | FaultModel | OutputFolder | None,
    threads: int | None,
    max_instructions: int | None,
) -> Verdict:
    if side is None and is_kerncap(Path(workload.name)):
        return against_kerncap(workload, max_instructions, partial(_against_outputs, limit=max_instructions))
    if side is None or isinstance(side, OutputFolder):
        observed = load_outputs(side.path, workload) if side else expected_outputs(workload)
        verdict = _against_outputs(workload, observed, str(side.path) if side else "expect", max_instructions)
        return with_suspected_hazards(verdict, workload, max_instructions) if side else verdict
    verdict = _against_steps(workload, side, threads, max_instructions)
    if isinstance(side, Capture):
        return with_suspected_hazards(verdict, workload, max_instructions)
    unaligned = verdict.verdict == "inconclusive" or SEVERAL_CHANGES in verdict.notes
    is_proved = verdict.divergence and verdict.divergence.certainty == "proved"
    if isinstance(side, Workload) and unaligned and not is_proved and same_buffers(workload, side):
        return by_stores(workload, side, verdict, max_instructions)
    return verdict


def _against_outputs(workload: Workload, observed: Outputs, name: str, limit: int | None) -> Verdict:
    def against_fault(model: str) -> Verdict:
        return _against_steps(workload, FaultModel(model), None, limit)

    return against_outputs(workload, observed, name, limit, against_fault)


def _against_steps(
    workload: Workload, side: Capture | Workload | FaultModel, threads: int | None, max_instructions: int | None
) -> Verdict:
    with TemporaryDirectory(prefix="difftest-") as folder:
        emulator = Emulator(Path(folder), threads)
        if isinstance(side, Trace):
            ours = SideRun(workload, regions=side.header.regions)
            verdict = against_trace(emulator, ours, side, max_instructions)
        elif isinstance(side, PathCapture | Dump):
            ours = SideRun(workload)
            verdict = against_unnamed_waves(emulator, ours, side, max_instructions)
        else:
            ours = SideRun(workload)
            other = replace(workload, name=f"fault:{side.name}") if isinstance(side, FaultModel) else side
            regions = AddressSpace(workload.copy(), ()).regions
            theirs = SideRun(other, faults=[side.name] if isinstance(side, FaultModel) else [], regions=regions)
            verdict = against_emulation(emulator, ours, theirs, max_instructions)
    outcomes = emulator.outcomes
    findings = tuple(dict.fromkeys(finding for outcome in outcomes for finding in outcome.findings))
    if findings and verdict.verdict == "agree":
        summary = f"The recorded steps agree, but the run stopped outside them: {findings[0].message}."
        verdict = msgspec.structs.replace(verdict, verdict="fault", summary=summary)
    divergence, name = verdict.divergence, shlex.quote(workload.name)
    return msgspec.structs.replace(
        verdict,
        findings=findings,
        outputs=tuple(check_outputs(ours.finished)) if ours.finished else (),
        assumptions=tuple(dict.fromkeys(chain(verdict.assumptions, *(outcome.assumptions for outcome in outcomes)))),
        stats=Stats(sum(outcome.instructions for outcome in outcomes), sum(outcome.seconds for outcome in outcomes)),
        next_command=f"difftest run {name} --trace wave.arrow {wave_options(divergence.workgroup, divergence.wave)}"
        if divergence
        else None,
    )
