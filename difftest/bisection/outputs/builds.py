"""Two builds whose instructions do not correspond one to one, compared by what they store."""

from msgspec.structs import replace

from difftest.analysis.elements import OutputJudge, outputs_of
from difftest.analysis.evidence import Evidence
from difftest.analysis.observations import Site, Slice
from difftest.analysis.remarks import Agreement, Alignment, Note, Obstacle
from difftest.bisection.outputs.slicer import Slicer
from difftest.bisection.outputs.strategy import store_site
from difftest.machine.outcome import over_reads_of
from difftest.machine.settings import Settings
from difftest.workload.model import Workload
from difftest.workload.noise import Noise


def same_buffers(first: Workload, second: Workload) -> bool:
    ours, theirs = (
        {name: (data.dtype, data.shape) for name, data in outputs_of(side).items()} for side in (first, second)
    )
    return ours == theirs


def by_stores(first: Workload, second: Workload, aligned: Evidence, settings: Settings) -> Evidence:
    """`aligned` is what pairing the instructions came to. Its suspect stands only if the stores differ too."""
    ours, theirs = Slicer(first, settings), Slicer(second, settings)
    if ours.outcome.findings or theirs.outcome.findings:
        return aligned
    judge = OutputJudge(first, ours.finished, Noise(ours.scatter, theirs.scatter))
    observed = outputs_of(theirs.finished)
    is_long = aligned.obstacle is not None and aligned.obstacle.topic in ("untraceable", "no-room")
    if not (wrong := judge.wrong(observed)):
        if not judge.changed:
            return Evidence(sides=aligned.sides, obstacle=Obstacle("idle-builds"))
        agreement = Agreement("builds", buffers=judge.with_tolerances(judge.changed))
        note, hazards = (
            Note("untraced-builds" if is_long else "only-stores"),
            over_reads_of([ours.outcome, theirs.outcome]),
        )
        return Evidence(sides=aligned.sides, agreement=agreement, hazards=hazards, notes=[note])
    element = ours.owners.earliest(wrong)
    left, right = ours.follow([element]), theirs.follow([element])
    slices = ours.slice(element, left, right[0]), theirs.slice(element, right, left[0])
    evidence = replace(aligned, patterns=judge.patterns(observed), slices=slices, obstacle=None)
    if aligned.site and (_gives_a_lone_value(aligned.site, slices) or _spoils_a_transfer(aligned.site, slices)):
        return evidence
    site = store_site(first, slices[0], slices[1].value)
    if not site and (lone := store_site(second, slices[1], slices[0].value)):
        differences = tuple(replace(each, values=(slices[0].value, slices[1].value)) for each in lone.differences)
        site = replace(lone, only_on=1, changed=True, differences=differences, context=((), lone.context[0]))
    return replace(
        evidence, site=site, doubts=[Alignment("only-stores")], compared=None, notes=[Note("untraced-builds")] * is_long
    )


def _gives_a_lone_value(suspect: Site, slices: tuple[Slice, Slice]) -> bool:
    """Whether the aligned suspect is behind the wrong element, with a value that the other build never has there.

    One that only puts the same value in another register, or at another time, is innocent.
    """
    steps = {suspect.only_on or 0: suspect, **({1: suspect.other} if suspect.other else {})}
    return suspect.kind == "control" or any(
        link.unmatched and (link.dispatch, link.pc) == (step.dispatch, step.pc)
        for side, step in steps.items()
        for link in slices[side].links
    )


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
