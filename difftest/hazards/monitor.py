"""Lays out the checks' state in host memory, for each launch and each resident cluster."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from difftest.errors import UnsupportedError
from difftest.hazards.footprint import registers
from difftest.hazards.instrument import HazardInstrument
from difftest.hazards.native import global_race
from difftest.hazards.native.accesses import lds_planes
from difftest.hazards.native.clocks import BARRIERS, ROW_BYTES
from difftest.hazards.native.flags import Role
from difftest.hazards.native.handlers import handlers
from difftest.hazards.native.hits import KEY_BITS, MOST_HITS, Hit
from difftest.hazards.native.read_log import ENTRIES_A_WAVE, Entry, ReadLog
from difftest.hazards.native.shadow import SITE_BITS, SYNC_WORDS, WORDS, Cells, Findings, Group, Run, Shadow
from difftest.hazards.queues import Queue, capacity
from difftest.isa.instruction import EXEC, M0, TTMP0
from difftest.machine import start
from difftest.machine.address_space import AddressSpace
from difftest.machine.host_memory import address_of, round_up, sparse_zeros
from difftest.machine.launch import ResidentCluster, ResidentLaunch
from difftest.state import records
from difftest.state.records import FIRST_AGPR, FIRST_VECTOR_ID, SCALAR_REGISTERS, Cluster, Region, Wave
from difftest.workload.model import Workload

_FIRST_SHIFT = 8  # cells start at 256 bytes: a dword from each lane of a wave
_LINE = 64
_WORTH_HUGE_PAGES = range(1 << 20, 1 << 28)  # bytes of a buffer; a larger one's cells may only fit if they stay sparse


class _Arena:
    """Zeroed memory that lasts as long as this object."""

    def __init__(self) -> None:
        self._kept: list[NDArray[np.uint8]] = []

    def keep(self, array: NDArray[np.uint8]) -> NDArray[np.uint8]:
        self._kept.append(array)
        return array

    def take(self, size: int, huge_pages: bool = False) -> int:
        try:
            return address_of(self.keep(sparse_zeros(size, huge_pages)))
        except OSError as error:
            raise UnsupportedError(f"checking hazards needs {size:,} more bytes of address space: {error}") from error

    def cells(self, address: int, size: int, planes: int, used: int) -> None:
        stride = round_up(8 * size, 4096) + 5 * _LINE  # so that planes fall in different cache sets
        cells = Cells.at(address)
        cells.planes, cells.stride = self.take(planes * stride, size in _WORTH_HUGE_PAGES), stride
        cells.size, cells.used, cells.shift = size, used, _FIRST_SHIFT


def _words(members: int) -> list[int]:
    return [members >> 64 * word & (1 << 64) - 1 for word in range(WORDS)]


class WatchedLaunch:
    def __init__(self, launch: ResidentLaunch, twin_regions: NDArray[np.uint64], unwritten: set[int]) -> None:
        """`unwritten` holds the host addresses of the buffers that began as poison."""
        self.launch, self._arena = launch, _Arena()
        arena, kernel = self._arena, launch.dispatch.kernel
        target, descriptor = kernel.code_object.target, kernel.descriptor
        assert isinstance(launch.translation.instrument, HazardInstrument)
        self.instrument = launch.translation.instrument
        self.instrument.look_ahead_in(kernel.code_object)
        self._waves = len(launch.places) * launch.waves_in_workgroup
        self._findings = Findings.new(hits=arena.take(MOST_HITS * Hit.record_size), keys=arena.take(8 << KEY_BITS))
        self._twin = records.Launch.structure.from_buffer_copy(launch.shared)
        self._twin.regions, self._twin.threads = address_of(twin_regions), 0
        moved = self._twin.regions - launch.shared.regions
        self._twin.region_guesses[:] = [guess + moved for guess in launch.shared.region_guesses]
        self._twin_cluster = Cluster.new(launch=ctypes.addressof(self._twin))
        self.run = Run.new(
            **handlers(launch.lanes).routines,
            findings=ctypes.addressof(self._findings),
            twin_launch=ctypes.addressof(self._twin),
            region_cells=arena.take(len(twin_regions) * Cells.record_size),
            released=arena.take(launch.clusters * self._waves * ROW_BYTES),
            roles=arena.take(4 << SITE_BITS),
            waves=self._waves,
            lds_size=descriptor.group_segment_size + launch.dispatch.lds,
            largest_lds=target.lds_bytes,
            releases_issued=target.barrier_releases_stores,
            releases_plainly=not target.write_back_fences,
            scratch_size=start.scratch_bytes(kernel)
            if descriptor.uses_dynamic_stack
            else descriptor.private_segment_size,
        )
        self.run.capacities[:] = [capacity(queue, target) for queue in Queue]
        self._describe_registers()
        for index, row in enumerate(launch.space.table):
            region, cells = Region.at(address_of(row)), self.run.region_cells + index * Cells.record_size
            if region.writable:
                arena.cells(cells, region.writable, global_race.PLANES, 0)
                Cells.at(cells).unwritten = region.host in unwritten

    def _describe_registers(self) -> None:
        shared, state = self.launch.shared, self.launch.start
        allocated = registers(0, SCALAR_REGISTERS) | registers(FIRST_VECTOR_ID, shared.vgprs)
        allocated |= registers(FIRST_VECTOR_ID + FIRST_AGPR, shared.agprs)
        given = sum(1 << register for register in state.scalars(0, (0, 0, 0))) | registers(EXEC, 2)
        given |= registers(TTMP0, M0 - TTMP0) | registers(FIRST_VECTOR_ID, state.id_vgprs)
        self.run.allocated[:], self.run.unset[:] = _words(allocated), _words(allocated & ~given)

    def attach(self, cluster: ResidentCluster) -> None:
        launch, take, waves = self.launch, self._arena.take, self._waves
        clock, stride, lds_size = 2 * waves * ROW_BYTES, launch.shared.wave_stride, launch.shared.lds_size
        group = Group.at(take(Group.record_size))
        group.shadows = take(waves * Shadow.record_size)
        group.barriers = take(2 * (1 + len(launch.places) * BARRIERS) * clock)
        clocks, twins, scratch_size = (
            take(waves * clock),
            take(waves * stride),
            launch.lanes * cluster.waves[0].scratch_size,
        )
        scratch, wild_addresses = take(waves * scratch_size), take(8 * launch.lanes)
        for index, wave in enumerate(cluster.waves):
            if wave.index == 0:
                lds, lds_cells, sync_words = take(lds_size), take(Cells.record_size), take((SYNC_WORDS + 1) * clock)
                self._arena.cells(lds_cells, lds_size, lds_planes(launch.waves_in_workgroup), 1)
                read_log = self._read_log()
            wave.shadow = group.shadows + index * Shadow.record_size
            shadow = Shadow.at(wave.shadow)
            shadow.run, shadow.group, shadow.index = ctypes.addressof(self.run), ctypes.addressof(group), index
            shadow.real, shadow.twin = ctypes.addressof(wave), twins + index * stride
            shadow.lds_cells, shadow.sync_words, shadow.clock = lds_cells, sync_words, clocks + index * clock
            shadow.read_log = read_log
            shadow.done = shadow.clock + index * ROW_BYTES
            shadow.issued = shadow.done + waves * ROW_BYTES
            ctypes.memmove(shadow.twin, shadow.real, Wave.record_size)
            twin = Wave.at(shadow.twin)
            twin.launch, twin.cluster = self.run.twin_launch, ctypes.addressof(self._twin_cluster)
            twin.lds, twin.scratch, twin.wild_addresses = lds, scratch + index * scratch_size, wild_addresses

    def _read_log(self) -> int:
        take, waves = self._arena.take, self.launch.waves_in_workgroup
        log = ReadLog.at(take(ReadLog.record_size))
        log.entries, log.waves = take(waves * ENTRIES_A_WAVE * Entry.record_size), waves
        log.reads, log.stores = take(self._waves * ROW_BYTES), take(self._waves * ROW_BYTES)
        return ctypes.addressof(log)

    @property
    def polling_sites(self) -> list[int]:
        roles = (ctypes.c_uint32 * (len(self.instrument.sites) + 1)).from_address(self.run.roles)
        return [site for site, role in enumerate(roles) if role & Role.POLLS.value]

    @property
    def hits(self) -> list[Any]:
        if self._findings.count == MOST_HITS:
            raise UnsupportedError(f"the kernel has over {MOST_HITS:,} branches and hazards, too many to judge")
        return [Hit.at(self._findings.hits + index * Hit.record_size) for index in range(self._findings.count)]


class HazardMonitor:
    instrument = HazardInstrument

    def __init__(self, workload: Workload, on_finished: Callable[[WatchedLaunch], None]) -> None:
        self._unwritten = {address_of(buffer.data) for buffer in workload.buffers.values() if buffer.unwritten}
        self._on_finished, self._arena = on_finished, _Arena()
        self._twin_regions: NDArray[np.uint64] | None = None
        self._current: WatchedLaunch | None = None

    def _copy_regions(self, space: AddressSpace) -> NDArray[np.uint64]:
        """The twins' global memory, which has zeros in place of poison."""
        table = space.table.copy()
        for row in table:
            region = Region.at(address_of(row))
            if region.writable:
                copy = address_of(self._arena.keep(np.zeros(region.writable, np.uint8)))  # numpy asks for huge pages
                if region.host not in self._unwritten:
                    ctypes.memmove(copy, region.host, region.writable)
                region.host = copy
        return table

    def attach(self, cluster: ResidentCluster) -> None:
        if self._twin_regions is None:
            self._twin_regions = self._copy_regions(cluster.launch.space)
        if self._current is None or self._current.launch is not cluster.launch:
            self.end_launch()
            self._current = WatchedLaunch(cluster.launch, self._twin_regions, self._unwritten)
        self._current.attach(cluster)

    def end_launch(self) -> None:
        if self._current:
            self._on_finished(self._current)
        self._current = None
