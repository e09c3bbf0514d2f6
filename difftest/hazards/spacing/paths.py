"""Finds the pairs that break a rule, along the ways from block to block that waves took."""

from collections.abc import Iterable, Iterator
from functools import reduce
from operator import or_
from typing import NamedTuple

from difftest.codeobject.kernel import Kernel
from difftest.hazards.sites import Edge, Sites
from difftest.hazards.spacing.blocks import Breach, JudgedBlock, Opening
from difftest.hazards.spacing.chapters import Chapter
from difftest.hazards.spacing.gaps import Deficit
from difftest.hazards.spacing.memo import Memo
from difftest.hazards.spacing.rule import Rule
from difftest.hazards.spacing.rulebook import rulebook_of
from difftest.machine.instrumentation import Placed


class ClosePair(NamedTuple):
    block: int  # of the second
    first: Placed
    second: Placed
    registers: int
    rule: Rule
    lack: Deficit


class Paths:
    """Blocks go by their first sites."""

    def __init__(self, kernel: Kernel, sites: Sites, edges: Iterable[Edge]) -> None:
        self._kernel, self._sites, self._book = kernel, sites, rulebook_of(kernel)
        self._successors: dict[int, list[int]] = {}
        self._blocks: dict[int, JudgedBlock] = {}
        self._by_pc: dict[int, dict[int, list[int]]] = {}
        self._placed = placed = sites.blocks
        for origin, site in sorted(edges):
            self._successors.setdefault(origin, []).append(site)
            if site not in self._blocks:
                self._blocks[site] = self._book.judged(placed[site])

    def close_pairs(self) -> list[ClosePair]:
        """For each instruction and gap, the pair that lacks the most."""
        opens = reduce(or_, [block.opens for block in self._blocks.values()], 0)
        closes = reduce(or_, [block.closes for block in self._blocks.values()], 0)
        standings, worst = Memo(self._standings), dict[object, ClosePair]()
        for chapter in self._book.chapters:
            if chapter.bit & opens & closes:
                for pair in self._pairs(chapter, standings[chapter.condition]):
                    key = pair.second.pc, pair.rule.gap.counters or pair.rule.gap
                    if key not in worst or pair.lack.size > worst[key].lack.size:
                        worst[key] = pair
        return sorted(worst.values(), key=lambda pair: (pair.block, pair.second.pc))

    def _standings(self, condition: int | None) -> dict[int, int]:
        """The registers of a condition at the start of each block, by any path. Nothing, if it never holds."""
        if condition is None:
            return dict.fromkeys(self._blocks, -1)
        initial = self._book.conditions[condition].initial(self._kernel)
        effects = {site: block.changes[condition] for site, block in self._blocks.items()}
        if not initial and not any(effect.adds_any for effect in effects.values()):
            return {}
        standings = dict.fromkeys(self._successors.get(0, ()), initial)
        changed = list(standings)
        for site in changed:
            leaving = standings[site] & ~effects[site].taken | effects[site].added
            for successor in self._successors.get(site, ()):
                if successor not in standings or leaving & ~standings[successor]:
                    standings[successor] = standings.get(successor, 0) | leaving
                    changed.append(successor)
        return standings

    def _pairs(self, chapter: Chapter, standings: dict[int, int]) -> Iterator[ClosePair]:
        for site, standing in standings.items():
            if (block := self._blocks[site]).opens & chapter.bit:
                breaches, openings = block.verdicts(chapter, standing)
                for place, breach in breaches:
                    yield self._pair(site + place, site, breach)
                for place, opening in openings:
                    for reached, breach in self._beyond(chapter, site, opening):
                        yield self._pair(site + place, reached, breach)

    def _pair(self, first: int, block: int, breach: Breach) -> ClosePair:
        return ClosePair(block, self._sites[first], self._sites[block + breach.second], *breach[1:])

    def _returns(self, site: int) -> dict[int, list[int]]:
        """The block's successors, by their pcs."""
        if site not in self._by_pc:
            found = self._by_pc[site] = {}
            for successor in self._successors.get(site, ()):
                found.setdefault(self._placed[successor].pc, []).append(successor)
        return self._by_pc[site]

    def _beyond(self, chapter: Chapter, origin: int, opened: Opening) -> list[tuple[int, Breach]]:
        """A path that enters a function leaves it for its own caller, not for any that the function has had."""
        found, seen, placed = list[tuple[int, Breach]](), set[object](), self._placed
        paths: list[tuple[int, Opening, int | None]] = [(origin, opened, None)]
        for site, opening, caller in paths:
            block, onward = self._blocks[site], self._successors.get(site, [])
            if block.calls:
                caller = placed[site].pc + len(placed[site].code)
            elif block.may_return and caller and (back := self._returns(site).get(caller)):
                onward, caller = back, None
            for successor in onward:
                if (way := (successor, caller, opening)) not in seen:
                    seen.add(way)
                    breaches, still_open = self._blocks[successor].passage(chapter, opening)
                    if breaches:
                        found += [(successor, each) for each in breaches]
                    if still_open:
                        paths.append((successor, still_open, caller))
        return found
