"""Tries small changes to the suspects, the likeliest first, until one makes the sides agree."""

import heapq
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from difftest.analysis.values.flow import DataFlow, Place
from difftest.analysis.values.suspicion import Suspicion
from difftest.bisection.outputs.experiments import Improvement, Laboratory
from difftest.bisection.outputs.variants import NOP, Change, Variants
from difftest.machine.device import Substitute
from difftest.semantics.catalog import facts_of

_MOST_EXPERIMENTS = 10_000
_MOST_INSTRUCTIONS = 300_000_000  # in all experiments together
_FOR_RIVALS = 400  # experiments after each success, on the instructions next to it
_MOST_FOR_RIVALS = 1600
_AFTER_A_ROUGH_SUCCESS = 3000
_FOR_OTHERS = 200
_LOWER = 2
_NEXT_TO_A_SUCCESS = 5
_MOST_CONFIRMATIONS = 8  # runs of the whole of a long workload
_LIKENESS_GAIN = 5  # the logarithm of what a perfect likeness multiplies a weight by
_FIRST_CHANCE = 0.5  # of leaving an instruction out, which tells more than any other experiment
_LEFT_OUT = 0.002  # the chance that an instruction is one too many
_SURPRISE = 100  # how much more likely success is at the fault, for each wrong element that it mends


@dataclass
class Candidate:
    place: Place
    suspicion: Suspicion
    effect: Improvement = field(default_factory=Improvement)  # the best so far
    change: Change | None = None  # that had it
    untried: list[Change] | None = None
    nearness: float = 1.0  # to another at which an experiment succeeded
    gain: float = 0.0  # from its own success

    @property
    def is_left_out(self) -> bool:
        return self.change is not None and self.change.code.startswith(NOP)

    @property
    def weight(self) -> float:
        return self.suspicion.weight * math.exp(_LIKENESS_GAIN * self.effect.likeness) * (self.gain or self.nearness)


class ChangeSearch:
    def __init__(
        self, flow: DataFlow, suspicions: Mapping[Place, Suspicion], variants: Variants, laboratory: Laboratory
    ):
        self._flow, self._variants, self._laboratory = flow, variants, laboratory
        self.candidates = {place: Candidate(place, each) for place, each in suspicions.items()}
        self.experiments, self._confirmations = 0, 0

    def run(self) -> None:
        most = min(_MOST_EXPERIMENTS, _MOST_INSTRUCTIONS // self._laboratory.instructions)
        while (found := self._until_success(self.candidates, most)) and not found.effect.settles:
            most = min(most, self.experiments + _AFTER_A_ROUGH_SUCCESS)
        most, rivals = self.experiments + min(most, _MOST_FOR_RIVALS), set[Place]()
        while found:  # a change next to the fault may make up for it, so the first success need not be at the fault
            rivals |= self._rivals_of(found)
            found = self._until_success(sorted(rivals), min(most, self.experiments + _FOR_RIVALS))
            found = found or self._until_success(
                self.candidates.keys() - rivals, min(most, self.experiments + _FOR_OTHERS)
            )
        for each in sorted(self.candidates.values(), key=lambda each: -each.weight)[:1]:
            self._try_mirrors(each)

    def _rivals_of(self, found: Candidate) -> set[Place]:
        near = {found.place, *self._flow.neighbours({found.place})}
        branches = {each for each in self.candidates if facts_of(self._flow.instruction_at(each)).is_conditional}
        near |= branches if near & branches else set()  # one branch can undo what another did
        for candidate in map(self.candidates.__getitem__, near.intersection(self.candidates)):
            least = found.suspicion.weight / candidate.suspicion.weight
            candidate.nearness = max(candidate.nearness, _NEXT_TO_A_SUCCESS * max(1, least))
        return {*near, *self._flow.neighbours(near)}.intersection(self.candidates)

    def _try_mirrors(self, first: Candidate) -> None:
        """Nothing in a run tells such a pair apart. But compilers take the lowest register that is free."""
        for mirror in self._variants.mirrors(first.place, first.change.code) if first.change and first.gain else ():
            other = self.candidates[mirror.place]
            if self._try(other, Change(1, mirror.code)).closes:
                other.gain *= first.weight / other.weight * (_LOWER if mirror.is_lower else 1 / _LOWER)

    def _until_success(self, places: Iterable[Place], most: int) -> Candidate | None:
        queue = [(-self._promise(self.candidates[place]), place) for place in places]
        heapq.heapify(queue)
        while queue and queue[0][0] and self.experiments < most:
            candidate = self.candidates[queue[0][1]]
            before = candidate.effect
            self._try_next(candidate)
            if candidate.effect.closes and candidate.effect is not before:
                return candidate
            heapq.heapreplace(queue, (-self._promise(candidate), candidate.place))
        return None

    @staticmethod
    def _promise(candidate: Candidate) -> float:
        if candidate.effect.settles and candidate.untried is not None and not candidate.is_left_out:
            return 0
        weight = candidate.weight / (candidate.gain or 1)
        if candidate.untried is None:
            return weight * (_FIRST_CHANCE if candidate.change is None else _FIRST_CHANCE / 4)
        return weight * candidate.untried[-1].chance if candidate.untried else 0

    def _try_next(self, candidate: Candidate) -> None:
        if candidate.change is None:
            candidate.change = Change(_LEFT_OUT, self._variants.left_out(candidate.place))
            self._try(candidate, candidate.change)
        elif candidate.untried is None:
            candidate.untried = self._variants.of(candidate.place)
        else:
            self._try(candidate, candidate.untried.pop())

    def _try(self, candidate: Candidate, change: Change) -> Improvement:
        self.experiments += 1
        effect, gain = self._laboratory.with_code(substitute := Substitute(*candidate.place, change.code)), 0.0
        if effect.closes:
            self._confirmations += 1
            effect = self._laboratory.in_whole(substitute, effect, self._confirmations <= _MOST_CONFIRMATIONS)
        if effect.closes:
            surprise = min(_SURPRISE ** max(min(self._laboratory.wrong_elements, 3), 1), 10 * effect.shrinkage**2)
            gain = max(1, surprise * change.chance**0.5 * (1 + 3 * effect.is_exact))
        if (gain, effect) > (candidate.gain, candidate.effect):
            candidate.gain, candidate.effect, candidate.change = gain, effect, change
        return effect
