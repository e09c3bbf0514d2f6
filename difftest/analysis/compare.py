"""Compares two traces, a workgroup at a time, and reaches a verdict."""

import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from difftest.analysis import mnemonics
from difftest.analysis.blame import Blame, Twins
from difftest.analysis.code import CodeMap
from difftest.analysis.completeness import omissions, shortfalls
from difftest.analysis.describe import describe, sentence
from difftest.analysis.loads import Fate, LoadTracer, blame_barrier
from difftest.analysis.relocation import Relocation
from difftest.analysis.screen import suspect_waves
from difftest.analysis.transfers import open_choices
from difftest.analysis.verdict import Coverage, Divergence, Judgement, Stats, Verdict
from difftest.analysis.walk import Walk
from difftest.analysis.writers import StoreHistory, Writer
from difftest.trace.reader import Trace
from difftest.trace.wave import Waves
from difftest.wording import count

SEVERAL_CHANGES = "The two sides' code differs in several instructions."

_WORKGROUPS_AFTER_SUSPECT = 16  # how much further to look for a cause that can be proved
_FRAMES_FOR_EACH_WAVE = 16


def compare_traces(left: Trace, right: Trace, *, same_initial_memory: bool = False) -> Verdict:
    """`same_initial_memory` promises what a trace cannot show: that both runs began with equal buffers."""
    return _Comparison(left, right, same_initial_memory).verdict()


class _Comparison:
    def __init__(self, left: Trace, right: Trace, same_initial_memory: bool) -> None:
        self._began = time.perf_counter()
        self._traces = traces = Waves(left), Waves(right)
        self._matches = traces[0].matches_in(traces[1]), traces[1].matches_in(traces[0])
        self._relocation = Relocation(left.header, right.header)
        self._code = cache(lambda dispatch: CodeMap(traces, dispatch))
        self._loads = LoadTracer([StoreHistory(trace) for trace in traces], self._fate_of, same_initial_memory)
        self._walks: dict[int, Walk] = {}
        self._depth = 0
        self._compared = np.where(self._matches[0] >= 0, traces[0].lengths, 0)
        self._doubts: list[str] = []

    def verdict(self) -> Verdict:
        if refusal := self._refusal():
            self._compared[:] = 0
            return self._conclude("inconclusive", f"Nothing was compared: {refusal}.")
        if blames := self._search():
            return self._divergence(blames)
        compared = count(int(self._compared.sum()), "instruction")
        for row in self._traces[0].faulted_rows[:1] if not self._doubts else ():
            wave, position = self._traces[0].locate(row)
            twin = self._matches[0][wave.number]
            if any(self._traces[1].locate(other)[0].number == twin for other in self._traces[1].faulted_rows):
                fault = wave.row(position)
                summary = f"Both sides fault alike, at step {fault.step} of {fault.key}: {fault.instruction}."
                return self._conclude("fault", summary)
        if doubts := [*self._doubts, *shortfalls(self._traces, self._matches[0])]:
            others = [f"Also, {doubt}." for doubt in doubts[1:4]]
            return self._conclude("inconclusive", f"No divergence in {compared}, but {doubts[0]}.", others)
        if not self._compared.any():
            return self._conclude("inconclusive", "Nothing was compared: the traces have no step in common.")
        return self._conclude("agree", f"The two sides agree on all {compared} that both recorded.")

    def _refusal(self) -> str | None:
        for ours, theirs in zip(*(trace.header.dispatches for trace in self._traces), strict=False):
            if ours.wave_size != theirs.wave_size:
                return f"one side has waves of {ours.wave_size} lanes and the other of {theirs.wave_size}"
        return None if (self._matches[0] >= 0).any() else "the traces have no wave in common"

    def _search(self) -> list[Blame]:
        left, blames = self._traces[0], list[Blame]()
        done, patience = 0, _WORKGROUPS_AFTER_SUSPECT
        for wave in suspect_waves(*self._traces, self._matches[0]):
            if wave < done:
                continue
            dispatch = left.key(wave).dispatch
            if blames and (not patience or dispatch > blames[0].pair.left.key.dispatch):
                break
            if not self._code(dispatch).alignable:
                self._doubts.append(f"the code of dispatch {dispatch} differs too much to be aligned")
                self._compared[wave:] = 0
                break
            workgroup = left.workgroup_of(wave)
            done, patience = workgroup.stop, patience - bool(blames)
            blames += self._search_workgroup([number for number in workgroup if self._matches[0][number] >= 0])
            if any(not blame.unobserved for blame in blames):
                break
        if blames:
            self._compared[done:] = 0
        return blames

    def _search_workgroup(self, numbers: list[int]) -> list[Blame]:
        walks, blames = [self._walk(number) for number in numbers], []
        for number, walk in zip(numbers, walks, strict=True):
            walk.finish()
            self._compared[number] = walk.compared
            blames += [blame for blame in (walk.judge.suspect, walk.stop) if isinstance(blame, Blame)]
            if walk.judge.doubt and not self._doubts:
                self._doubts.append(walk.judge.doubt)
            if walk.uneven and walk.twins.code.filtered and not self._doubts:
                self._doubts.append(f"one side has more rows than the other for {walk.twins.waves[0].key}")
        for number in numbers:  # a later load can have it walked again
            del self._walks[number]
        return blames or _deadlock(walks)

    def _walk(self, number: int) -> Walk:
        if number not in self._walks:
            waves = self._traces[0][number], self._traces[1][self._matches[0][number]]
            self._walks[number] = Walk(Twins(waves, self._code(waves[0].key.dispatch), self._relocation), self._loads)
        return self._walks[number]

    def _fate_of(self, side: int, writer: Writer) -> Fate:
        twin = int(self._matches[side][writer.wave.number])
        if twin < 0 or self._depth > sys.getrecursionlimit() // _FRAMES_FOR_EACH_WAVE:
            return Fate(None, compared=False)
        self._depth += 1
        fate = self._walk(twin if side else writer.wave.number).fate(side, writer.row.position)
        self._depth -= 1
        return fate

    def _divergence(self, blames: list[Blame]) -> Verdict:
        blame = min(blames, key=lambda each: each.rank)
        earliest = min(blames, key=lambda each: each.rank[1:])
        notes = []
        if earliest.rank[1:4] < blame.rank[1:4]:
            row = earliest.pair.left
            notes.append(f"Step {row.step} of {row.key} differs too, but {earliest.unobserved[0]}.")
        divergence = describe(blame)
        return self._conclude("diverge", sentence(divergence), notes, divergence)

    def _conclude(
        self, judgement: Judgement, summary: str, notes: Sequence[str] = (), divergence: Divergence | None = None
    ) -> Verdict:
        left, right = self._traces
        common, compared = int((self._matches[0] >= 0).sum()), int(self._compared.sum())
        notes = [*notes, *omissions(self._traces)]
        digests = [[dispatch.code_digest for dispatch in trace.header.dispatches] for trace in self._traces]
        if judgement == "agree" and digests[0] != digests[1] and None not in digests[0] + digests[1]:
            notes.append("The two sides' code differs, but not in what it did in this run.")
        if divergence and self._code(divergence.dispatch).several_changes:
            notes.append(SEVERAL_CHANGES)
        if self._relocation:
            notes.append(
                "Addresses were compared as region plus offset; values derived from pointers were not compared."
            )
        return Verdict(
            verdict=judgement,
            summary=summary,
            sides=(left.trace.name, right.trace.name),
            divergence=divergence,
            assumptions=open_choices(divergence.transfer) if divergence else (),
            compared=Coverage(
                instructions=compared,
                waves=common,
                rows=(left.rows, right.rows),
                unmatched_waves=(len(left.keys) - common, len(right.keys) - common),
            ),
            notes=tuple(notes),
            stats=Stats(compared, time.perf_counter() - self._began),
        )


def _deadlock(walks: list[Walk]) -> list[Blame]:
    """One side's waves may have stopped because its barriers are not the other's."""
    involved = []
    for twins in (walk.twins for walk in walks if walk.uneven):
        last = min(wave.length for wave in twins.waves) - 1
        ends = [list(wave.rows(last, last + 2)) for wave in twins.waves]
        if not any(mnemonics.is_barrier(row.instruction) for rows in ends for row in rows):
            return []
        involved += [(twins, side, rows[-1]) for side, rows in enumerate(ends)]
    reason = "one side's waves stop at a barrier, and a trace cannot tell a deadlock from being cut off"
    return [replace(blame, unobserved=(reason,))] if (blame := blame_barrier(involved)) else []
