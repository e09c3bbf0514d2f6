"""Streams a launch's rows to a sink, and carries out interventions."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from operator import attrgetter
from typing import Protocol

import pyarrow as pa

from difftest.machine.address_space import AddressSpace, Packet
from difftest.machine.columns import ColumnBuffers
from difftest.machine.host_memory import address_of, zeros
from difftest.machine.intervention import Intervention, View
from difftest.machine.launch import ResidentCluster, ResidentLaunch, workgroup_of
from difftest.machine.native.recording import FAULTED, RowStart
from difftest.machine.outcome import Finding
from difftest.machine.settings import MAX_INSTRUCTIONS
from difftest.machine.start import describe_dispatch
from difftest.machine.threads import Observer
from difftest.state.records import NEVER, RECORDED, Exit
from difftest.trace.header import OWN_PRODUCER, Filter, Header
from difftest.trace.reader import Trace
from difftest.workload.model import Dim3

START_SLACK = 1 << 14  # a quantum and the longest block, with room to spare
MAX_FULLY_RECORDED_INSTRUCTIONS = 10**8  # some tens of GB
_ARITHMETIC_VERSION = "difftest 2"  # changes whenever a matrix or approximate instruction changes its bits


class Sink(Protocol):
    def write(self, batch: pa.RecordBatch) -> None: ...


@dataclass(frozen=True)
class Recording:
    open_sink: Callable[[Header], AbstractContextManager[Sink]]
    filter: Filter = Filter()  # noqa: RUF009 (frozen)
    start: int = 0  # instructions to run first, give or take START_SLACK; not for a filter by workgroup
    stores_only: bool = False  # rows only for instructions that may store to global memory, and none with `state`
    interventions: Sequence[Intervention] = ()  # at recorded instructions only

    @property
    def default_budget(self) -> int:
        records_all = self.filter == Filter() and not self.stores_only
        return MAX_FULLY_RECORDED_INSTRUCTIONS if records_all else MAX_INSTRUCTIONS

    def header(self, packets: Sequence[Packet], space: AddressSpace, faults: Sequence[str], arithmetic: str) -> Header:
        return Header(
            producer=OWN_PRODUCER,
            dispatches=tuple(describe_dispatch(packet.dispatch, packet.load_address) for packet in packets),
            regions=tuple(space.regions),
            filter=self.filter,
            faults=tuple(faults),
            arithmetic=f"{_ARITHMETIC_VERSION} {arithmetic}",
            zeroed=True,
            sequential=True,
        )

    def recorder(self, launch: ResidentLaunch, sink: Sink, earlier: int) -> "Recorder":
        return Recorder(launch, sink, self, earlier)


class Collector:
    """A sink that keeps the rows in memory."""

    def open(self, header: Header) -> "nullcontext[Collector]":
        self._header, self._batches = header, list[pa.RecordBatch]()
        return nullcontext(self)

    def write(self, batch: pa.RecordBatch) -> None:
        self._batches.append(batch)

    def trace(self) -> Trace:
        return Trace.from_batches(self._header, self._batches)


class Recorder(Observer):
    def __init__(self, launch: ResidentLaunch, sink: Sink, recording: Recording, earlier: int) -> None:
        """`earlier` counts the instructions of the dispatches before this one."""
        selection, interventions = recording.filter, recording.interventions
        self._launch, self._sink, self._waves, self._start = launch, sink, selection.waves, recording.start - earlier
        self._interventions: dict[tuple[Dim3, int], list[Intervention]] = {}  # by wave, the latest step first
        for each in sorted(interventions, key=attrgetter("step"))[::-1]:
            if each.dispatch == launch.packet.number:
                self._interventions.setdefault((each.workgroup, each.wave), []).append(each)
        self._columns = columns = ColumnBuffers(launch.dispatch.kernel.code_object.target)
        launch.shared.recorder = columns.address
        for register in launch.start.scalars(0, (0, 0, 0)):
            columns.shared.launched_scalars[register] = 1
        columns.shared.launched_vectors = launch.start.id_vgprs
        columns.shared.omits_state = recording.stores_only
        self._is_on = False
        self.look(0, [])
        if selection.workgroups:
            grid = launch.dispatch.workgroups
            self._selected = zeros(math.prod(grid)).reshape(grid[::-1])
            launch.shared.selected = address_of(self._selected)
            for workgroup in selection.workgroups:
                if all(0 <= index < size for index, size in zip(workgroup, grid, strict=True)):
                    self._selected[workgroup[::-1]] = 1

    def instructions_until_look(self, instructions: int) -> int:
        usual = super().instructions_until_look(instructions)
        return usual if self._is_on else min(usual, self._start - instructions)

    def look(self, instructions: int, clusters: Sequence[ResidentCluster]) -> None:
        if self._is_on or instructions < self._start:
            return
        self._is_on, per_workgroup = True, self._launch.waves_in_workgroup
        waves = len(self._launch.places) * per_workgroup
        for index in range(waves):
            for wave in *self._launch.templates[index::waves], *(cluster.waves[index] for cluster in clusters):
                wave.recorded = RECORDED * (not self._waves or index % per_workgroup in self._waves)
                wave.watched_step = 0 if self._interventions else NEVER
        for cluster in clusters:
            cluster.leave_blocks()

    def serve(self, reason: Exit, cluster: ResidentCluster) -> None:
        if reason is Exit.FLUSH:
            self._flush()
            return
        wave = cluster.current
        step = wave.steps - RowStart.at(wave.stopped_at).remaining
        own = self._interventions.get((workgroup_of(wave), wave.index), [])
        while own and own[-1].step < step:
            due = own.pop()
            is_latest = self._columns.ends_with(due.workgroup, due.wave, due.step)
            if due.step == step - 1 and (due.pc is None or (is_latest and self._columns["rows", "pc"][-1] == due.pc)):
                due.act(View(self._columns, cluster, due.step))
        wave.watched_step = own[-1].step + 1 if own else NEVER

    def finish(self, stop: Finding | None) -> None:
        is_fault = stop is not None and stop.kind not in ("endless", "deadlock")
        if stop and is_fault and self._columns.ends_with(stop.workgroup, stop.wave, stop.step):
            self._columns["rows", "end"][-1] = FAULTED
        self._flush()

    def _flush(self) -> None:
        if self._columns.length("rows"):
            texts = pa.array(self._launch.translation.listed_texts(), pa.string())
            self._sink.write(self._columns.batch(self._launch.packet.number, texts))
            self._columns.start_batch()
