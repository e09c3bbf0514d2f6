"""Lays out what all checkers share in host memory, for a launch and for each resident cluster."""

import ctypes
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from difftest.hazards.footprint import registers
from difftest.hazards.limits import uncheckable
from difftest.hazards.native.clocks import BARRIERS, ROW_BYTES
from difftest.hazards.native.hits import KEY_BITS, MOST_HITS, Hit
from difftest.hazards.native.shadow import SITE_BITS, ClusterShadow, LaunchShadow, Shadow, words_of
from difftest.hazards.native.tentative import CHUNK, Backup, Backups, SavedChunk
from difftest.hazards.queues import capacity
from difftest.hazards.sites import SiteTable
from difftest.hazards.stock import Stock, reserve
from difftest.isa.instruction import EXEC, M0, TTMP0
from difftest.jit.layout import Layout
from difftest.jit.pointers import LINE
from difftest.machine import start
from difftest.machine.host_memory import address_of, round_up
from difftest.machine.launch import ResidentCluster, ResidentLaunch
from difftest.machine.outcome import Hazards
from difftest.semantics.facts import Queue
from difftest.state.records import FIRST_AGPR, FIRST_VECTOR_ID, SCALAR_REGISTERS, Cluster, LaunchRecord, WaveRecord

_CHUNK = 1 << 25  # bytes that are taken from the host at a time, as asking is slow
_KEY_BYTES = 8 << KEY_BITS
_MOST_CLEARED = 1 << 18  # bytes, in place of taking fresh ones
_MOST_RUNS = 1000  # each of them short; the waves' counts run on, and must not wrap
_NUMBERS = itertools.count(1)
_Keys = ctypes.c_uint64 * (1 << KEY_BITS)


def _view(address: int, size: int) -> memoryview:
    return memoryview((ctypes.c_char * size).from_address(address)).cast("B")


class WatchedLaunch:
    """`begin` comes before each run. A cluster that runs again keeps its shadows, as if the grid had gone on."""

    def __init__(
        self,
        launch: ResidentLaunch,
        table: SiteTable,
        routines: Mapping[str, Any],
        stock: Stock,
        layouts: Sequence[type[Layout] | None],
    ) -> None:
        """`layouts` has that of each checker's state for the launch."""
        self.launch, self.table, self.stock = launch, table, stock
        self.sites = table.sites
        self.clusters: list[ResidentCluster] = []
        self._groups: list[Any] = []
        self._runs, self._hits = 0, list[Any]()
        self._kept, self._free, self._end = list[NDArray[np.uint8]](), 0, 0
        kernel = launch.dispatch.kernel
        descriptor, self.target = kernel.descriptor, kernel.code_object.target
        self.waves = len(launch.places) * launch.waves_in_workgroup
        self.clock_bytes = 2 * self.waves * ROW_BYTES
        self._twin = LaunchRecord.structure.from_buffer_copy(launch.shared)
        self._twin.view, self._twin.threads = 1, 0
        has_stack = descriptor.uses_dynamic_stack
        self.shadow = LaunchShadow.new(
            **routines,
            waves=self.waves,
            lds_size=descriptor.group_segment_size + launch.dispatch.lds,
            largest_lds=self.target.lds_bytes,
            scratch_size=start.scratch_bytes(launch.dispatch) if has_stack else descriptor.private_segment_size,
        )
        self.shadow.capacities[:] = [capacity(queue, self.target) for queue in Queue]
        allocated = registers(0, SCALAR_REGISTERS) | registers(FIRST_VECTOR_ID, launch.shared.vgprs)
        allocated |= registers(FIRST_VECTOR_ID + FIRST_AGPR, launch.shared.agprs)
        given = sum(1 << register for register in launch.start.scalars(0, (0, 0, 0))) | registers(EXEC, 2)
        given |= registers(TTMP0, M0 - TTMP0) | registers(FIRST_VECTOR_ID, launch.start.id_vgprs)
        self.shadow.allocated[:], self.shadow.unset[:] = words_of(allocated), words_of(allocated & ~given)
        self._lay_out_states(layouts)
        self._shadow_bytes, self._fresh = memoryview(self.shadow).cast("B"), bytes(self.shadow)
        self._for_run: list[int] = []  # addresses
        self._fresh_for_run: list[NDArray[np.uint8]] = []
        self.last_clean: tuple[list[bytes], Hazards] | None = None  # an `outcome`, and what the checkers made of it

    def _lay_out_states(self, layouts: Sequence[type[Layout] | None]) -> None:
        *offsets, size = itertools.accumulate(
            (round_up(each.record_size, LINE) if each else 0 for each in layouts), initial=0
        )
        first, self.states = self.take(size), dict[int, Any]()  # by seat
        self._state_bytes, self._blank_states = _view(first, size), bytes(size)
        for seat, layout in enumerate(layouts):
            if layout:
                self.shadow.states[seat], self.states[seat] = first + offsets[seat], layout.at(first + offsets[seat])

    def begin(self) -> None:
        shadow, stock, self._runs, self._hits = self.shadow, self.stock, self._runs + 1, []
        self._shadow_bytes[:] = self._fresh
        if self.is_repeat:
            self._state_bytes[:] = self._blank_states
        shadow.number = next(_NUMBERS)
        shadow.hits, shadow.keys = stock.address("hits", MOST_HITS * Hit.record_size), stock.address("keys", _KEY_BYTES)
        self._twin.region_guesses = self.launch.shared.region_guesses
        self._left_by_last_run, self._for_run = self._for_run[::-1], []
        self._site_tables: list[tuple[int, int]] = []  # addresses, and bytes for each site
        for group in self._groups:
            group.started = 0
        if self.launch.is_tentative:
            shadow.backups = self._room_for_backups()

    def end(self) -> None:
        """After each run, however it went."""
        if self.shadow.hit_count >= MOST_HITS:
            self.stock.discard("keys")
        else:
            keys = _Keys.from_address(self.shadow.keys)
            for hit in self._listed_hits():
                keys[hit.slot] = 0
        self._fresh_for_run.clear()
        self.stock.end_launch(len(self.sites))

    @property
    def is_repeat(self) -> bool:
        return self._runs > 1

    @property
    def may_run_again(self) -> bool:
        return self._runs < _MOST_RUNS and not self.shadow.backups

    def take_for_run(self, size: int) -> int:
        """Each run must ask for the same, in the same order. It is no part of the `outcome`."""
        if size > _MOST_CLEARED:
            self._fresh_for_run.append(reserve(size))
            return address_of(self._fresh_for_run[-1])
        if self._left_by_last_run:
            ctypes.memset(address := self._left_by_last_run.pop(), 0, size)
        else:
            address = self.take(size)
        self._for_run.append(address)
        return address

    def table_by_site(self, name: str, width: int) -> int:
        """For this run. It has so many zeros for each site."""
        address = self.stock.address(name, width << SITE_BITS)
        ctypes.memset(address, 0, width * (self.stock.sites + 1))
        self._site_tables.append((address, width))
        return address

    def outcome(self) -> list[bytes]:
        """All that the run has left for the checkers to read."""
        self._check_limits()
        sites = len(self.sites) + 1
        parts = [ctypes.string_at(address, width * sites) for address, width in self._site_tables]
        hits = ctypes.string_at(self.shadow.hits, self.shadow.hit_count * Hit.record_size)
        return [hits, self._state_bytes.tobytes(), *parts]

    def _room_for_backups(self) -> int:
        size, address = self.launch.space.writable_bytes, self.take(Backups.record_size)
        backups, chunks = Backups.at(address), size // CHUNK + len(self.launch.space.writable)
        backups.slot_bits = chunks.bit_length() + 1
        backups.slots = self.take(SavedChunk.record_size << backups.slot_bits)
        backups.log = self.take(2 * chunks * Backup.record_size)
        backups.room = self.reserve(2 * size, huge_pages=True)
        return address

    def undo(self) -> None:
        """Of a tentative run, in the buffers and in the twins' copies of them."""
        backups = Backups.at(self.shadow.backups)
        for entry in (Backup.at(backups.log + index * Backup.record_size) for index in range(backups.length)):
            if entry.copy:
                ctypes.memmove(entry.place, entry.copy, entry.size)
            else:
                ctypes.memset(entry.place, entry.byte, entry.size)
        for mapping in self.launch.space.writable:
            mapping.record.epoch += 1

    def reserve(self, size: int, huge_pages: bool = False) -> int:
        """Zeroed pages that last as long as the launch, and cost nothing until they are touched."""
        self._kept.append(reserve(size, huge_pages))
        return address_of(self._kept[-1])

    def take(self, size: int) -> int:
        """Likewise, but it shares its pages with others."""
        size = round_up(size, LINE)
        if self._free + size >= self._end:
            self._free = self.reserve(size + _CHUNK)
            self._end = self._free + size + _CHUNK
        self._free += size
        return self._free - size

    def attach(self, cluster: ResidentCluster) -> list[Any]:
        """Returns each wave's `Shadow`."""
        launch, take = self.launch, self.take
        group = ClusterShadow.at(take(ClusterShadow.record_size))
        self.clusters.append(cluster)
        self._groups.append(group)
        group.shadows = take(self.waves * Shadow.record_size)
        group.barriers = take(2 * (1 + len(launch.places) * BARRIERS) * self.clock_bytes)
        clocks = take(self.waves * self.clock_bytes)
        wild_addresses, twin_cluster = take(8 * launch.lanes), take(Cluster.record_size)
        Cluster.at(twin_cluster).launch = ctypes.addressof(self._twin)
        for index, wave in enumerate(cluster.waves):
            if wave.index == 0:
                lds = take(wave.lds_size)
            wave.shadow = group.shadows + index * Shadow.record_size
            shadow = Shadow.at(wave.shadow)
            shadow.run, shadow.group, shadow.index = ctypes.addressof(self.shadow), ctypes.addressof(group), index
            shadow.real, shadow.twin = ctypes.addressof(wave), take(launch.shared.wave_stride)
            shadow.clock = clocks + index * self.clock_bytes
            shadow.done = shadow.clock + index * ROW_BYTES
            shadow.issued = shadow.done + self.waves * ROW_BYTES
            ctypes.memmove(shadow.twin, shadow.real, WaveRecord.record_size)
            twin = WaveRecord.at(shadow.twin)
            twin.launch, twin.cluster = ctypes.addressof(self._twin), twin_cluster
            twin.lds, twin.scratch, twin.wild_addresses = lds, take(launch.lanes * wave.scratch_size), wild_addresses
        return [Shadow.at(wave.shadow) for wave in cluster.waves]

    def hits(self) -> list[Any]:
        self._check_limits()
        return self._listed_hits()

    def _check_limits(self) -> None:
        if self.shadow.has_wrapped:
            raise uncheckable("in a dispatch of over 2 ** 32 memory instructions")
        if self.shadow.hit_count >= MOST_HITS:
            raise uncheckable(f"in a kernel of over {MOST_HITS:,} branches and hazards")

    def _listed_hits(self) -> list[Any]:
        if len(self._hits) != self.shadow.hit_count:
            self._hits = list((Hit.structure * self.shadow.hit_count).from_address(self.shadow.hits))
        return self._hits
