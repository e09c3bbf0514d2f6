"""Finds the pairs that break a rule, along the ways from block to block that waves took."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import compress, groupby
from operator import attrgetter
from typing import Any, NamedTuple

from difftest.codeobject.kernel import Kernel
from difftest.hazards.sites import Edge
from difftest.hazards.spacing.gaps import Deficit
from difftest.hazards.spacing.memo import Memo
from difftest.hazards.spacing.rule import Condition, Rule
from difftest.hazards.spacing.rulebook import Chapter, Rulebook, rulebook_of
from difftest.machine.instrumentation import Placed
from difftest.semantics.facts import Flow


class ClosePair(NamedTuple):
    block: int  # of the second
    first: Placed
    second: Placed
    registers: int
    rule: Rule
    lack: Deficit


class _OpenWindow(NamedTuple):
    """An instruction that may still be the first of a pair, and how far a path has got from it."""

    block: "_JudgedBlock"
    place: int
    registers: int
    state: Any


class _JudgedBlock:
    """A basic block."""

    def __init__(self, site: int, placed: Sequence[Placed], book: Rulebook) -> None:
        self.site, self.placed, self._book = site, placed, book
        self.operations = operations = [
            known[each.code]
            for context, run in groupby(placed, attrgetter("context"))
            for known in [book.operations[context]]
            for each in run
        ]
        self.behaviours = {operation.behaviour for operation in operations}
        flow = operations[-1].footprint.facts.flow
        self.return_address = placed[-1].pc + len(placed[-1].code) if flow in (Flow.CALL, Flow.INDIRECT_CALL) else None
        self.may_return = flow is Flow.JUMP
        self._watched = Memo[Chapter, list[int]](lambda chapter: list(map(chapter.watched.of.__getitem__, operations)))
        self.conditions, self.judged = Memo(self._in_force), Memo(self._judge)

    def _in_force(self, key: tuple[Condition, int]) -> tuple[list[int], int]:
        """The registers of a condition at each instruction, and at the end."""
        (condition, standing), found = key, []
        for taken, added in map(self._book.changes[condition].__getitem__, self.operations):
            found.append(standing | added)
            if taken or added:
                standing = standing & ~taken | added
        return found, standing

    def _judge(self, key: tuple[Chapter, int]) -> tuple[list[ClosePair], list[_OpenWindow]]:
        """The pairs within it, and the windows that are open at its end."""
        (chapter, standing), operations = key, self.operations
        pairs, windows = list[ClosePair](), list[_OpenWindow]()
        armed = list(map(chapter.firsts.of.__getitem__, operations))
        if chapter.condition:
            armed = list(map(int.__and__, armed, self.conditions[chapter.condition, standing][0]))
        gap = chapter.gap
        for place in compress(range(len(armed)), armed):
            opened = self, place, armed[place], gap.opened(operations[place])
            if window := self.follow(chapter, opened, place + gap.starts_at, pairs):
                windows.append(window)
        return pairs, windows

    def follow(
        self, chapter: Chapter, window: tuple["_JudgedBlock", int, int, Any], start: int, pairs: list[ClosePair]
    ) -> _OpenWindow | None:
        """Judges the rest of the block, and returns the window if it is still open at the end."""
        origin, place, registers, state = window
        operations, watched, gap = self.operations, self._watched[chapter], chapter.gap
        after, first = gap.after, origin.operations[place]
        for index in range(start, len(operations)):
            second = operations[index]
            if registers & watched[index]:
                if binding := chapter.binding(first, second, registers):
                    states, shared, rule = binding
                    lack = gap.lack(state, states, first, second, self._book.target)
                    if lack and chapter.shares_a_half(rule, first, second, shared):
                        pairs.append(ClosePair(self.site, origin.placed[place], self.placed[index], shared, rule, lack))
                        if lack.present is None:  # its cure closes the window
                            return None
                if not (registers := registers & ~chapter.replaced.of[second]):
                    return None
            if (state := after(state, second)) is None:
                return None
        return _OpenWindow(origin, place, registers, state)


class Paths:
    """A translation's. It remembers its work, as the launches of a kernel mostly take the same paths."""

    def __init__(self, kernel: Kernel, blocks: Mapping[int, Sequence[Placed]]) -> None:
        self._kernel, self._book = kernel, rulebook_of(kernel)
        self._blocks = Memo[int, _JudgedBlock](lambda site: _JudgedBlock(site, blocks[site], self._book))
        self.close_pairs = lru_cache(maxsize=64)(self._close_pairs)

    def _close_pairs(self, edges: frozenset[Edge]) -> list[ClosePair]:
        """For each instruction and gap, the pair that lacks the most."""
        successors = defaultdict[int, list[_JudgedBlock]](list)
        for origin, site in sorted(edges):
            successors[origin].append(self._blocks[site])
        behaviours = {each for _, site in edges for each in self._blocks[site].behaviours}
        standings = Memo[Condition | None, dict[_JudgedBlock, int]](lambda each: self._standings(each, successors))
        worst: dict[object, ClosePair] = {}
        for chapter in self._book.chapters:
            firsts = set(filter(chapter.firsts.sets.__getitem__, behaviours))
            if firsts and any(map(chapter.seconds.sets.__getitem__, behaviours)):
                starts = [
                    each for each in standings[chapter.condition].items() if not firsts.isdisjoint(each[0].behaviours)
                ]
                for pair in _pairs(chapter, starts, successors):
                    key = pair.second.pc, pair.rule.gap.counters or pair.rule.gap
                    if key not in worst or pair.lack.size > worst[key].lack.size:
                        worst[key] = pair
        return sorted(worst.values(), key=lambda pair: (pair.block, pair.second.pc))

    def _standings(
        self, condition: Condition | None, successors: Mapping[int, list[_JudgedBlock]]
    ) -> dict[_JudgedBlock, int]:
        """The registers of a condition at the start of each block, by any path. Nothing, if it never holds."""
        if not condition:
            return {block: -1 for blocks in successors.values() for block in blocks}
        standings = dict.fromkeys(successors[0], condition.initial(self._kernel))
        changed, holds = list(standings), False
        for block in changed:
            in_force, leaving = block.conditions[condition, standings[block]]
            holds = holds or any(in_force)
            for successor in successors[block.site]:
                if successor not in standings or leaving & ~standings[successor]:
                    standings[successor] = standings.get(successor, 0) | leaving
                    changed.append(successor)
        return standings if holds else {}


def _pairs(
    chapter: Chapter, starts: list[tuple[_JudgedBlock, int]], successors: Mapping[int, list[_JudgedBlock]]
) -> Iterator[ClosePair]:
    for block, standing in starts:
        pairs, windows = block.judged[chapter, standing]
        yield from pairs
        for window in windows:
            yield from _beyond(chapter, window, successors)


def _beyond(chapter: Chapter, opened: _OpenWindow, successors: Mapping[int, list[_JudgedBlock]]) -> list[ClosePair]:
    """A path that enters a function leaves it for its own caller, not for any that the function has had."""
    pairs, seen = list[ClosePair](), set[object]()
    paths: list[tuple[_JudgedBlock, _OpenWindow, int | None]] = [(opened.block, opened, None)]
    for block, window, caller in paths:
        onward, caller = successors[block.site], block.return_address or caller
        if block.may_return and (back := [each for each in onward if each.placed[0].pc == caller]):
            onward, caller = back, None
        for successor in onward:
            if (way := (successor, caller, window.registers, window.state)) not in seen:
                seen.add(way)
                if still_open := successor.follow(chapter, window, 0, pairs):
                    paths.append((successor, still_open, caller))
    return pairs
