"""Ranks the instructions that could have made some elements wrong, when only outputs are known.

Candidates come from the wrong elements' histories. Each is then damaged in the emulator, and ranks by how much the
harm that this does looks like the harm that was observed.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from difftest.analysis.elements import Element, OutputJudge, Outputs
from difftest.analysis.observations import Suspect
from difftest.analysis.slicing.operands import MOST_ELEMENTS
from difftest.analysis.slicing.sweep import BackwardSweep
from difftest.bisection.outputs.experiments import Harm, Laboratory, left_out, with_other_operands
from difftest.bisection.outputs.owners import Owners
from difftest.bisection.outputs.slicer import Slicer
from difftest.trace.arrays import Array
from difftest.trace.executed import Executed

_MOST_SUSPECTS = 10
_MOST_EXPERIMENTS = 1500  # of each kind
_EXPERIMENT_BUDGET = 100_000_000  # instructions, for each kind
_SAMPLED_WORKGROUPS = 4
_DRAWN = 4096  # elements of a buffer


@dataclass
class _Candidate:
    row: Executed
    sharing: float  # how well its presence in a history tells wrong elements from right ones
    history: str
    harm: Harm = Harm()  # noqa: RUF009 (immutable)
    damage: str = ""

    @property
    def score(self) -> float:
        return 0.9 * self.harm.likeness + 0.1 * self.sharing

    def as_suspect(self, is_partial: bool) -> Suspect:
        experiment = ""
        if self.harm.likeness == 1:
            experiment = f"{self.damage} gives exactly these wrong values{' in the part that was run' * is_partial}; "
        elif self.harm.overlap > 0.5:
            experiment = f"{self.damage} spoils much the same set ({self.harm.overlap:.0%}); "
        row, score = self.row, round(self.score, 3)
        return Suspect(
            dispatch=row.key.dispatch,
            pc=row.pc,
            instruction=row.instruction,
            score=score,
            reason=experiment + self.history,
        )


def rank_suspects(slicer: Slicer, judge: OutputJudge, observed: Outputs, first: BackwardSweep) -> tuple[Suspect, ...]:
    """`first` is the history of a wrong element."""
    laboratory = Laboratory(slicer, judge, observed, first.workgroups)
    bad, good = _samples(slicer.owners, judge.wrong(observed), laboratory)
    if not bad:
        return ()
    sweep, _ = slicer.follow([*bad, *good], {workgroup for _, workgroup in first.workgroups if laboratory.is_partial})
    candidates = _from_histories(sweep, len(bad), len(good))
    allowance = min(_MOST_EXPERIMENTS, _EXPERIMENT_BUDGET // laboratory.instructions)
    kernels = [dispatch.kernel for dispatch in slicer.workload.dispatches]
    for damages in (left_out, with_other_operands):
        trials = (
            (each, damage) for each in candidates for damage in damages(kernels[each.row.key.dispatch], each.row.pc)
        )
        for candidate, damage in islice(trials, allowance):
            harm = laboratory.harm_of(candidate.row.key.dispatch, candidate.row.pc, damage)
            if harm > candidate.harm:
                candidate.harm, candidate.damage = harm, damage.description
        candidates.sort(key=lambda candidate: -candidate.score)
        if not laboratory.is_partial and any(candidate.harm.likeness == 1 for candidate in candidates):
            break
    return tuple(candidate.as_suspect(laboratory.is_partial) for candidate in candidates[:_MOST_SUSPECTS])


def _from_histories(sweep: BackwardSweep, bad: int, good: int) -> list[_Candidate]:
    """The sweep followed so many wrong elements, and then so many right ones. The likeliest comes first."""
    candidates = []
    for visit in sweep.visits.values():
        members = (visit.bits | visit.bits >> MOST_ELEMENTS) % 2**MOST_ELEMENTS
        in_bad, in_good = (members % 2**bad).bit_count(), (members >> bad).bit_count()
        if in_bad:
            right = f" and {in_good} of {good} right" if good else ""
            history = f"behind {in_bad} of {bad} wrong{right} elements sampled"
            candidates.append(_Candidate(visit.row, in_bad / (bad * (in_bad + in_good)) ** 0.5, history))
    return sorted(candidates, key=lambda candidate: -candidate.score)


def _samples(owners: Owners, wrong: dict[str, Array], laboratory: Laboratory) -> tuple[list[Element], list[Element]]:
    """Wrong and right elements that the laboratory compares, from a few workgroups that stored wrong ones."""
    generator = np.random.default_rng(0)

    def drawn(wanted: bool) -> Iterator[Element]:
        for name, flags in wrong.items():
            places = laboratory.places_in(name)
            places = places[(flags[places] == wanted) & (owners.times[name][places] > 0)]
            yield from (Element(name, int(each)) for each in generator.permutation(places)[:_DRAWN])

    bad = list(drawn(True))
    chosen = list(dict.fromkeys(map(owners.of, bad)))[:_SAMPLED_WORKGROUPS]
    bad, good = (
        list(islice((each for each in own if owners.of(each) in chosen), MOST_ELEMENTS // 2))
        for own in (bad, drawn(False))
    )
    return bad, good
