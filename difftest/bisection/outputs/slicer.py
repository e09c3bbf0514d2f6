"""Runs a workload, and follows elements back through the workgroups that made them."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, lru_cache
from types import SimpleNamespace

import msgspec
import numpy as np
import pyarrow as pa

from difftest.analysis.elements import Element, describe_places, value_text
from difftest.analysis.observations import Link, Slice
from difftest.analysis.slicing.moments import WaveMoment
from difftest.analysis.slicing.operands import VALUE_BITS
from difftest.analysis.slicing.results import Results
from difftest.analysis.slicing.sweep import BackwardSweep, Contribution
from difftest.analysis.values.flow import DataFlow
from difftest.bisection.outputs.owners import Owner, Owners, run_for_owners
from difftest.codeobject.lines import SourceLines
from difftest.errors import BadInputError
from difftest.machine.execution import execute
from difftest.machine.perturbation import scatter_of
from difftest.machine.recorder import Recording
from difftest.machine.settings import Settings
from difftest.semantics.catalog import facts_of
from difftest.trace.executed import executed_rows
from difftest.trace.header import Filter
from difftest.trace.spool import Spool, batches_backwards
from difftest.wording import count, wave_name
from difftest.workload.copies import Original
from difftest.workload.model import Dim3, Workload

MOST_WORKGROUPS = 16
MOST_ROWS = 60_000  # in a flow


class _FullError(Exception):
    pass


class Slicer:
    def __init__(self, workload: Workload, settings: Settings) -> None:
        self.workload, self.original, self.settings = workload, Original(workload), settings
        self.finished = self.original.copy()
        self._lines = cache(SourceLines)
        self._owners_before = lru_cache(maxsize=2)(self._run_until)
        self.owners, self.outcome = run_for_owners(self.finished, self.settings)
        self.scatter = scatter_of(workload, self.finished, settings, self.outcome.instructions)

    def _run_until(self, dispatch: int) -> Owners:
        start = replace(self.original.copy(), dispatches=self.workload.dispatches[:dispatch])
        return run_for_owners(start, self.settings)[0]

    def follow(
        self, elements: Sequence[Element], likely: Iterable[Dim3] = (), moment: WaveMoment | None = None
    ) -> tuple[BackwardSweep, bool]:
        """Also says whether every workgroup that matters was followed. Naming `likely` ones saves runs."""
        followed = list(likely)
        sweep = self._sweep(elements, followed, moment)
        while True:
            owners = dict.fromkeys(owner[1] for owner in self._possible_writers(sweep) if owner)
            missing = [workgroup for workgroup in owners if workgroup not in followed]
            if not missing or len(followed) == MOST_WORKGROUPS:
                return sweep, not missing
            followed = [*followed, *missing][:MOST_WORKGROUPS]
            sweep = self._sweep(elements, followed, moment)

    def flow(self, workgroups: Iterable[Dim3], most: int = MOST_ROWS) -> DataFlow:
        """Of their first rows, if there are too many to hold."""
        batches: list[pa.RecordBatch] = []

        def write(batch: pa.RecordBatch) -> None:
            room = most - sum(map(len, batches))
            batches.append(batch.slice(0, room))
            if len(batch) > room:
                raise _FullError

        recording = Recording(lambda _: nullcontext(SimpleNamespace(write=write)), Filter(workgroups=tuple(workgroups)))
        kernels = [each.kernel for each in self.workload.dispatches]
        try:
            execute(self.original.copy(), self.settings, recording=recording)
        except _FullError:
            return DataFlow(kernels, batches, is_whole=False)
        return DataFlow(kernels, batches, is_whole=True)

    def _possible_writers(self, sweep: BackwardSweep) -> Iterator[Owner | None]:
        """Of the bytes that the sweep still needs. The last store of one may have come after the load that needs it."""
        needed = {(sweep.dispatch_needing(address), self.owners.element_at(address)): 0 for address in sweep.open_bytes}
        for dispatch, element in sorted(needed, key=lambda each: each[0]):
            if element and (owner := self.owners.of(element)):
                if owner[0] <= dispatch:
                    yield owner
                if owner[0] >= dispatch > 0:
                    yield self._owners_before(dispatch).of(element)

    def _sweep(
        self, elements: Sequence[Element], workgroups: Sequence[Dim3], moment: WaveMoment | None
    ) -> BackwardSweep:
        sweep = BackwardSweep(
            [each.kernel for each in self.workload.dispatches], list(map(self.owners.addresses, elements)), moment
        )
        if not workgroups:
            return sweep

        def record(spool: Spool) -> None:
            recording = Recording(spool.open, Filter(workgroups=tuple(workgroups)))
            execute(self.original.copy(), self.settings, recording=recording)

        for batch in batches_backwards(record):
            sweep.feed(reversed(executed_rows(batch)))
        return sweep

    def slice(
        self, element: Element, followed: tuple[BackwardSweep, bool], other: BackwardSweep | None = None
    ) -> Slice:
        """`other` is the history of the same element in another build."""
        buffer = self.finished.buffers[element.buffer]
        return self._slice(
            element.name(buffer.data.shape), value_text(buffer, buffer.data, element.place), followed, other
        )

    def slice_at(self, moment: WaveMoment) -> Slice:
        sweep, _ = followed = self.follow([], [moment.wave.workgroup], moment)
        if not (sweep.lookout and sweep.lookout.is_reached):
            raise BadInputError(f"the run has no {f'step {moment.step} of ' * (moment.step is not None)}{moment.wave}")
        found = self._slice(moment.name, Results(sweep, self.owners.header).held(sweep.lookout), followed)
        return msgspec.structs.replace(found, space="register" if moment.register else "lds")

    def _slice(
        self, name: str, value: str, followed: tuple[BackwardSweep, bool], other: BackwardSweep | None = None
    ) -> Slice:
        sweep, complete = followed
        theirs = {value for visit in other.visits.values() for value in visit.values} if other else None
        results = Results(sweep, self.owners.header)
        links = tuple(self._link(visit, results, theirs) for visit in sweep.visits.values())
        inputs = self._inputs(sweep) if links else ()
        return Slice(side=self.workload.name, element=name, value=value, links=links, inputs=inputs, complete=complete)

    def _link(self, visit: Contribution, results: Results, theirs: set[int] | None) -> Link:
        row, (dispatch, workgroup, wave) = visit.row, visit.row.key
        giving = visit.need.astype(np.uint32)
        lanes = np.flatnonzero(giving if giving.any() else visit.need).tolist()
        whole = facts_of(row.instruction).is_scalar
        return Link(
            dispatch=dispatch,
            workgroup=workgroup,
            wave=wave,
            step=row.step,
            pc=row.pc,
            instruction=row.instruction,
            executions=visit.executions,
            lanes=() if whole else tuple(lanes),
            result=results.passed_on(visit, lanes[0]),
            steers=not visit.bits & VALUE_BITS,
            crossing=_crossing(visit),
            source=self.source_of(dispatch, row.pc),
            unmatched=theirs is not None and not visit.values <= theirs,
        )

    def source_of(self, dispatch: int, pc: int) -> str:
        source: str = self._lines(self.workload.dispatches[dispatch].kernel.code_object).at(pc)
        return source

    def _inputs(self, sweep: BackwardSweep) -> tuple[str, ...]:
        giving = (address for address, bits in sweep.open_bytes.items() if bits & VALUE_BITS)
        places: dict[str, list[int]] = {}
        for element in filter(None, dict.fromkeys(map(self.owners.element_at, giving))):
            places.setdefault(element.buffer, []).append(element.place)
        described = []
        for name, own in sorted(places.items()):
            flagged = np.zeros(self.workload.buffers[name].data.shape, bool)
            flagged.reshape(-1)[own] = True
            described.append(f"{count(len(own), 'element')} of {name} {describe_places(flagged)}")
        return tuple(described)


def _crossing(visit: Contribution) -> str:
    store, load = visit.row, visit.reader
    if not load or load.key == store.key:
        return ""
    if load.key[:2] != store.key[:2]:
        return f"read by {wave_name(*load.key)}"
    return f"read by wave {load.key.wave} after {count(load.epoch - store.epoch, 'barrier')}"
