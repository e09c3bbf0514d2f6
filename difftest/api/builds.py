"""Two builds whose instructions do not correspond one to one, compared by what they store."""

from msgspec.structs import replace

from difftest.analysis.elements import OutputJudge, outputs_of
from difftest.analysis.verdict import Verdict
from difftest.api.outputs import store_divergence
from difftest.bisection.outputs.slicer import Slicer
from difftest.workload.model import Workload


def same_buffers(first: Workload, second: Workload) -> bool:
    ours, theirs = (
        {name: (data.dtype, data.shape) for name, data in outputs_of(side).items()} for side in (first, second)
    )
    return ours == theirs


def by_stores(first: Workload, second: Workload, aligned: Verdict, limit: int | None) -> Verdict:
    """`aligned` is what pairing the instructions came to. Its suspect stands only if the stores differ too."""
    ours, theirs = Slicer(first, limit), Slicer(second, limit)
    if ours.outcome.findings or theirs.outcome.findings:
        return aligned
    judge, observed = OutputJudge(first, ours.finished, exact=True), outputs_of(theirs.finished)
    if not (wrong := judge.wrong(observed)):
        if not judge.changed:
            summary = "The builds differ too much to compare instructions, and neither changes a buffer."
            return Verdict(verdict="inconclusive", summary=summary, sides=aligned.sides)
        compared = ", ".join(f"{name} ({judge.tolerance(name)})" for name in judge.changed)
        note = "The builds differ in several instructions, so registers and LDS were not compared."
        summary = f"Both builds leave the same contents in every buffer. They write {compared}."
        return Verdict(verdict="agree", summary=summary, sides=aligned.sides, notes=(note,))
    element = ours.owners.earliest(wrong)
    left, right = ours.follow([element]), theirs.follow([element])
    slices = ours.slice(element, left, right[0]), theirs.slice(element, right, left[0])
    patterns = tuple(judge.pattern(name, flags, observed[name]) for name, flags in wrong.items())
    verdict = replace(aligned, verdict="diverge", patterns=patterns, slices=slices)
    if aligned.divergence and (_gives_a_lone_value(aligned, verdict) or _spoils_a_transfer(aligned, verdict)):
        return verdict
    reason = "the builds' instructions do not correspond, so only stores were compared; the cause is in the histories"
    divergence = store_divergence(first, slices[0], slices[1].value, reason)
    if not divergence and (lone := store_divergence(second, slices[1], slices[0].value, reason)):
        differences = tuple(replace(each, values=(slices[0].value, slices[1].value)) for each in lone.differences)
        divergence = replace(lone, only_on=1, changed=True, differences=differences, context=((), lone.context[0]))
    summary = f"The first store that differs is to {slices[0].element}: {slices[0].value} against {slices[1].value}."
    return replace(verdict, summary=summary, divergence=divergence, compared=None, notes=())


def _gives_a_lone_value(aligned: Verdict, sliced: Verdict) -> bool:
    """Whether the aligned suspect is behind the wrong element, with a value that the other build never has there.

    One that only puts the same value in another register, or at another time, is innocent.
    """
    assert aligned.divergence
    suspect = aligned.divergence
    steps = {suspect.only_on or 0: suspect, **({1: suspect.other} if suspect.other else {})}
    return suspect.kind == "control" or any(
        link.unmatched and (link.dispatch, link.pc) == (step.dispatch, step.pc)
        for side, step in steps.items()
        for link in sliced.slices[side].links
    )


def _spoils_a_transfer(aligned: Verdict, sliced: Verdict) -> bool:
    """Whether the aligned suspect feeds a descriptor that differs, of a transfer behind the wrong element."""
    assert aligned.divergence
    transfer = aligned.divergence.transfer
    if transfer is None or not any(field.differs for field in transfer.fields):
        return False
    return any(
        (link.dispatch, link.pc) == (step.dispatch, step.pc)
        for step, history in zip(transfer.steps, sliced.slices, strict=True)
        for link in history.links
    )
