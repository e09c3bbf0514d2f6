"""Two builds whose instructions do not correspond one to one, compared by what they store and by their values."""

import numpy as np
from msgspec.structs import replace

from difftest.analysis.describe import STEPS_AFTER, STEPS_BEFORE, site_at
from difftest.analysis.elements import Element, OutputJudge, outputs_of, value_text
from difftest.analysis.evidence import Evidence
from difftest.analysis.observations import Difference, Operand, Origin, Site, Slice, Step
from difftest.analysis.remarks import Agreement, Alignment, Caveat, Note, Obstacle
from difftest.analysis.slicing.sweep import BackwardSweep
from difftest.analysis.values.counterparts import results_of
from difftest.analysis.values.flow import DataFlow, FlowNode
from difftest.bisection.emulated.inputs import have_same_buffers
from difftest.bisection.outputs.experiments import complaints
from difftest.bisection.outputs.non_finite import first_non_finite, origins_of
from difftest.bisection.outputs.owners import Owner
from difftest.bisection.outputs.slicer import MOST_ROWS, Slicer
from difftest.bisection.outputs.strategy import store_site
from difftest.bisection.outputs.suspects import Focus, Ranking
from difftest.bisection.outputs.transplants import Transplant
from difftest.machine.outcome import Finding, over_reads_of
from difftest.machine.settings import Settings
from difftest.semantics.catalog import facts_of
from difftest.workload.expect import check_outputs
from difftest.workload.model import Workload
from difftest.workload.noise import Noise

_SLOWDOWN, _HEAD_START = 100, 10_000_000  # a second build that takes longer than this allows is taken to be endless


def same_buffers(first: Workload, second: Workload) -> bool:
    ours, theirs = (
        {name: (data.dtype, data.shape) for name, data in outputs_of(side).items()} for side in (first, second)
    )
    return ours == theirs


def by_values(first: Workload, second: Workload, aligned: Evidence, settings: Settings) -> Evidence:
    """`aligned` is what pairing the instructions came to. Its suspect stands only if the values bear it out."""
    ours = Slicer(first, settings)
    limit = settings.max_instructions or _SLOWDOWN * ours.outcome.instructions + _HEAD_START
    sides = ours, Slicer(second, settings if ours.outcome.findings else settings.limited_to(limit))
    stopped = [bool(each.outcome.findings) for each in sides]
    if all(stopped):
        return aligned
    failing = stopped if any(stopped) else [bool(complaints(each.outcome)) for each in sides]
    noise = Noise(*(each.scatter for each in sides if not each.outcome.findings))
    judge, observed = OutputJudge(first, ours.finished, noise), outputs_of(sides[1].finished)
    evidence = Evidence(sides=aligned.sides, stats=aligned.stats, hazards=over_reads_of(each.outcome for each in sides))
    if sum(failing) == 1:
        return _after_a_fault(evidence, sides, failing.index(True), noise)
    is_long = aligned.obstacle is not None and aligned.obstacle.topic in ("untraceable", "no-room")
    if not (wrong := judge.wrong(observed)):
        if not judge.changed:
            return Evidence(sides=aligned.sides, obstacle=Obstacle("idle-builds"))
        agreement = Agreement("builds", buffers=judge.with_tolerances(judge.changed))
        return replace(evidence, agreement=agreement, notes=[Note("untraced-builds" if is_long else "only-stores")])
    evidence.patterns, evidence.outputs = judge.patterns(observed), aligned.outputs
    evidence.assumptions = aligned.assumptions
    side = _wrong_side(sides)
    if not side:
        evidence.non_finite = origins_of(ours, first_non_finite(ours, observed))
    return _after_a_wrong_store(evidence, aligned, sides, side, sides[side].owners.earliest(wrong), noise)


def _wrong_side(sides: tuple[Slicer, Slicer]) -> int:
    """The first, unless an `expect` of either says otherwise."""
    expects = {name: each.expect for side in sides for name, each in side.workload.buffers.items() if each.expect}
    failing = []
    for side in sides:
        finished = side.finished.copy()
        for name, expect in expects.items():
            finished.buffers[name].expect = expect
        failing.append(any(check.wrong for check in check_outputs(finished, Noise(side.scatter))))
    return int(failing == [False, True])


def _ranking(wrong: Focus, right: Focus, noise: Noise) -> Ranking:
    judge = OutputJudge(wrong.slicer.workload, wrong.slicer.finished, noise)
    return Ranking(wrong, judge, outputs_of(right.slicer.finished), right, repairs=True)


def _after_a_fault(evidence: Evidence, sides: tuple[Slicer, Slicer], side: int, noise: Noise) -> Evidence:
    finding = complaints(sides[side].outcome)[0]
    owners = {(number, finding.workgroup) for number in range(finding.dispatch + 1)}
    wrong, right = (Focus.of(each, owners) for each in (sides[side], sides[1 - side]))
    evidence.stops, symptom = sides[side].outcome.findings, _step_of(finding)
    evidence.notes.append(Caveat("lone-fault", side="AB"[side], other="BA"[side], fault=finding.message.rstrip(".")))
    outcome = Difference("outcome", None, ("completes", "faults") if side else ("faults", "completes"))
    kernel = wrong.flow.kernels[finding.dispatch]
    details = {"kernel": kernel.name, "wave_size": kernel.wave_size, "lanes": finding.lanes, "only_on": side or None}
    evidence.site, evidence.doubts = site_at(symptom, "address", [outcome], (), **details), [Alignment("only-a-fault")]
    evidence = _blaming(evidence, _ranking(wrong, right, noise), wrong.flow, side)
    if evidence.site and evidence.site.as_step() != symptom:
        evidence.site = replace(evidence.site, symptom=symptom)
    return evidence


def _step_of(finding: Finding) -> Step:
    return Step(**{name: getattr(finding, name) for name in Step.__struct_fields__})


def _after_a_wrong_store(
    evidence: Evidence, aligned: Evidence, sides: tuple[Slicer, Slicer], side: int, element: Element, noise: Noise
) -> Evidence:
    owner = sides[side].owners.of(element) or sides[1 - side].owners.of(element)
    runs, (left, right) = zip(*(_part_behind(each, element, owner) for each in sides), strict=True)
    slices = sides[0].slice(element, left, right[0]), sides[1].slice(element, right, left[0])
    evidence.slices = slices if all(each.flow.is_whole for each in runs) else ()
    if aligned.site and _spoils_a_transfer(aligned.site, slices):
        return replace(aligned, patterns=evidence.patterns, slices=evidence.slices, obstacle=None)
    evidence.site, evidence.doubts = _store_site(sides, element), [Alignment("only-stores")]
    evidence.notes += [] if evidence.slices else [Note("long-workgroup", rows=MOST_ROWS)]
    if not have_same_buffers(sides[0].workload, sides[1].workload) or not runs[side].flow.nodes:
        return evidence
    ranking = _ranking(runs[side], runs[1 - side], noise)
    if aligned.site and ranking.candidates and ranking.candidates[0].place == _place_on(side, aligned.site):
        suspects = ranking.suspects(side)
        return replace(aligned, patterns=evidence.patterns, slices=evidence.slices, suspects=suspects, obstacle=None)
    return _blaming(evidence, ranking, runs[side].flow, side)


def _part_behind(side: Slicer, element: Element, likely: Owner | None) -> tuple[Focus, tuple[BackwardSweep, bool]]:
    """With the element's history, which is left empty if the workgroup is too long to follow."""
    owner = side.owners.of(element) or likely or (0, (0, 0, 0))
    excerpt = Focus.of(side, {owner})
    if not excerpt.flow.is_whole:
        return excerpt, (BackwardSweep([], []), False)
    history = side.follow([element], [owner[1]])
    owners = history[0].workgroups | {owner}
    is_wider = any(workgroup != owner[1] for _, workgroup in owners)
    return Focus.of(side, owners) if is_wider else Focus(side, owners, excerpt.flow), history


def _place_on(side: int, site: Site) -> tuple[int, int | None] | None:
    """Only if the builds have the same opcode there, so that they are likely to be the same code."""
    step = site.other if side else site
    is_alike = site.other and len({(each.instruction or "").partition(" ")[0] for each in (site, site.other)}) == 1
    return (step.dispatch, step.pc) if step and is_alike else None


def _store_site(sides: tuple[Slicer, Slicer], element: Element) -> Site | None:
    """On the first side that has one."""
    buffers = [each.finished.buffers[element.buffer] for each in sides]
    ours, theirs = (value_text(each, each.data, element.place) for each in buffers)
    for side, slicer in enumerate(sides):
        if found := slicer.owners.store_of(element):
            site = store_site(slicer.workload, *found, element.name(buffers[0].data.shape), (ours, theirs))
            return replace(site, only_on=1, changed=True, context=site.context[::-1]) if side else site
    return None


def _blaming(evidence: Evidence, ranking: Ranking, flow: DataFlow, side: int) -> Evidence:
    """A suspect takes the place of the symptom only if an experiment bears it out."""
    evidence.suspects = ranking.suspects(side)
    evidence.notes += ranking.caveats()
    if first := ranking.cured:
        evidence.site = _site(flow, first.suspicion.node, ranking.transplants.get(first.place), side)
        evidence.doubts = [Alignment("by-values", side="AB"[side])]
    return evidence


def _site(flow: DataFlow, node: FlowNode, transplant: Transplant | None, side: int) -> Site:
    differences = []
    if transplant:
        node = next((each for each in (node, *transplant.values) if _differences(each, transplant, side)), node)
        differences = _differences(node, transplant, side)
    row, kernel, facts = node.row, flow.kernels[node.row.key.dispatch], facts_of(node.row.instruction)
    wave = [each for each in flow.nodes if each.row.key == row.key]
    around = tuple(each.as_step() for each in wave if -STEPS_BEFORE <= each.row.step - row.step <= STEPS_AFTER)
    operands = []
    for name in dict.fromkeys(row.reads):
        values = tuple(node.operands[name].tolist()) if name in node.operands else ()
        producer = next((each.as_step() for each in reversed(node.inputs) if name in each.row.writes), None)
        origin: Origin = "instruction" if producer else "launch" if values else "unwritten"
        operands.append(Operand(name, values, origin, producer, (), (side,)))
    return site_at(
        node.as_step(),
        "control" if facts.is_transfer or facts.is_barrier else "value",
        differences,
        kernel=kernel.name,
        wave_size=kernel.wave_size,
        exec=row.exec,
        operands=tuple(operands),
        only_on=side or None,
        context=((), around) if side else (around, ()),
    )


def _differences(node: FlowNode, transplant: Transplant, side: int) -> list[Difference]:
    if node not in transplant.values or not (result := results_of(node).get(transplant.register)):
        return []
    theirs, is_scalar = transplant.values[node][result.lanes], node.row.writes[transplant.register].scalar
    found = []
    for nth in np.flatnonzero(result.values != theirs):
        first, second = (f"{each[nth]:#010x}" for each in (result.values, theirs))
        lane = None if is_scalar else int(result.lanes[nth])
        found.append(Difference(transplant.register, lane, (second, first) if side else (first, second)))
    return found


def _spoils_a_transfer(suspect: Site, slices: tuple[Slice, Slice]) -> bool:
    """Whether the aligned suspect feeds a descriptor that differs, of a transfer behind the wrong element."""
    transfer = suspect.transfer
    if transfer is None or not any(field.differs for field in transfer.fields):
        return False
    return any(
        (link.dispatch, link.pc) == (step.dispatch, step.pc)
        for step, history in zip(transfer.steps, slices, strict=True)
        for link in history.links
    )
