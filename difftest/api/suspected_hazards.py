"""When another machine differs from the emulator, the kernel itself may be at fault."""

from msgspec.structs import replace

from difftest.analysis import mnemonics
from difftest.analysis.describe import sentence
from difftest.analysis.verdict import Verdict
from difftest.api.run import checks_for
from difftest.errors import UnsupportedError
from difftest.machine import execute
from difftest.machine.outcome import Finding, Hazards
from difftest.machine.settings import Settings
from difftest.wording import count
from difftest.workload.model import Workload

_OF_TIMING = ("missing-wait", "race", "wait-states")


def with_suspected_hazards(verdict: Verdict, workload: Workload, max_instructions: int | None) -> Verdict:
    """Adds the hazards to a divergence, first those that feed it."""
    is_proved = verdict.divergence is not None and verdict.divergence.certainty == "proved"
    if verdict.verdict != "diverge" or (verdict.findings and not verdict.divergence):
        return verdict
    try:
        outcome = execute(workload.copy(), Settings(checks=checks_for(True), max_instructions=max_instructions))
    except UnsupportedError as error:
        return replace(verdict, notes=(*verdict.notes, f"Hazards could not be checked: {error}."))
    if outcome.hazards is None or (outcome.findings and not outcome.hazards.findings):
        return verdict
    is_sound = not (verdict.findings or outcome.hazards.findings)
    if is_sound and (blamed := verdict.divergence) and _reads_flag(verdict, outcome.hazards):
        summary = (
            f"The sides differ at {blamed.instruction} ({blamed.place}), but it reads a flag that another wave sets,"
            " so it may rightly give another result."
        )
        verdict = replace(verdict, verdict="inconclusive", summary=summary, divergence=None, next_command=None)
    history = _history(verdict)

    def relevance(finding: Finding) -> int:
        return sum((finding.dispatch, pc) in history for pc in (finding.pc, finding.other_pc))

    findings = sorted(outcome.hazards.findings, key=relevance, reverse=True)
    verdict = _doubted(verdict, findings) if is_proved else verdict
    summary = verdict.summary
    if findings:
        place = "which feeds what differs" if relevance(findings[0]) else "not seen to feed what differs"
        first = f"{findings[0].kind} at pc {findings[0].pc:#x}, {place}"
        summary += f" The kernel has {count(len(findings), 'hazard')}; the first is {first}."
    notes = (*verdict.notes, *outcome.hazards.omitted)
    return replace(verdict, summary=summary, findings=(*verdict.findings, *findings), hazards_checked=True, notes=notes)


def _reads_flag(verdict: Verdict, hazards: Hazards) -> bool:
    blamed = verdict.divergence
    assert blamed
    is_load = mnemonics.is_load(blamed.instruction) and not mnemonics.updates_memory(blamed.instruction)
    is_suspected_load = is_load and blamed.kind == "value" and blamed.unobserved
    return bool(is_suspected_load) and (blamed.dispatch, blamed.pc) in hazards.flag_accesses


def _doubted(verdict: Verdict, findings: list[Finding]) -> Verdict:
    """A row does not show when its result landed, so a hazard anywhere can change an input that looks equal."""
    blamed = verdict.divergence
    assert blamed
    hazard = next((each for each in findings if each.kind in _OF_TIMING and each.dispatch <= blamed.dispatch), None)
    if not hazard:
        return verdict
    reason = f"through the hazard at pc {hazard.pc:#x}, it may have met other inputs than the recorded ones"
    suspect = replace(blamed, certainty="suspected", unobserved=(reason,))
    return replace(verdict, summary=verdict.summary.replace(sentence(blamed), sentence(suspect)), divergence=suspect)


def _history(verdict: Verdict) -> set[tuple[int, int | None]]:
    """The dispatch and pc of each instruction that is known to lead to the difference."""
    steps = [link.as_step() for found in verdict.slices for link in found.links]
    if divergence := verdict.divergence:
        steps += [divergence, *(operand.producer for operand in divergence.operands if operand.producer)]
    return {(step.dispatch, step.pc) for step in steps if step.pc is not None}
