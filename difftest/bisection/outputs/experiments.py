"""Runs a workload with one thing changed, and measures how much nearer that brings it to the other side."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from difftest.analysis.elements import OutputJudge, Outputs, outputs_of, without_pointers
from difftest.bisection.outputs.owners import Owner
from difftest.bisection.outputs.slicer import Slicer
from difftest.errors import DifftestError
from difftest.machine.address_space import AddressSpace
from difftest.machine.device import Device, Part, Substitute
from difftest.machine.execution import execute
from difftest.machine.intervention import Intervention
from difftest.machine.outcome import Finding, Run
from difftest.machine.recorder import Recording
from difftest.trace.arrays import Array
from difftest.trace.header import Filter
from difftest.workload.copies import Original
from difftest.workload.dtypes import bits_of, float_limits, is_float
from difftest.workload.model import Dim3, Workload

_LONGEST_RUN_WHOLE = 20_000  # instructions
_MOST_BYTES_RESTORED = 1 << 20  # beyond that, a fresh copy of the pages that a run touches is cheaper
_OUTLIER = 4  # times the median error
_SETTLING, _MOST_SHRINKAGE = 200, 1000
_ULPS, _MOST_ROUNDING = 8, 2.0**-6


class Improvement(NamedTuple):
    likeness: float = 0.0  # of what it changed to what differs between the sides
    overlap: float = 0.0  # of those two sets of elements
    closes: bool = False  # the sides now agree
    is_exact: bool = False  # bit for bit
    shrinkage: float = 1.0  # how many times smaller the errors have become, if it closes

    @property
    def settles(self) -> bool:
        """Where errors are hardly more than rounding, many a change closes the gap."""
        return self.shrinkage >= _SETTLING


def complaints(run: Run) -> tuple[Finding, ...]:
    """What an unchecked run found."""
    return (*run.findings, *(each for each in run.over_reads if not each.allowed))


class _Discrepancy:
    """Between some elements of a buffer as the emulator leaves them, and as the other side has them."""

    def __init__(self, judge: OutputJudge, name: str, theirs: Array, wrong: Array, places: Array) -> None:
        self.places, self.wrong = places, wrong[places]
        ours, theirs = judge.flat(name)[places], theirs.reshape(-1)[places]
        self.bits, self.wanted_bits = bits_of(ours), bits_of(theirs)
        self._ours, self._theirs = ours.astype(np.float64), theirs.astype(np.float64)
        self._errors = np.where(self.wrong, self._theirs - self._ours, 0)
        sizes = np.abs(self._errors[self.wrong & np.isfinite(self._errors)])
        self._typical = float(np.median(sizes)) if sizes.any() else np.inf
        self.direction = self._direction(self._errors)
        self._slack = self._rounding(judge, name, ours) if is_float(ours.dtype) else None

    def _rounding(self, judge: OutputJudge, name: str, ours: Array) -> Array:
        """A wrong run's own noise says little about a right one's, so this goes by the size of the values."""
        sizes, tolerance = np.nan_to_num(np.abs(self._theirs), posinf=0), judge.tolerance(name)
        slack = tolerance.atol + tolerance.rtol * sizes
        if tolerance.is_default:
            sizes += np.median(sizes[self.wrong]) if self.wrong.any() else 0
            least = min(_ULPS * float(float_limits(ours.dtype).eps), _MOST_ROUNDING) * sizes
            slack = np.maximum(least, np.minimum(self._typical / 100, sizes * _MOST_ROUNDING / 4))
        before = np.nan_to_num(np.abs(self._theirs - self._ours), nan=np.inf)
        of_right_ones = np.maximum(slack, np.nan_to_num(before, posinf=0))
        return np.asarray(np.where(self.wrong, np.minimum(slack, before / 2), of_right_ones))

    def _direction(self, moves: Array) -> Array:
        sizes = np.abs(moves[moves != 0])
        middle = np.partition(sizes, len(sizes) // 2)[len(sizes) // 2] if len(sizes) else 1
        clipped = np.clip(moves / (_OUTLIER * middle), -1, 1)
        clipped[np.isnan(clipped)] = 0
        return np.asarray(clipped / (float(clipped @ clipped) ** 0.5 or 1))

    def remainder(self, data: Array) -> float:
        """The share of its error that a wrong element keeps, on average."""
        shares = np.nan_to_num(np.abs((data.astype(np.float64) - self._theirs) / self._errors), posinf=0)[self.wrong]
        return float(shares.mean()) if len(shares) else 0

    def compare(self, data: Array) -> tuple[Array, Array, float]:
        """The elements that moved, those that now match, and how parallel the moves are to the errors."""
        bits, wide = bits_of(data), data.astype(np.float64)
        moved, matching = bits != self.bits, bits == self.wanted_bits
        if self._slack is not None:
            matching |= (np.abs(wide - self._theirs) <= self._slack) | (np.isnan(wide) & np.isnan(self._theirs))
        matching |= ~moved & ~self.wrong
        parallel = abs(float(self._direction(np.where(moved, wide - self._ours, 0)) @ self.direction))
        return moved & (self.wrong | ~matching), matching, parallel


class Laboratory:
    """Of a long workload it runs only `workgroups`, and compares the elements that those alone get right."""

    def __init__(
        self,
        slicer: Slicer,
        start: Original,
        judge: OutputJudge,
        observed: Outputs,
        workgroups: Iterable[Owner],
        guide: Slicer,
    ) -> None:
        """`guide` is the run that tells which elements belong to the workgroups."""
        self._slicer, self._start, self._judge, self._observed = slicer, start, judge, observed
        self._settings, self._wrong = replace(slicer.settings, threads=1), judge.wrong(observed)
        self._only: dict[int, set[Dim3]] | None = None
        self._longest = self.instructions = max(slicer.outcome.instructions, 1)
        if slicer.outcome.findings:
            self._longest = self.instructions = guide.outcome.instructions
        self._whole = self._gaps = self._gaps_at({name: self._all_of(name) for name in observed if self._counts(name)})
        if self.instructions > _LONGEST_RUN_WHOLE:
            self._narrow(guide, workgroups)
        self._kept: tuple[Workload, Device, list[tuple[Array, Array]]] | None = None
        self._run(None)  # translates the blocks that the experiments will share

    def _counts(self, name: str) -> bool:
        return name in self._wrong or name in self._judge.changed

    def _all_of(self, name: str) -> Array:
        buffer = self._judge.buffers[name]
        return np.flatnonzero(without_pointers(buffer, np.ones(buffer.data.size, bool)))

    def _gaps_at(self, places: dict[str, Array]) -> dict[str, _Discrepancy]:
        judge, observed = self._judge, self._observed
        with np.errstate(all="ignore"):
            return {
                name: _Discrepancy(
                    judge, name, observed[name], self._wrong.get(name, np.zeros(observed[name].size, bool)), own
                )
                for name, own in places.items()
            }

    def _narrow(self, guide: Slicer, workgroups: Iterable[Owner]) -> None:
        only, part = defaultdict(set), guide.original.copy()
        for dispatch, workgroup in workgroups:
            only[dispatch].add(workgroup)
        outcome = execute(part, self._settings.limited_to(guide.outcome.instructions), part=Part(only=only))
        places = {}
        for name in self._whole:
            start, partial, whole = (
                bits_of(side.buffers[name].data).reshape(-1) for side in (guide.workload, part, guide.finished)
            )
            changed = np.flatnonzero(partial != start)
            places[name] = changed[partial[changed] == whole[changed]]
        is_telling = not self._wrong or any(flags[places[name]].any() for name, flags in self._wrong.items())
        if is_telling and not outcome.findings:
            self._only, self._gaps, self.instructions = only, self._gaps_at(places), outcome.instructions

    @property
    def wrong_elements(self) -> int:
        return sum(int(gap.wrong.sum()) for gap in self._gaps.values())

    def with_code(self, substitute: Substitute) -> Improvement:
        return self._effect(self._run(substitute), self._gaps)

    def in_whole(self, substitute: Substitute, in_part: Improvement, may_run: bool) -> Improvement:
        """What the same change does for all workgroups."""
        if self._only is None:
            return in_part
        if not may_run:
            return Improvement(in_part.likeness, in_part.overlap)
        copy, settings = self._start.copy(), self._slicer.settings.limited_to(2 * self._longest + 1000)
        try:
            is_sound = not complaints(execute(copy, settings, part=Part(substitute=substitute)))
        except DifftestError:
            is_sound = False
        return self._effect(copy if is_sound else None, self._whole)

    def with_values(self, interventions: Sequence[Intervention], elements: dict[str, Array]) -> bool:
        """Whether these elements come right."""
        copy, settings = self._start.copy(), self._settings.limited_to(2 * self.instructions + 1000)
        selection = Filter(workgroups=tuple({each.workgroup for each in interventions}))
        sink = nullcontext(SimpleNamespace(write=lambda _: None))
        recording = Recording(lambda _: sink, selection, interventions=interventions)
        try:
            run = execute(copy, settings, recording=recording, part=Part(only=self._only))
        except DifftestError:
            return False
        is_sound = not any(each.workgroup in selection.workgroups for each in complaints(run))
        places = {name: np.intersect1d(elements[name], gap.places) for name, gap in self._gaps.items()}
        gaps = self._gaps_at(places)
        return is_sound and any(gap.wrong.any() for gap in gaps.values()) and self._effect(copy, gaps).closes

    def _run(self, substitute: Substitute | None) -> Workload | None:
        """One device serves all experiments, unless its memory is large."""
        if not self._kept:
            space = AddressSpace(workload := self._start.copy())
            settings = replace(
                self._settings.limited_to(2 * self.instructions + 1000),
                arithmetic=self._settings.arithmetic or workload.arithmetic,
                allow=(*self._settings.allow, *workload.allow),
            )
            is_small = space.writable_bytes <= _MOST_BYTES_RESTORED
            memory = [(each.data, each.data.copy()) for each in space.writable if is_small]
            self._kept = workload, Device(settings, space), memory
        workload, device, memory = self._kept
        self._kept = self._kept if memory else None
        for data, saved in memory:
            data[:] = saved
        try:
            run = device.run(device.space.packets, part=Part(only=self._only, substitute=substitute))
        except DifftestError:
            return None
        device.space.read_variables()
        return None if run.findings or (complaints(run) and complaints(self._slicer.outcome)) else workload

    @staticmethod
    def _effect(finished: Workload | None, gaps: dict[str, _Discrepancy]) -> Improvement:
        if finished is None:
            return Improvement()
        outputs, closes, is_exact = outputs_of(finished), True, True
        either = both = mended = 0
        parallel = remainder = 0.0
        for name, gap in gaps.items():
            data = outputs[name].reshape(-1)[gap.places]
            with np.errstate(all="ignore"):
                moved, matching, own = gap.compare(data)
                remainder = max(remainder, gap.remainder(data) if matching.all() else 1)
            either += int(np.count_nonzero(moved | gap.wrong))
            both += int(np.count_nonzero(moved & gap.wrong))
            mended += int(np.count_nonzero(matching & gap.wrong))
            parallel = max(parallel, own)
            closes = closes and bool(matching.all())
            is_exact = is_exact and closes and np.array_equal(bits_of(data), gap.wanted_bits)
        overlap = both / max(either, 1)
        # An instruction that is changed in any way moves the term that it got wrong, so the moves follow the errors.
        likeness = 0.3 * overlap + 0.3 * mended / max(either, 1) + 0.4 * parallel**2
        return Improvement(
            1.0 if closes else likeness, overlap, closes, is_exact, 1 / max(remainder, 1 / _MOST_SHRINKAGE)
        )
