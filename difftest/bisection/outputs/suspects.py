"""Ranks the instructions that could have made some elements wrong.

The histories of wrong and right elements give each instruction a first weight, and so do the values of a right build,
if there is one. Experiments then change those weights.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Self

import numpy as np

from difftest.analysis.elements import Element, OutputJudge, Outputs
from difftest.analysis.observations import Suspect
from difftest.analysis.remarks import Caveat
from difftest.analysis.slicing.operands import MOST_ELEMENTS
from difftest.analysis.values.counterparts import LACKING, UNLIKE, Counterparts
from difftest.analysis.values.flow import DataFlow, FlowNode, Place
from difftest.analysis.values.suspicion import suspicions
from difftest.bisection.outputs.experiments import Laboratory, complaints
from difftest.bisection.outputs.owners import Owner
from difftest.bisection.outputs.search import Candidate, ChangeSearch
from difftest.bisection.outputs.slicer import Slicer
from difftest.bisection.outputs.transplants import Donors, Transplant
from difftest.bisection.outputs.variants import Variants
from difftest.isa.printer import format_instruction
from difftest.trace.arrays import Array
from difftest.wording import count
from difftest.workload.copies import Original
from difftest.workload.dtypes import bits_of

_MOST_SUSPECTS = 10
_MOST_TRANSPLANTED = 5
_TRANSPLANT_GAIN = 30
_OWN_OPCODE = 2  # for one that the right build does without
_FIRM_SHARE, _NAMED_SHARE = 0.8, 1 / 3


@dataclass
class Focus:
    """A side, and the part of it that is looked at."""

    slicer: Slicer
    workgroups: Collection[Owner]
    flow: DataFlow

    @classmethod
    def of(cls, slicer: Slicer, workgroups: Collection[Owner]) -> Self:
        return cls(slicer, workgroups, slicer.flow(sorted({workgroup for _, workgroup in workgroups})))


class Ranking:
    def __init__(self, ours: Focus, judge: OutputJudge, observed: Outputs, right: Focus | None, repairs: bool) -> None:
        """With `repairs`, our side is taken to be the wrong one."""
        slicer, flow, wrong = ours.slicer, ours.flow, judge.wrong(observed)
        bad, good = _samples(ours, wrong)
        for side in filter(None, (ours, right)):
            side.flow.follow(list(map(side.slicer.owners.addresses, (*bad, *good))))
        self._flow, self._sampled, bits = flow, (len(bad), len(good)), 2 ** len(bad) - 1
        doubts = Counterparts(right.flow).doubts(flow, bits, _are_laid_out_alike(ours, right)) if right else {}
        found = suspicions(flow, doubts, bits, list(_symptoms(ours)))
        theirs = {each.name for each in right.flow.parts} if right else set()
        for place, each in found.items() if right else ():
            instruction = flow.instruction_at(place)
            if any(part.name not in theirs for part in instruction.halves or (instruction,)):
                each.weight *= _OWN_OPCODE
        guide = right.slicer if right and (slicer.outcome.findings or not bad) else slicer
        start = _spoiled_start(ours, right, wrong) if right else slicer.original
        laboratory = Laboratory(slicer, start, judge, observed, ours.workgroups, guide)
        self._variants = Variants(flow, found, right.flow if right else None, repairs)
        search = ChangeSearch(flow, found, self._variants, laboratory)
        search.run()
        self.candidates = sorted(search.candidates.values(), key=lambda each: -each.weight)
        self.experiments, self.transplants = search.experiments, dict[Place, Transplant]()
        if right and flow.is_whole:
            self._transplant(Donors(flow, right.flow), laboratory, _stored_by(ours, observed))
            self.candidates.sort(key=lambda each: -each.weight)
        self._total = sum(each.weight for each in self.candidates)
        self._needs_odd_value = right is not None and not flow.is_whole

    def _transplant(self, donors: Donors, laboratory: Laboratory, elements: dict[str, Array]) -> None:
        is_settled = any(each.effect.settles for each in self.candidates)
        for each in self.candidates[:_MOST_TRANSPLANTED]:
            if each.effect.closes or not is_settled:
                tried = donors.for_result_of(each.suspicion.node)
                if cure := next((own for own in tried if laboratory.with_values(own.interventions, elements)), None):
                    self.transplants[each.place] = cure
                    each.suspicion.weight *= (
                        _TRANSPLANT_GAIN if each.suspicion.has_sound_inputs and not is_settled else 1
                    )

    @property
    def cured(self) -> Candidate | None:
        """The first suspect, if an experiment there made the sides agree, and it is not just one of many."""
        for first in self.candidates[:1]:
            is_mended = first.effect.closes or (first.place in self.transplants and first.suspicion.has_sound_inputs)
            if self._needs_odd_value and first.suspicion.doubt < UNLIKE:
                return None  # the change may only make up for a fault in the part that was not traced
            if is_mended and first.weight >= (_FIRM_SHARE if self._rivals else _NAMED_SHARE) * self._total:
                return first
        return None

    @property
    def _rivals(self) -> int:
        """How many suspects but the first have a change that makes the sides agree."""
        return sum(each.effect.settles for each in self.candidates[1:])

    def caveats(self) -> Iterator[Caveat]:
        """The evidence is firm if the first suspect was cured beyond doubt, and no other comes near it."""
        if (first := self.cured) and first.effect.closes:
            yield Caveat("cured-by-change", pc=first.place[1], change=self._text_of_change(first))
        elif first:
            yield Caveat("cured-by-values", pc=first.place[1])
        is_clear = first and (first.effect.settles or not first.effect.closes)
        if first and self._rivals:
            yield Caveat("rival-cures", rivals=self._rivals)
        elif not (first and is_clear and first.weight >= _FIRM_SHARE * self._total):
            yield Caveat("weak-ranking")

    def suspects(self, side: int = 0) -> tuple[Suspect, ...]:
        return tuple(
            Suspect(
                side=side,
                dispatch=each.place[0],
                pc=each.place[1],
                instruction=each.suspicion.node.row.instruction,
                score=round(each.weight / self._total, 3),
                reason="; ".join(self._reasons(each)),
                change=self._text_of_change(each) if each.effect.closes else None,
            )
            for each in self.candidates[:_MOST_SUSPECTS]
        )

    def _text_of_change(self, candidate: Candidate) -> str:
        assert candidate.change
        kernel = self._flow.kernels[candidate.place[0]]
        changed = self._variants.decoded(candidate.place, candidate.change.code)
        return format_instruction(changed, kernel.code_object.target, kernel.wave_size)

    def _reasons(self, candidate: Candidate) -> Iterator[str]:
        effect, own, (bad, good) = candidate.effect, candidate.suspicion, self._sampled
        if candidate.change and (effect.closes or effect.overlap > 0.5):
            deed = "leaving it out" if candidate.is_left_out else f"changing it to `{self._text_of_change(candidate)}`"
            if effect.closes:
                yield f"{deed} gives {'exactly ' * effect.is_exact}the other side's outputs"
            else:
                yield f"{deed} moves much the same elements ({effect.overlap:.0%})"
        if own.doubt >= UNLIKE:
            lack = "its result is not" if own.doubt == LACKING else "nothing quite like its result is"
            yield f"{lack} in the other build" + ", although its inputs are" * own.has_sound_inputs
        if transplant := self.transplants.get(candidate.place):
            yield f"putting in what that build computes at pc {transplant.donor.row.pc:#x} cures the output"
        if own.unread:
            yield f"nothing reads its result, {own.unread[0]}"
        if own.unwritten:
            yield f"nothing has written its operand {own.unwritten[0]}"
        if self._flow.is_whole and bad:
            right = f" and {own.behind[1]} of {good} right" * bool(good)
            yield f"behind {own.behind[0]} of {bad} wrong{right} elements sampled"
        else:
            yield f"it runs {count(len(self._flow.executions[candidate.place]), 'time')} in the part that was traced"


def _are_laid_out_alike(ours: Focus, theirs: Focus) -> bool:
    first, second = (
        [(each.workgroups, each.workgroup_size, each.kernel.wave_size) for each in side.slicer.workload.dispatches]
        for side in (ours, theirs)
    )
    return first == second


def _spoiled_start(ours: Focus, right: Focus, wrong: dict[str, Array]) -> Original:
    """If an element began with its right value, skipping its store would pass for a cure. So it begins wrong."""
    start, is_spoiled = ours.slicer.original.copy(), False
    for name, flags in wrong.items():
        data, theirs, final = (
            each.buffers[name].data.reshape(-1) for each in (start, right.slicer.finished, ours.slicer.finished)
        )
        places = flags & (bits_of(data) == bits_of(theirs)) & (right.slicer.owners.times[name] > 0)
        if places.any() and not (_loads_from(ours, name) or _loads_from(right, name)):
            data[places], is_spoiled = final[places], True
    return Original(start) if is_spoiled else ours.slicer.original


def _loads_from(side: Focus, buffer: str) -> bool:
    loads = (each for node in side.flow.nodes for each in node.row.memory if each.space == "global" and not each.store)
    elements = (side.slicer.owners.element_at(int(address)) for each in loads for address in each.addresses[:1])
    return any(element and element.buffer == buffer for element in elements)


def _symptoms(side: Focus) -> Iterator[FlowNode]:
    for finding in complaints(side.slicer.outcome):
        nodes = side.flow.executions.get((finding.dispatch, finding.pc), [])
        yield from (node for node in nodes if node.row.key[1:] == (finding.workgroup, finding.wave))


def _stored_by(side: Focus, names: Collection[str]) -> dict[str, Array]:
    return {name: side.slicer.owners.places_of(name, side.workgroups) for name in names}


def _samples(side: Focus, wrong: dict[str, Array]) -> tuple[list[Element], list[Element]]:
    """Wrong and right elements that those workgroups stored."""
    generator = np.random.default_rng(0)

    def drawn(wanted: bool) -> Iterator[Element]:
        for name, places in _stored_by(side, wrong).items():
            places = generator.permutation(places[wrong[name][places] == wanted])
            yield from (Element(name, int(each)) for each in places)

    return list(islice(drawn(True), MOST_ELEMENTS // 2)), list(islice(drawn(False), MOST_ELEMENTS // 2))
