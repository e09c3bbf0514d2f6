"""Judges a basic block wherever it lies, and remembers the work: kernels of a library share most of their blocks."""

from collections.abc import Sequence
from typing import NamedTuple

from difftest.hazards.spacing.chapters import CLOSED, Chapter, Stage
from difftest.hazards.spacing.gaps import Deficit
from difftest.hazards.spacing.operation import Operation
from difftest.hazards.spacing.rule import Rule
from difftest.semantics.facts import Flow

# An instruction that may still be the first of a pair, its registers that count, and the stage of the gap since.
Opening = tuple[Operation, int, Stage]


class Breach(NamedTuple):
    second: int  # its index in the block
    registers: int
    rule: Rule
    lack: Deficit


Passage = tuple[tuple[Breach, ...], Opening | None]  # of an opening through a block; it may still be open at the end


class Verdicts(NamedTuple):
    """On a block by itself. Each comes with the index of its first instruction."""

    breaches: list[tuple[int, Breach]]
    openings: list[tuple[int, Opening]]  # at its end


class NetChange(NamedTuple):
    """What a block does to the registers of a condition."""

    taken: int
    added: int
    adds_any: bool  # even if it takes them out again


_NO_CHANGE, _NO_VERDICTS = NetChange(0, 0, False), Verdicts([], [])


def _net_change(effects: Sequence[tuple[int, int]]) -> NetChange:
    all_taken, all_added, adds_any = 0, 0, False
    for taken, added in filter(any, effects):
        all_taken, all_added, adds_any = all_taken | taken, all_added & ~taken | added, adds_any or bool(added)
    return NetChange(all_taken, all_added, adds_any)


class JudgedBlock:
    __slots__ = "_passages", "_verdicts", "calls", "changes", "closes", "may_return", "opens", "operations"

    def __init__(self, operations: Sequence[Operation], opens: int, closes: int, conditions: int) -> None:
        """`opens` and `closes` have the bits of the chapters in which it may have a first, and a second, of a pair."""
        self.operations, self.opens, self.closes = operations, opens, closes
        flow = operations[-1].facts.flow
        self.calls, self.may_return = flow in (Flow.CALL, Flow.INDIRECT_CALL), flow is Flow.JUMP
        effects = zip(*[each.effects for each in operations if each.effects], strict=True)
        self.changes = [*map(_net_change, effects)] or [_NO_CHANGE] * conditions
        self._verdicts: dict[tuple[Chapter, int], Verdicts] = {}
        self._passages: dict[tuple[Chapter, Opening], Passage] = {}

    def verdicts(self, chapter: Chapter, standing: int) -> Verdicts:
        """`standing` is the registers of the chapter's condition at its start."""
        if not (found := self._verdicts.get((chapter, standing))):
            found = self._verdicts[chapter, standing] = self._judge(chapter, standing)
        return found

    def passage(self, chapter: Chapter, opening: Opening) -> Passage:
        if not (found := self._passages.get((chapter, opening))):
            found = self._passages[chapter, opening] = self._follow(chapter, opening, 0)
        return found

    def _judge(self, chapter: Chapter, standing: int) -> Verdicts:
        found, number, start, condition = Verdicts([], []), chapter.number, chapter.start, chapter.condition
        if condition is not None and not standing and not self.changes[condition].adds_any:
            return _NO_VERDICTS
        for place, first in enumerate(self.operations):
            in_force = standing
            if first.effects and condition is not None:
                taken, added = first.effects[condition]
                in_force, standing = standing | added, standing & ~taken | added
            if registers := first.firsts[number] & in_force:
                stage = start.onward.get(first.behaviour) or chapter.step(start, first)
                breaches, opening = self._follow(chapter, (first, registers, stage), place + chapter.gap.starts_at)
                if breaches:
                    found.breaches.extend((place, each) for each in breaches)
                if opening:
                    found.openings.append((place, opening))
        return found if any(found) else _NO_VERDICTS

    def _follow(self, chapter: Chapter, opening: Opening, start: int) -> Passage:
        first, registers, stage = opening
        operations, number = self.operations, chapter.number
        breaches: tuple[Breach, ...] = ()
        for index in range(start, len(operations)):
            second = operations[index]
            if registers & second.watched[number]:
                if broken := chapter.broken(first, second, registers, stage.state):
                    breaches += (Breach(index, *broken),)
                    if breaches[-1].lack.present is None:  # its cure closes the gap
                        return breaches, None
                if not (registers := registers & ~chapter.replaced(second)):
                    return breaches, None
            if (stage := stage.onward.get(second.behaviour) or chapter.step(stage, second)) is CLOSED:
                return breaches, None
        return breaches, (first, registers, stage)
