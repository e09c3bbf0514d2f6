"""The kernel itself may be at fault: for a difference from another machine, or for an agreement that is only luck."""

import dataclasses
from functools import cached_property

from msgspec.structs import replace

from difftest.analysis.evidence import Evidence
from difftest.analysis.observations import Site
from difftest.analysis.remarks import Caveat, Licence, Note, Race
from difftest.bisection.side import IsEmulated, RunsWorkloads, Side
from difftest.errors import UnsupportedError
from difftest.machine.execution import execute
from difftest.machine.outcome import Finding, Hazards
from difftest.machine.settings import Settings
from difftest.semantics.catalog import facts_of
from difftest.semantics.facts import Action
from difftest.workload.model import Workload

_OF_TIMING = ("missing-wait", "race", "wait-states")


class KernelChecks:
    """Sides that agree are checked if the settings ask. A machine that differs always needs it, for the proof."""

    def __init__(self, workload: Workload, side: Side, settings: Settings) -> None:
        self._workload, self._side, self.settings = workload, side, settings

    @cached_property
    def _ours(self) -> Hazards | Note | None:
        return _hazards_of(self._workload, self.settings)

    def repeatable(self, settings: Settings) -> Settings:
        """On several threads, a kernel with a race would give other outputs from run to run."""
        if not self.settings.checks or not isinstance(self._side, RunsWorkloads):  # the rest are traced, on one
            return settings
        is_sound = isinstance(self._ours, Hazards) and not self._ours.findings
        return settings if is_sound else dataclasses.replace(settings, threads=1)

    def add_to(self, evidence: Evidence) -> None:
        side, is_asked = self._side, bool(self.settings.checks)
        if evidence.stops and not evidence.site:
            return
        if evidence.judgement == "diverge":
            is_open = not isinstance(side, IsEmulated) or Caveat("weak-ranking") in evidence.notes
            may_explain = side.is_machine or (is_asked and is_open)
            if may_explain and (hazards := _noted(evidence, self._ours)):
                _add_to_divergence(evidence, hazards)
        elif is_asked and evidence.judgement != "inconclusive":
            evidence.hazards = _noted(evidence, self._ours) or evidence.hazards
            if evidence.findings:
                evidence.next_command = "run", self._workload.name
            elif isinstance(side, IsEmulated) and side.build:
                _add_second_build(evidence, side.build, self.settings)


def _hazards_of(workload: Workload, settings: Settings) -> Hazards | Note | None:
    """A note says why there are none. A run that stops early and finds nothing has shown nothing."""
    from difftest.hazards.checked import CHECKS  # an unchecked run does not even import the checks

    try:
        run = execute(workload.copy(), dataclasses.replace(settings, checks=settings.checks or CHECKS))
    except UnsupportedError as error:
        return Note("hazards-unchecked", reason=str(error))
    return None if run.findings and not (run.hazards and run.hazards.findings) else run.hazards


def _noted(evidence: Evidence, outcome: Hazards | Note | None) -> Hazards | None:
    if isinstance(outcome, Note):
        evidence.notes.append(outcome)
        return None
    return outcome


def _add_second_build(evidence: Evidence, build: Workload, settings: Settings) -> None:
    theirs, ours = _noted(evidence, _hazards_of(build, settings)), evidence.hazards or Hazards(are_checked=False)
    findings = tuple(dict.fromkeys((*ours.findings, *(theirs.findings if theirs else ()))))
    evidence.hazards = replace(ours, findings=findings, are_checked=ours.are_checked and theirs is not None)
    if evidence.findings:
        evidence.notes.append(Caveat("hazard-of-build", build=build.name))
        evidence.next_command = "run", build.name


def _add_to_divergence(evidence: Evidence, hazards: Hazards) -> None:
    """First come those that feed it. One that is allowed may still be the cause."""
    site = evidence.site
    history = _history(evidence)

    def relevance(finding: Finding) -> int:
        pairs = (finding.pc, finding.other_pc), *finding.same_cause
        return max(sum((finding.dispatch, pc) in history for pc in pair) for pair in pairs)

    findings = sorted(hazards.findings, key=relevance, reverse=True)
    evidence.hazards = replace(hazards, findings=tuple(findings))
    if findings:
        feeds = relevance(findings[0])
        evidence.notes.append(Caveat("feeding-hazard" if feeds else "hazard", hazards=len(findings), first=findings[0]))
    if site and evidence.is_proved:
        # A row does not show when its result landed, so a hazard anywhere can change an input that looks equal.
        earlier = [each for each in findings if each.kind in _OF_TIMING and each.dispatch <= site.dispatch]
        evidence.doubts += [Race("hazard", pc=each.pc) for each in earlier[:1]]
    elif site and not (evidence.stops or findings) and _reads_flag(site, hazards):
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
