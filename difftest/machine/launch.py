"""A dispatch laid out in host memory: what its waves share, and room for a cluster to run in."""

import ctypes
import itertools
import math
import zlib
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from difftest.isa.instruction import EXEC
from difftest.jit.pointers import LINE
from difftest.machine import start
from difftest.machine.address_space import AddressSpace, Packet
from difftest.machine.host_memory import address_of, round_up, zeros
from difftest.machine.native import handlers
from difftest.machine.native.scheduler import QUANTUM
from difftest.machine.profile import Sample
from difftest.machine.translator import Translation
from difftest.state import records
from difftest.state.over_reads import MOST_OVER_READS, OverRead
from difftest.state.records import (
    CLAIM_STRIDE,
    FIRST_AGPR,
    NEVER,
    VECTOR_FILE,
    BlockHeader,
    Template,
    WaveRecord,
    Workgroup,
)
from difftest.workload.model import Dim3

_LOG_BYTES = MOST_OVER_READS * OverRead.record_size
_WORTH_A_RISK = 512  # clusters, for a tentative run on one thread
_GAP = 1 << 18  # untouched bytes; the host's prefetcher would follow a stride over waves into the next thread's


class ResidentLaunch:
    """It can run any number of dispatches of one shape. `begin` comes before each."""

    def __init__(
        self, packet: Packet, space: AddressSpace, translation: Translation, most_threads: int, perturbation: int
    ) -> None:
        self.packet, self.space, self.translation = packet, space, translation
        self.dispatch = dispatch = packet.dispatch
        self.number = self.assumptions = 0  # the second has bits of `Assumption`
        self.on_wild_access: Callable[[int, int], None] | None = None  # see `Part`
        self.is_cancelled = self.is_tentative = False
        self.lanes = dispatch.kernel.wave_size
        self.start = start.StartState(dispatch, packet.addresses, packet.kernarg)
        self.places: list[Dim3] = [(x, y, z) for z, y, x in itertools.product(*map(range, reversed(dispatch.cluster)))]
        self.waves_in_workgroup = start.waves_in_workgroup(dispatch)
        grid = [count // size for count, size in zip(dispatch.workgroups, dispatch.cluster, strict=True)]
        self.clusters = math.prod(grid)
        self.threads = self._most_threads = min(most_threads, self.clusters)
        self._claims = (ctypes.c_uint64 * (self.threads * CLAIM_STRIDE // 8))()
        self._dispatcher = ctypes.c_uint64(handlers.dispatch())
        waves = len(self.places) * self.waves_in_workgroup
        shapes = start.workgroup_shapes(dispatch)
        self._templates = zeros(len(shapes) * waves * Template.record_size).reshape(-1, Template.record_size)
        first = address_of(self._templates)
        addresses = range(first, first + self._templates.nbytes, Template.record_size)
        self.templates = [WaveRecord.at(each) for each in addresses]  # only their start state
        self._fill_templates(shapes)
        vgprs, agprs = start.register_counts(dispatch.kernel)
        self.shared = records.LaunchRecord.new(
            clusters=self.clusters,
            claims=ctypes.addressof(self._claims),
            regions=space.tree.root,
            nothing=space.tree.root,
            over_read=handlers.over_read(),
            load_address=packet.load_address,
            templates=address_of(self._templates),
            has_partial_workgroups=len(shapes) > 1,
            dispatcher=ctypes.addressof(self._dispatcher),
            wave_stride=VECTOR_FILE + 4 * self.lanes * (FIRST_AGPR + agprs if agprs else vgprs),
            workgroups_in_cluster=len(self.places),
            waves_in_workgroup=self.waves_in_workgroup,
            vgprs=vgprs,
            agprs=agprs,
            named_barriers=dispatch.kernel.descriptor.named_barrier_count,
            lds_size=start.lds_bytes(dispatch),
            perturbation=perturbation,
        )
        self.shared.region_guesses[:] = [space.tree.root] * records.REGION_GUESSES
        self.shared.grid[:], self.shared.cluster_size[:] = grid, dispatch.cluster
        self.shared.id_registers[:], self.shared.id_shifts[:] = zip(*self.start.id_places, strict=True)
        self._fresh = [(memoryview(each).cast("B"), bytes(each)) for each in (self.shared, self._claims)]
        self._preloads_arguments = bool(dispatch.kernel.descriptor.preload_length)

    def begin(self, packet: Packet, number: int, is_serial: bool, is_watched: bool) -> None:
        for memory, contents in self._fresh:
            memory[:] = contents
        self.threads = self.shared.threads = 1 if is_serial else self._most_threads
        self.is_tentative = is_watched and not is_serial and (self.threads > 1 or self.clusters >= _WORTH_A_RISK)
        has_moved = packet is not self.packet and packet.addresses != self.packet.addresses
        self.packet, self.dispatch, self.number = packet, packet.dispatch, number
        self.assumptions = 0
        if has_moved or self._preloads_arguments:
            words = np.array(self.start.user_sgprs(packet.addresses, packet.kernarg), np.uint32).view(np.uint8)
            self._templates[:, : len(words)] = words

    @property
    def earliest_claim(self) -> int:
        return int(min(self._claims[: self.threads * CLAIM_STRIDE // 8 : CLAIM_STRIDE // 8]))

    def retire(self, thread: int) -> None:
        self._claims[thread * CLAIM_STRIDE // 8] = NEVER

    def restrict_to(self, workgroups: Iterable[Dim3]) -> None:
        """Only the clusters that hold these workgroups will run."""
        grid, cluster = self.shared.grid[:], self.dispatch.cluster
        places = {np.ravel_multi_index(np.floor_divide(each, cluster), grid, order="F") for each in workgroups}
        self.reorder(sorted(places))

    def reorder(self, places: ArrayLike) -> None:
        """The clusters at these places in the grid will run, in this order."""
        self._chosen = np.array(places, np.uint64)
        self.shared.chosen = address_of(self._chosen)
        self.clusters = self.shared.clusters = len(self._chosen)

    def place_of(self, index: int) -> int:
        """In the grid, of the cluster that is the one of that index to run."""
        return int(self._chosen[index]) if self.shared.chosen else index

    def mark_entries(self) -> memoryview:
        """From now on, a wave that enters a block sets the byte for its first dword."""
        self._entered = zeros(self.translation.text_size // 4)
        self.shared.entered = address_of(self._entered)
        return self._entered.data

    def cancel(self) -> None:
        self.is_cancelled = True
        self.shared.clusters = 0

    def rewind(self, first_cluster: int) -> None:
        """To run again, on one thread."""
        shared = self.shared
        self._claims[:], shared.grid_barrier[:] = [0] * len(self._claims), bytes(records.Barrier.record_size)
        self.threads, shared.threads, self.is_tentative = 1, 1, False
        shared.next_cluster, shared.clusters = first_cluster, self.clusters
        if self.is_cancelled:
            self.cancel()

    def _fill_templates(self, shapes: list[Dim3]) -> None:
        waves = itertools.product(shapes, self.places, range(self.waves_in_workgroup))
        for index, (shape, place, number) in enumerate(waves):
            wave = self.templates[index]
            if number * self.lanes >= math.prod(shape):
                wave.awaited_count = NEVER
                continue
            for register, value in self.start.scalars(number, place, shape).items():
                wave.scalars[register] = value
            wave.pc, wave.resume = start.entry_pc(self.dispatch.kernel), ctypes.addressof(self._dispatcher)
            wave.deadline, wave.watched_step = QUANTUM, NEVER
            ids = self.start.workitem_ids(number, shape).view(np.uint8)
            self._templates[index, Template.offset_of("workitem_ids") :][: len(ids)] = ids


class ResidentCluster:
    """Memory for one cluster at a time."""

    def __init__(self, launch: ResidentLaunch, thread: int) -> None:
        self.launch = launch
        shared, translation = launch.shared, launch.translation
        workgroups, waves = len(launch.places), len(launch.places) * launch.waves_in_workgroup
        scratch = start.scratch_bytes(launch.dispatch)
        self.wild_addresses = (ctypes.c_uint64 * launch.lanes).from_buffer(wild_bytes := bytearray(8 * launch.lanes))
        self._wild_bytes, self._tame_bytes = wild_bytes, bytes(wild_bytes)
        sizes = [waves * shared.wave_stride, workgroups * Workgroup.record_size, workgroups * shared.lds_size]
        sizes += [waves * scratch * launch.lanes, records.Cluster.record_size, _LOG_BYTES]
        offsets = [0, *itertools.accumulate(round_up(size, LINE) for size in sizes)]
        self._memory = zeros(offsets[-1] + _GAP * (launch.threads > 1))[: offsets[-1]]
        base = address_of(self._memory)
        first_wave, first_workgroup, first_lds, first_scratch, self.address, log = (base + at for at in offsets[:-1])
        self.state = records.Cluster.at(self.address)
        self.state.launch, self.state.claim = ctypes.addressof(shared), shared.claims + thread * CLAIM_STRIDE
        self.state.workgroups, self.state.waves, self.state.over_reads = first_workgroup, first_wave, log
        self.waves = [WaveRecord.at(first_wave + index * shared.wave_stride) for index in range(waves)]
        for index, place in enumerate(launch.places):
            workgroup = Workgroup.at(first_workgroup + index * Workgroup.record_size)
            workgroup.index, workgroup.place[:], workgroup.lds = index, place, first_lds + index * shared.lds_size
        for index, wave in enumerate(self.waves):
            member, wave.index = divmod(index, launch.waves_in_workgroup)
            wave.launch, wave.cluster = self.state.launch, self.address
            wave.workgroup = first_workgroup + member * Workgroup.record_size
            wave.lds, wave.lds_size = first_lds + member * shared.lds_size, shared.lds_size
            wave.scratch, wave.scratch_size = first_scratch + index * scratch * launch.lanes, scratch
            wave.blocks = translation.table_address
            wave.text_address, wave.text_size = translation.text_address, translation.text_size
            wave.wild_addresses = ctypes.addressof(self.wild_addresses)
        self._runs_asked: dict[int, int] = {}
        np.frombuffer(self.state.runs_left, np.uint32).fill(translation.tiers.runs_until_hot)
        self._lds_and_scratch, self.size = self._memory[offsets[2] : offsets[4]], offsets[-1]

    def begin_again(self) -> None:
        """For the next dispatch of its launch. Blocks go on getting hotter."""
        state = self.state
        state.assumptions, state.takes_turns, state.executed_before = 0, 0, state.executed

    @property
    def current(self) -> Any:
        return self.waves[self.state.cursor]

    @property
    def live_waves(self) -> list[Any]:
        return [wave for wave in self.waves if wave.awaited_count != NEVER]

    @property
    def has_gone_wild(self) -> bool:
        """Whether any of its waves has reached outside memory."""
        return self._wild_bytes != self._tame_bytes

    @property
    def awaits_grid(self) -> bool:
        place = self.state.launch + records.LaunchRecord.offset_of("grid_barrier")
        return any(wave.awaited == place + records.Barrier.offset_of("completions") for wave in self.live_waves)

    def has_full_exec(self, wave: Any) -> bool:
        return all(half == 0xFFFF_FFFF for half in wave.scalars[EXEC : EXEC + self.launch.lanes // 32])

    def serve_hot_block(self) -> None:
        wave, launch = self.current, self.launch
        translation, progress = launch.translation, (self.state.index + 1) / launch.clusters
        if translation.site_of(wave.resume):
            sample = Sample(self.has_full_exec(wave), self.vector_file(wave))
            return translation.take_sample(wave.resume, sample, progress)
        counter = BlockHeader.at(wave.resume).counter
        runs = self._runs_asked.get(counter, translation.tiers.runs_until_hot)
        self.state.runs_left[counter] = self._runs_asked[counter] = translation.note_hot(wave.resume, runs, progress)
        wave.resume = launch.shared.dispatcher  # the block may have been replaced

    def bytes_at(self, host_address: int, size: int) -> NDArray[np.uint8]:
        return self._memory[host_address - address_of(self._memory) :][:size]

    def vector_file(self, wave: Any) -> NDArray[np.uint32]:
        data = self.bytes_at(ctypes.addressof(wave) + VECTOR_FILE, self.launch.shared.wave_stride - VECTOR_FILE)
        return data.view(np.uint32).reshape(-1, self.launch.lanes)

    def fingerprint(self) -> int:
        """Of all that decides what the cluster does next, global memory aside."""
        parts = [self.state.index, self.state.cursor, zlib.crc32(self._lds_and_scratch.data)]
        for wave in self.live_waves:
            site = self.launch.translation.site_of(wave.resume)
            parts += [site.pc if site else wave.pc, zlib.crc32(wave.scalars), zlib.crc32(self.vector_file(wave).data)]
        return hash(tuple(parts))

    def leave_blocks(self) -> None:
        """Has the waves that wait in the middle of a block look their code up afresh."""
        for wave in self.live_waves:
            if site := self.launch.translation.site_of(wave.resume):
                wave.pc, wave.steps, wave.resume = site.pc, wave.steps - site.remaining, self.launch.shared.dispatcher


def workgroup_of(wave: Any) -> Dim3:
    x, y, z = Workgroup.at(wave.workgroup).id
    return x, y, z
