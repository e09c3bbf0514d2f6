"""When another machine differs from the emulator, the kernel itself may be at fault."""

import dataclasses

from msgspec.structs import replace

from difftest.analysis.evidence import Evidence
from difftest.analysis.observations import Site
from difftest.analysis.remarks import Caveat, Licence, Note, Race
from difftest.errors import UnsupportedError
from difftest.machine.execution import execute
from difftest.machine.outcome import Finding, Hazards
from difftest.machine.settings import Settings
from difftest.semantics.catalog import facts_of
from difftest.semantics.facts import Action
from difftest.workload.model import Workload

_OF_TIMING = ("missing-wait", "race", "wait-states")


def add_hazards(evidence: Evidence, workload: Workload, settings: Settings) -> None:
    """To a divergence, first those that feed it."""
    site = evidence.site
    if evidence.judgement != "diverge" or (evidence.stops and not site):
        return
    from difftest.hazards.checked import CHECKS  # sides that agree do not pay for the checks

    try:
        run = execute(workload.copy(), dataclasses.replace(settings, checks=CHECKS))
    except UnsupportedError as error:
        evidence.notes.append(Note("hazards-unchecked", reason=str(error)))
        return
    if run.hazards is None or (run.findings and not run.hazards.findings):
        return
    history = _history(evidence)

    def relevance(finding: Finding) -> int:
        return sum((finding.dispatch, pc) in history for pc in (finding.pc, finding.other_pc))

    findings = sorted(run.hazards.findings, key=relevance, reverse=True)
    evidence.hazards = replace(run.hazards, findings=tuple(findings))
    if findings:
        feeds = relevance(findings[0])
        evidence.notes.append(Caveat("feeding-hazard" if feeds else "hazard", hazards=len(findings), first=findings[0]))
    if site and evidence.is_proved:
        # A row does not show when its result landed, so a hazard anywhere can change an input that looks equal.
        earlier = [each for each in findings if each.kind in _OF_TIMING and each.dispatch <= site.dispatch]
        evidence.doubts += [Race("hazard", pc=each.pc) for each in earlier[:1]]
    elif site and not evidence.findings and _reads_flag(site, run.hazards):
        evidence.doubts.append(Licence("flag"))
        evidence.next_command = ()


def _reads_flag(site: Site, hazards: Hazards) -> bool:
    is_load = facts_of(site.instruction).action in (Action.LOAD, Action.COPY_TO_LDS)
    return is_load and site.kind == "value" and (site.dispatch, site.pc) in hazards.flag_accesses


def _history(evidence: Evidence) -> set[tuple[int, int | None]]:
    """The dispatch and pc of each instruction that is known to lead to the difference."""
    steps = [link.as_step() for found in evidence.slices for link in found.links]
    if site := evidence.site:
        steps += [site, *(operand.producer for operand in site.operands if operand.producer)]
    return {(step.dispatch, step.pc) for step in steps if step.pc is not None}
