"""Matches the instructions that two sides executed, when their code may differ."""

from difflib import SequenceMatcher
from functools import cached_property
from itertools import pairwise

import numpy as np

from difftest.semantics.catalog import facts_of
from difftest.semantics.facts import Flow
from difftest.trace.arrays import Array, numbers, within
from difftest.trace.index import TraceIndex
from difftest.trace.row import canonical

SIDES = (0, 1)

_RELATIVE = Flow.BRANCH, Flow.CONDITIONAL, Flow.CALL  # their distance changes as code shifts

Listing = dict[int, str]  # canonical text by distance from the kernel's entry, in ascending order


class CodeMap:
    """Gives each instruction of a dispatch a *site*, which it shares with its counterpart on the other side.

    In builds of the same layout, such as a patched copy, a site is a distance from the entry. In *shifted* builds
    instructions are matched by their text, and those without effect are left out.
    """

    def __init__(self, traces: tuple[TraceIndex, TraceIndex], dispatch: int) -> None:
        left, right = (trace.header.dispatches[dispatch] for trace in traces)
        self._entries = left.entry, right.entry
        self._filters = [trace.header.filter.pcs for trace in traces]
        self.has_pcs = not any(trace.nulls["pc"] for trace in traces)
        self.shifted = False
        self.alignable = True
        self.texts: tuple[Listing, Listing] = ({}, {})  # by pc; empty if the code is known to be the same
        self.changed: tuple[set[int], set[int]] = (set(), set())  # pcs whose counterpart is different or absent
        self.lone: tuple[set[int], set[int]] = (set(), set())  # pcs of shifted builds that have no counterpart
        self.guessed: tuple[set[int], set[int]] = (set(), set())  # changed pcs that might be matched otherwise
        self._sites: tuple[dict[int, int], dict[int, int]] = ({}, {})
        same = left.code_digest and (left.code_digest, left.kernel) == (right.code_digest, right.kernel)
        if self.has_pcs and not same:
            self._match(*(_listing(trace, dispatch) for trace in traces))
        self._tables = [np.array(sorted(sites.items()), np.int64).reshape(-1, 2).T.copy() for sites in self._sites]

    @property
    def filtered(self) -> bool:
        return any(self._filters)

    @cached_property
    def several_changes(self) -> bool:
        """If so, one change may make up for another, as when a value merely moves to another register."""
        effective = ([pc for pc in self.changed[side] if not facts_of(self.texts[side][pc]).is_inert] for side in SIDES)
        return max(map(len, effective)) > 1

    def sites(self, side: int, pcs: Array) -> tuple[Array, Array]:
        """The site of each pc, and whether its row takes part in the comparison."""
        if not self.has_pcs:
            return np.zeros_like(pcs), np.ones(len(pcs), bool)
        if self.shifted:
            known, sites = self._tables[side]
            places = np.searchsorted(known, pcs).clip(max=len(known) - 1)
            return sites[places], known[places] == pcs
        sites = pcs - self._entries[side]
        return sites, within(sites + self._entries[1 - side], self._filters[1 - side])

    @cached_property
    def barrier_changes(self) -> list[tuple[tuple[int, int], int | None]]:
        """Each side's pc for each barrier that they do not share, and the side that has no instruction there."""
        changes: dict[tuple[int, int], int | None] = {}
        for side in SIDES:
            for pc in sorted(self.changed_barriers(side)):
                other, exact = self._counterpart(side, pc)
                changes[(other, pc) if side else (pc, other)] = None if exact else 1 - side
        return list(changes.items())

    def _counterpart(self, side: int, pc: int) -> tuple[int, bool]:
        """The other side's pc for this instruction and True, or for the next one that it has and False."""
        if not self.shifted:
            return pc - self._entries[side] + self._entries[1 - side], True
        theirs = {site: other for other, site in self._sites[1 - side].items()}
        shared = [(own, theirs[site]) for own, site in self._sites[side].items() if own >= pc and site in theirs]
        own, other = min(shared, default=(-1, -1))
        return other, own == pc

    def changed_barriers(self, side: int) -> set[int]:
        return {pc for pc in self.changed[side] if facts_of(self.texts[side][pc]).is_barrier}

    def _match(self, left: Listing, right: Listing) -> None:
        for side, listing in enumerate((left, right)):
            self.texts[side].update({self._entries[side] + place: text for place, text in listing.items()})
        common = sorted(left.keys() & right.keys())
        clashes = {place for place in common if left[place] != right[place]}
        ours, theirs = _effective(left, barriers=False), _effective(right, barriers=False)
        self.shifted = list(ours.values()) == list(theirs.values()) and list(ours) != list(theirs)
        if self.shifted or len(clashes) > 1:
            ours, theirs = _effective(left, barriers=True), _effective(right, barriers=True)
            blocks = _blocks(ours, theirs)
            moved = (pair for same, *places in blocks if same for pair in zip(*places, strict=True) if len({*pair}) > 1)
            self.shifted |= sum(not clashes.isdisjoint(pair) for pair in moved) > 1
            if self.shifted:
                self._match_by_text(blocks, (ours, theirs))
                matched = sum(len(places) for same, places, _ in blocks if same)
                self.alignable = 2 * matched >= min(len(ours), len(theirs))
                return
        self._match_in_place(common, clashes)
        self.alignable = len(clashes) <= max(2, len(common) // 2)

    def _match_in_place(self, common: list[int], clashes: set[int]) -> None:
        neighbours = {place for pair in pairwise(common) if clashes.issuperset(pair) for place in pair}
        for side in SIDES:
            self.changed[side].update(self._entries[side] + place for place in clashes)
            self.guessed[side].update(self._entries[side] + place for place in neighbours)

    def _match_by_text(
        self, blocks: list[tuple[bool, list[int], list[int]]], listings: tuple[Listing, Listing]
    ) -> None:
        next_site, after_branch = 0, False
        for same, *places in blocks:
            # Unlike blocks that follow a branch may be its two arms rather than two versions of one.
            paired = same or (len(places[0]) == len(places[1]) and not after_branch)
            branches = [
                bool(each) and facts_of(listings[side][each[-1]]).is_transfer for side, each in enumerate(places)
            ]
            certain = paired and len(places[0]) == 1 and branches[0] == branches[1]
            for side in SIDES:
                pcs = [self._entries[side] + place for place in places[side]]
                if not same:
                    self.changed[side].update(pcs)
                    self.guessed[side].update(() if certain else pcs)
                if not paired:
                    barriers = self.changed_barriers(side)
                    pcs = [] if self._filters[1 - side] else [pc for pc in pcs if pc not in barriers]
                    self.lone[side].update(pcs)
                self._sites[side].update({pc: next_site + nth for nth, pc in enumerate(pcs)})
                next_site += len(pcs) if side or not paired else 0
            after_branch = any(branches)


def _listing(trace: TraceIndex, dispatch: int) -> Listing:
    entry = trace.header.dispatches[dispatch].entry
    texts: dict[int, str | None] = {}
    for batch in trace.slices(*trace.extent(trace.waves_of(dispatch))):
        rows = np.flatnonzero(numbers(batch["dispatch"]) == dispatch)
        pcs, firsts = np.unique(numbers(batch["pc"]).view(np.int64)[rows], return_index=True)
        texts.update(zip((pcs - entry).tolist(), batch["instruction"].take(rows[firsts]).to_pylist(), strict=True))
    return {place: canonical(text) for place, text in sorted(texts.items()) if text}


def _effective(listing: Listing, barriers: bool) -> Listing:
    return {
        place: text.rsplit(maxsplit=1)[0] if facts_of(text).flow in _RELATIVE else text
        for place, text in listing.items()
        if not facts_of(text).is_inert and (barriers or not facts_of(text).is_barrier)
    }


def _blocks(left: Listing, right: Listing) -> list[tuple[bool, list[int], list[int]]]:
    """Both listings cut into corresponding blocks, each marked by whether its text is the same."""
    ours, theirs = list(left), list(right)
    if list(left.values()) == list(right.values()):
        return [(True, ours, theirs)]
    operations = SequenceMatcher(None, list(left.values()), list(right.values()), autojunk=False).get_opcodes()
    return [(tag == "equal", ours[a:b], theirs[c:d]) for tag, a, b, c, d in operations]
