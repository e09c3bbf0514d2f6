"""Compares two traces, a workgroup at a time, and finds where they first diverge."""

import sys
import time
from dataclasses import replace
from functools import cache

import numpy as np

from difftest.analysis.blame import Blame, Twins
from difftest.analysis.code import CodeMap
from difftest.analysis.completeness import omissions, shortfalls
from difftest.analysis.describe import describe, step_of
from difftest.analysis.evidence import Evidence
from difftest.analysis.loads import Fate, LoadTracer, blame_barrier
from difftest.analysis.observations import Coverage, Stats
from difftest.analysis.relocation import Relocation
from difftest.analysis.remarks import Agreement, Note, Obstacle, Race, Remark, Shortfall
from difftest.analysis.screen import suspect_waves
from difftest.analysis.starts import start_notes
from difftest.analysis.transfers import open_choices
from difftest.analysis.unmeasured import unmeasured
from difftest.analysis.walk import Walk
from difftest.analysis.writers import StoreHistory, Writer
from difftest.semantics.catalog import facts_of
from difftest.trace.header import OWN_PRODUCER
from difftest.trace.reader import Trace
from difftest.trace.wave import Waves

_WORKGROUPS_AFTER_SUSPECT = 16  # how much further to look for a cause that can be proved
_FRAMES_FOR_EACH_WAVE = 16


def compare_traces(left: Trace, right: Trace, *, same_initial_memory: bool = False) -> Evidence:
    """`same_initial_memory` promises what a trace cannot show: that both runs began with equal buffers."""
    return _Comparison(left, right, same_initial_memory).evidence()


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
        self._shortfalls: list[Remark] = []

    def evidence(self) -> Evidence:
        evidence, (left, right) = self._conclusion(), self._traces
        evidence.sides = left.trace.name, right.trace.name
        evidence.notes += omissions(self._traces)
        digests = [[dispatch.code_digest for dispatch in trace.header.dispatches] for trace in self._traces]
        if evidence.agreement and digests[0] != digests[1] and None not in digests[0] + digests[1]:
            evidence.notes.append(Note("harmless-changes"))
        if evidence.site and self._code(evidence.site.dispatch).several_changes:
            evidence.notes.append(Note("several-changes"))
        if evidence.site and {left.header.producer, right.header.producer} != {OWN_PRODUCER}:
            evidence.doubts += unmeasured(evidence.site, left.header.dispatches[0].target)
        if not evidence.agreement:
            evidence.notes += start_notes(left.header.dispatches, right.header.dispatches)
        if self._relocation:
            evidence.notes.append(Note("relocated"))
        common, compared = int((self._matches[0] >= 0).sum()), int(self._compared.sum())
        evidence.compared = Coverage(
            instructions=compared,
            waves=common,
            rows=(left.rows, right.rows),
            unmatched_waves=(len(left.keys) - common, len(right.keys) - common),
        )
        evidence.stats = Stats(compared, time.perf_counter() - self._began)
        return evidence

    def _conclusion(self) -> Evidence:
        if refusal := self._refusal():
            self._compared[:] = 0
            return Evidence(obstacle=Obstacle("nothing-compared", why=refusal))
        if blames := self._search():
            return _first_of(blames)
        compared = int(self._compared.sum())
        for row in self._traces[0].faulted_rows[:1] if not self._shortfalls else ():
            wave, position = self._traces[0].locate(row)
            twin = self._matches[0][wave.number]
            if any(self._traces[1].locate(other)[0].number == twin for other in self._traces[1].faulted_rows):
                return Evidence(shared_fault=step_of(wave.row(position)))
        if lacking := [*self._shortfalls, *shortfalls(self._traces, self._matches[0])]:
            others: list[Remark] = [Note("also", why=each) for each in lacking[1:4]]
            return Evidence(obstacle=Obstacle("partly-compared", compared=compared, why=lacking[0]), notes=others)
        if not compared:
            return Evidence(obstacle=Obstacle("nothing-compared", why=Shortfall("no-common-step")))
        return Evidence(agreement=Agreement("rows", compared=compared))

    def _refusal(self) -> Remark | None:
        for ours, theirs in zip(*(trace.header.dispatches for trace in self._traces), strict=False):
            if ours.wave_size != theirs.wave_size:
                return Shortfall("wave-sizes", ours=ours.wave_size, theirs=theirs.wave_size)
        return None if (self._matches[0] >= 0).any() else Shortfall("no-common-wave")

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
                self._shortfalls.append(Shortfall("unaligned", dispatch=dispatch))
                self._compared[wave:] = 0
                break
            workgroup = left.workgroup_of(wave)
            done, patience = workgroup.stop, patience - bool(blames)
            blames += self._search_workgroup([number for number in workgroup if self._matches[0][number] >= 0])
            if any(not blame.doubts for blame in blames):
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
            if walk.judge.shortfall and not self._shortfalls:
                self._shortfalls.append(walk.judge.shortfall)
            if walk.uneven and walk.twins.code.filtered and not self._shortfalls:
                self._shortfalls.append(Shortfall("uneven", wave=walk.twins.waves[0].key))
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


def _first_of(blames: list[Blame]) -> Evidence:
    blame, earliest = min(blames, key=lambda each: each.rank), min(blames, key=lambda each: each.rank[1:])
    site, row = describe(blame), earliest.pair.left
    evidence = Evidence(site=site, doubts=list(blame.doubts), assumptions=open_choices(site.transfer))
    if earliest.rank[1:4] < blame.rank[1:4]:
        evidence.notes.append(Note("earlier-suspect", step=row.step, wave=row.key, doubt=earliest.doubts[0]))
    return evidence


def _deadlock(walks: list[Walk]) -> list[Blame]:
    """One side's waves may have stopped because its barriers are not the other's."""
    involved = []
    for twins in (walk.twins for walk in walks if walk.uneven):
        last = min(wave.length for wave in twins.waves) - 1
        ends = [list(wave.rows(last, last + 2)) for wave in twins.waves]
        if not any(facts_of(row.instruction).is_barrier for rows in ends for row in rows):
            return []
        involved += [(twins, side, rows[-1]) for side, rows in enumerate(ends)]
    return [replace(blame, doubts=(Race("deadlock"),))] if (blame := blame_barrier(involved)) else []
