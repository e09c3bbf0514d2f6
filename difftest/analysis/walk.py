"""Steps through one wave on both sides, pairing its rows, until it meets a root cause or an end."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from difftest.analysis.blame import Blame, Excuse, Twins
from difftest.analysis.code import SIDES
from difftest.analysis.effects import Effects, Pair
from difftest.analysis.judge import Judge
from difftest.analysis.loads import Fate, LoadTracer
from difftest.analysis.observations import Difference
from difftest.analysis.remarks import Alignment
from difftest.analysis.screen import differing_rows
from difftest.analysis.spin import last_poll
from difftest.semantics.catalog import facts_of
from difftest.trace.arrays import Array
from difftest.trace.row import Row
from difftest.trace.wave import Chunk

_BRANCH_BYTES = 4


class _Window(NamedTuple):
    """The rows of one chunk that are yet to be paired."""

    chunk: Chunk
    offsets: Array
    sites: Array

    def position(self, nth: int) -> int:
        return self.chunk.start + int(self.offsets[nth])


class Walk:
    """It can pause, because a load in another wave may need to know the fate of a store in this one."""

    def __init__(self, twins: Twins, loads: LoadTracer) -> None:
        self.twins = twins
        self.judge = Judge(twins, loads)
        self.stop: Blame | Excuse | None = None
        self.compared = 0
        self.uneven = False  # one side's rows ran out first
        self._reached = [0, 0]  # on each side, every row before this position has been judged
        self._last: Pair | None = None
        self._progress: Iterator[None] = self._run()
        self._running = False

    def finish(self) -> None:
        self._advance(0, self.twins.waves[0].length + 1)

    def fate(self, side: int, position: int) -> Fate:
        self._advance(side, position)
        if position < self._reached[side]:
            return Fate(self.twins, True, self.judge.excused_stores.get((side, position)))
        return Fate(self.twins, False, self.stop)

    def _advance(self, side: int, position: int) -> None:
        if self._running:
            return
        self._running = True
        for _ in self._progress if self._reached[side] <= position else ():
            if self._reached[side] > position:
                break
        self._running = False

    def _run(self) -> Iterator[None]:
        while not self.stop:
            left, right = self._window(0), self._window(1)
            if left and right and left.sites[0] == right.sites[0] and not self._branched_apart():
                yield from self._pair_up(left, right)
            elif not self._realign(left, right):
                return

    def _window(self, side: int) -> _Window | None:
        wave, other, code = self.twins.waves[side], self.twins.waves[1 - side], self.twins.code
        start = self._reached[side]
        while start < wave.length:
            chunk = wave.chunk(start)
            first = start - chunk.start
            sites, kept = code.sites(side, chunk.pcs[first:])
            if not (code.filtered or code.shifted):
                kept &= other.recorded(chunk.steps[first:])
            if kept.any():
                return _Window(chunk, first + np.flatnonzero(kept), sites[kept])
            start = chunk.start + len(chunk.pcs)
        return None

    def _pair_at(self, left: int, right: int, absent: int | None = None) -> Pair:
        return Pair(self.twins.waves[0].row(left), self.twins.waves[1].row(right), absent)

    def _pair_up(self, left: _Window, right: _Window) -> Iterator[None]:
        """Judges the pairs up to the first place where the sites differ."""
        count = min(len(left.sites), len(right.sites))
        parting = left.sites[:count] != right.sites[:count]
        if self.twins.code.shifted:
            parting[1:] |= self._may_branch_apart(left, right, count)[:-1]
        count = int(parting.argmax()) or count
        flagged = differing_rows(left.chunk.batch, right.chunk.batch, (left.offsets[:count], right.offsets[:count]))
        before = self.compared
        for nth in np.flatnonzero(flagged).tolist():
            self._reached = [left.position(nth), right.position(nth)]
            self.compared = before + nth + 1
            yield
            pair = self._pair_at(*self._reached)
            previous = self._pair_at(left.position(nth - 1), right.position(nth - 1)) if nth else self._last
            self.stop = self.judge.judge_start(pair, previous)
            if not self.stop and (effects := self.judge.effects(pair)):
                if self._leave_spin(pair, effects):
                    return
                self.stop = self.judge.judge_effects(pair, effects)
            if self.stop:
                return
        self._last = self._pair_at(left.position(count - 1), right.position(count - 1))
        self._reached = [row.position + 1 for row in self._last.rows]
        self.compared = before + count
        yield

    def _leave_spin(self, pair: Pair, effects: Effects) -> bool:
        if effects.address_lanes or not any(not each.store and each.unequal.any() for each in effects.memory):
            return False
        exits = [last_poll(wave, row).position for wave, row in zip(self.twins.waves, pair.rows, strict=True)]
        if exits == self._reached:
            return False
        self._reached, self._last = exits, None
        return True

    def _may_branch_apart(self, left: _Window, right: _Window, count: int) -> Array:
        """In shifted builds the two arms of a branch may look alike, so sites alone cannot tell."""
        strides = [np.diff(side.chunk.pcs, append=-1)[side.offsets[:count]] for side in (left, right)]
        apart = np.flatnonzero((strides[0] == _BRANCH_BYTES) != (strides[1] == _BRANCH_BYTES))
        texts, flagged = self.twins.code.texts[0], np.zeros(count, bool)
        pcs = left.chunk.pcs[left.offsets[apart]].tolist()
        flagged[apart] = [facts_of(texts.get(pc)).is_conditional for pc in pcs]
        return flagged

    def _fell_through(self, pair: Pair) -> list[bool]:
        """One for each side that recorded the next step."""
        steps = ((row, self.twins.waves[side].successor(row)) for side, row in pair.present)
        return [after.pc == (row.pc or 0) + _BRANCH_BYTES for row, after in steps if after]

    def _branched_apart(self) -> bool:
        last = self._last
        if not (last and self.twins.code.shifted and facts_of(last.text).is_conditional):
            return False
        return len(set(self._fell_through(last))) > 1

    def _realign(self, left: _Window | None, right: _Window | None) -> bool:
        """The next rows do not correspond. Steps over one of them if it can, and says whether the walk goes on."""
        waves, code, last = self.twins.waves, self.twins.code, self._last
        upcoming = [window and wave.row(window.position(0)) for wave, window in zip(waves, (left, right), strict=True)]
        ours, theirs = upcoming
        if not (ours and theirs):
            self.uneven = bool(ours or theirs)
            if self.uneven and last and last.rows[1 if ours else 0].end == "finished":
                self._fork(last, upcoming)
            return False
        if not last:
            pair = Pair(ours, theirs)
            self.stop = Blame(
                self.twins, pair, "control", doubts=(Alignment("start"),), differences=_next_pcs(upcoming)
            )
            return False
        transfer = any(facts_of(row.instruction).is_transfer for row in last.rows)
        straight = not transfer or self._fell_through(last) == [True, True]
        for side, row in enumerate((ours, theirs)):
            padding = not transfer and self.twins.changed(last) and facts_of(row.instruction).is_inert
            if padding or (straight and row.pc in code.lone[side]):
                lone = Pair(ours, theirs, absent=1 - side)
                if not padding and (effects := self.judge.effects(lone)):
                    self.stop = self.judge.judge_effects(lone, effects)
                if not self.stop and facts_of(row.instruction).is_transfer and self._fell_through(lone) != [True]:
                    self._fork(lone, [waves[side].successor(row) if nth == side else upcoming[nth] for nth in SIDES])
                self._reached[side] = row.position + (not self.stop)
                return True
        self._fork(last, upcoming)
        return False

    def _fork(self, pair: Pair, upcoming: list[Row | None]) -> None:
        code, doubts = self.twins.code, []
        unmatched = code.filtered or any(row and row.pc in code.lone[side] for side, row in enumerate(upcoming))
        steps = ((row, self.twins.waves[side].successor(row)) for side, row in pair.present)
        if not code.has_pcs:
            doubts.append(Alignment("no-pcs"))
        elif any(not after and row.end != "finished" for row, after in steps):
            doubts.append(Alignment("unrecorded-fork"))
        elif code.shifted and unmatched and not self._branched_apart():
            doubts.append(Alignment("following-code"))
        blame = Blame(self.twins, pair, "control", doubts=tuple(doubts), differences=_next_pcs(upcoming))
        self.stop = self.judge.judge_fork(blame)


def _next_pcs(upcoming: list[Row | None]) -> tuple[Difference]:
    first, second = ("finished" if not row else "unknown" if row.pc is None else f"{row.pc:#x}" for row in upcoming)
    return (Difference("next pc", None, (first, second)),)
