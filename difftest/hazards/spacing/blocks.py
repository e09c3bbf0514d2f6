"""Judges a basic block wherever it lies, and remembers the work: kernels of a library share most of their blocks."""

from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

from difftest.hazards.spacing.chapters import Changes, Chapter
from difftest.hazards.spacing.gaps import Deficit
from difftest.hazards.spacing.operation import Operation
from difftest.hazards.spacing.rule import Rule
from difftest.semantics.facts import Flow

# An instruction that may still be the first of a pair, its registers that count, and the state of the gap since.
Opening = tuple[Operation, int, Any]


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


class JudgedBlock:
    __slots__ = "_changes", "_passages", "_verdicts", "calls", "closes", "may_return", "opens", "operations"

    def __init__(self, operations: Sequence[Operation], opens: int, closes: int) -> None:
        """`opens` and `closes` have the bits of the chapters in which it may have a first, and a second, of a pair."""
        self.operations, self.opens, self.closes = operations, opens, closes
        flow = operations[-1].footprint.facts.flow
        self.calls, self.may_return = flow in (Flow.CALL, Flow.INDIRECT_CALL), flow is Flow.JUMP
        self._changes: dict[Changes, NetChange] = {}
        self._verdicts: dict[tuple[Chapter, int], Verdicts] = {}
        self._passages: dict[tuple[Chapter, Opening], Passage] = {}

    def change(self, changes: Changes) -> NetChange:
        if changes not in self._changes:
            all_taken, all_added, adds_any = 0, 0, False
            for taken, added in filter(any, map(changes.of.__getitem__, self.operations)):
                all_taken, all_added, adds_any = all_taken | taken, all_added & ~taken | added, adds_any or bool(added)
            self._changes[changes] = NetChange(all_taken, all_added, adds_any)
        return self._changes[changes]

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
        operations, gap, found = self.operations, chapter.gap, Verdicts([], [])
        armed = list(map(chapter.firsts.of.__getitem__, operations))
        if chapter.changes:
            for place, (taken, added) in enumerate(map(chapter.changes.of.__getitem__, operations)):
                armed[place] &= standing | added
                if taken or added:
                    standing = standing & ~taken | added
        for place in compress(range(len(armed)), armed):
            first = operations[place]
            breaches, opening = self._follow(chapter, (first, armed[place], gap.opened(first)), place + gap.starts_at)
            if breaches:
                found.breaches.extend((place, each) for each in breaches)
            if opening:
                found.openings.append((place, opening))
        return found

    def _follow(self, chapter: Chapter, opening: Opening, start: int) -> Passage:
        first, registers, state = opening
        operations, watched, after = self.operations, chapter.watched.of, chapter.gap.after
        breaches: tuple[Breach, ...] = ()
        for index in range(start, len(operations)):
            second = operations[index]
            if registers & watched[second]:
                if broken := chapter.broken(first, second, registers, state):
                    breaches += (Breach(index, *broken),)
                    if breaches[-1].lack.present is None:  # its cure closes the gap
                        return breaches, None
                if not (registers := registers & ~chapter.replaced.of[second]):
                    return breaches, None
            if (state := after(state, second)) is None:
                return breaches, None
        return breaches, (first, registers, state)
