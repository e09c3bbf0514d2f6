"""Streams a launch's rows to a sink, and carries out interventions."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from operator import attrgetter
from typing import Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from difftest.errors import BadInputError
from difftest.machine.address_space import AddressSpace, Packet
from difftest.machine.columns import ColumnBuffers
from difftest.machine.host_memory import address_of, zeros
from difftest.machine.intervention import Intervention
from difftest.machine.launch import ResidentCluster, ResidentLaunch, workgroup_of
from difftest.machine.lowering import register_names
from difftest.machine.native.recording import FAULTED, RowStart
from difftest.machine.outcome import Finding
from difftest.machine.settings import MAX_INSTRUCTIONS
from difftest.machine.start import describe_dispatch
from difftest.machine.threads import Observer
from difftest.state.hooks import Space
from difftest.state.records import FIRST_VECTOR_ID, NEVER, RECORDED, Exit
from difftest.trace.header import Filter, Header
from difftest.trace.reader import Trace
from difftest.trace.row import Access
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
            producer="difftest",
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
        for index in range(len(self._launch.places) * per_workgroup):
            for wave in self._launch.template(index), *(cluster.waves[index] for cluster in clusters):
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
            is_latest = _ends_with(self._columns, due.workgroup, due.wave, due.step)
            if due.step == step - 1 and (due.pc is None or (is_latest and self._columns["rows", "pc"][-1] == due.pc)):
                due.act(_LatestRow(self._columns, cluster, due.step))
        wave.watched_step = own[-1].step + 1 if own else NEVER

    def finish(self, stop: Finding | None = None) -> None:
        is_fault = stop is not None and stop.kind not in ("endless", "deadlock")
        if stop and is_fault and _ends_with(self._columns, stop.workgroup, stop.wave, stop.step):
            self._columns["rows", "end"][-1] = FAULTED
        self._flush()

    def _flush(self) -> None:
        if self._columns.length("rows"):
            texts = pa.array(self._launch.translation.listed_texts(), pa.string())
            self._sink.write(self._columns.batch(self._launch.packet.number, texts))
            self._columns.start_batch()


def _ends_with(columns: ColumnBuffers, workgroup: Sequence[int], wave: int, step: int) -> bool:
    names = "workgroup_x", "workgroup_y", "workgroup_z", "wave", "step"
    return columns.length("rows") > 0 and [columns["rows", name][-1] for name in names] == [*workgroup, wave, step]


class _LatestRow:
    def __init__(self, columns: ColumnBuffers, cluster: ResidentCluster, step: int) -> None:
        self._columns, self._cluster, self._wave = columns, cluster, cluster.current
        if not _ends_with(columns, workgroup_of(self._wave), self._wave.index, step):
            raise BadInputError(f"step {step} was not recorded, or waited at a barrier, so it cannot be changed")

    def _lanes(self, mask: int) -> list[int]:
        return [lane for lane in range(self._cluster.launch.lanes) if mask >> lane & 1] or [0]

    def written(self) -> dict[str, NDArray[np.uint32]]:
        columns, names = self._columns, register_names(self._cluster.launch.dispatch.kernel.code_object.target)
        registers = columns["writes", "register"][columns["rows", "writes"][-1] :].tolist()
        return {
            names[register]: np.array([self._wave.scalars[register]], np.uint32)
            if register < FIRST_VECTOR_ID
            else self._cluster.vector_file(self._wave)[register - FIRST_VECTOR_ID].copy()
            for register in registers
        }

    def set_register(self, name: str, values: ArrayLike) -> None:
        columns, names = self._columns, register_names(self._cluster.launch.dispatch.kernel.code_object.target)
        entries = range(columns["rows", "writes"][-1], columns.length("writes"))
        entry = next(
            (entry for entry in reversed(entries) if names[columns["writes", "register"][entry]] == name), None
        )
        if entry is None:
            raise BadInputError(f"the instruction did not write {name}")
        register, lanes = names.index(name), self._lanes(int(columns["writes", "lanes"][entry]))
        new = np.asarray(values, np.uint32).reshape(-1)[lanes]
        columns["writes_values", "values"][columns["writes", "values"][entry] :][lanes] = new
        if register < FIRST_VECTOR_ID:
            self._wave.scalars[register] = int(new[0])
        else:
            self._cluster.vector_file(self._wave)[register - FIRST_VECTOR_ID, lanes] = new

    def set_stored(self, access: int, data: bytes) -> None:
        columns, wave = self._columns, self._wave
        entry = int(columns["rows", "memory"][-1]) + access
        if not (access >= 0 and entry < columns.length("memory") and columns["memory", "store"][entry]):
            raise BadInputError(f"access {access} of the instruction is not a store")
        space, size = Space(columns["memory", "space"][entry]), int(columns["memory", "size"][entry])
        for lane in self._lanes(int(columns["memory", "lanes"][entry])):
            address = int(columns["addresses", "values"][columns["memory", "addresses"][entry] + lane])
            if space is Space.GLOBAL:
                memory = self._cluster.launch.space.bytes_at(address, size)
            else:
                base = wave.lds if space is Space.LDS else wave.scratch + lane * wave.scratch_size
                memory = self._cluster.bytes_at(base + address, size)
            recorded = columns["data", "values"][columns["memory", "data"][entry] + lane * size :][:size]
            memory[:] = recorded[:] = np.frombuffer(data, np.uint8, size, lane * size)

    def accesses(self) -> list[Access]:
        columns, found = self._columns, []
        for entry in range(columns["rows", "memory"][-1], columns.length("memory")):
            space, store, size, mask, first, start = (
                int(columns["memory", name][entry]) for name in ("space", "store", "size", "lanes", "addresses", "data")
            )
            is_last = entry + 1 == columns.length("memory")
            addresses = columns["addresses", "values"][
                first : None if is_last else columns["memory", "addresses"][entry + 1]
            ]
            data = columns["data", "values"][start:][: size * len(addresses)].reshape(len(addresses), size)
            found.append(Access.of(Space(space).name.lower(), bool(store), data.shape[1], mask, addresses, data))
        return found

    def note_moved(self, access: int, lanes: NDArray[np.int64], data: NDArray[np.uint8]) -> None:
        columns, size = self._columns, data.shape[1]
        recorded = columns["data", "values"][columns["memory", "data"][int(columns["rows", "memory"][-1]) + access] :]
        recorded[size * np.maximum(lanes, 0)[:, None] + np.arange(size)] = data
