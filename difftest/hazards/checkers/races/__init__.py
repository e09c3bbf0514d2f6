"""Two accesses to a byte, of which one writes it and neither is known to be complete when the other is issued."""

import ctypes
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from difftest.hazards.caches import hierarchy_of
from difftest.hazards.causes import Symptom, in_place
from difftest.hazards.checkers import Checker
from difftest.hazards.checkers.races import (
    first_stores,
    global_memory,
    idle_loads,
    inputs,
    lds,
    page_cells,
    read_log,
    releases,
)
from difftest.hazards.checkers.races.cells import FIRST_SHIFT, Cells, lds_planes, plane_bytes
from difftest.hazards.checkers.races.explanations import Explainer
from difftest.hazards.checkers.races.flags import Role
from difftest.hazards.checkers.races.state import (
    KEPT_RELEASES,
    SYNC_WORDS,
    ClusterRaces,
    Encounter,
    LaunchRaces,
    NearCache,
    WaveRaces,
)
from difftest.hazards.native.accesses import HotLoads, PassedRead, WaveAccess
from difftest.hazards.native.shadow import Marker, Shadow, Trait
from difftest.jit.control import when
from difftest.jit.values import U32, Bool
from difftest.machine.outcome import Finding, Hazards
from difftest.state.hooks import Space
from difftest.state.records import WaveRecord

_KEPT_ROOM = 64 << 20  # bytes of cells that a device holds on to between launches
_WORTH_HUGE_PAGES = 4 << 20  # bytes of buffers


class Races(Checker):
    wave_state, launch_state, knows_written = WaveRaces, LaunchRaces, True

    @staticmethod
    def started(shadow: Shadow) -> None:
        releases.start_wave(shadow)
        WaveRaces(shadow.state).barrier = 0
        idle_loads.start_wave(shadow)
        with when(WaveRecord(shadow.real).index == 0):
            lds.forget_writes(shadow)

    @staticmethod
    def before(shadow: Shadow, mark: Marker) -> None:
        with when(shadow.has(Trait.MEETS_GRID), likely=False):
            releases.arrive_at_grid(shadow)
        with when(shadow.has(Trait.IS_BARRIER)):
            WaveRaces(shadow.state).barrier = shadow.site
        with when(mark.invalidates != 0, likely=False):
            releases.invalidate(shadow, mark)

    @staticmethod
    def issued(shadow: Shadow, mark: Marker) -> None:
        with when(shadow.has(Trait.MEETS_GRID), likely=False):
            releases.leave_grid(shadow)
        with when(mark.writes_back != 0, likely=False):
            releases.start_write_back(shadow, mark)

    @staticmethod
    def waited(shadow: Shadow) -> None:
        releases.finish_write_back(shadow)

    @staticmethod
    def accessed(shadow: Shadow, access: WaveAccess) -> None:
        if access.space is Space.SCRATCH:
            return
        if access.stores:
            idle_loads.note_store(shadow)
        with when(~shadow.has(Trait.ATOMIC) | access.stores):  # an atomic is judged by its store
            (lds if access.space is Space.LDS else global_memory).check(shadow, access)

    @staticmethod
    def minds_loads(shadow: Shadow, loads: HotLoads) -> Bool:
        if loads.region:
            return ~(inputs.is_input(shadow, loads.region) & inputs.is_plain(shadow, loads.traits))
        return ~read_log.can_pass(shadow, loads) if loads.space is Space.LDS else Bool.of(0)

    @staticmethod
    def minds_store(shadow: Shadow, access: WaveAccess) -> Bool:
        return ~first_stores.record(shadow, access)

    @staticmethod
    def passed(shadow: Shadow, reads: Sequence[PassedRead]) -> None:
        read_log.append(shadow, reads)

    @staticmethod
    def written_lds(shadow: Shadow) -> U32:
        return read_log.catch_up(shadow).written

    def prepare(self, state: Any) -> None:
        self._state, watched = state, self.watched
        self._symptoms: dict[frozenset[int | None], Symptom] = {}
        state.release_plane = releases.plane_bytes(self.launch.clusters, watched.waves)
        state.releases = watched.take_for_run(2 * KEPT_RELEASES * state.release_plane)
        state.roles, state.heeded_loads = watched.table_by_site("roles", 4), watched.table_by_site("heeded_loads", 1)
        hierarchy = hierarchy_of(self.target)
        self._is_split = self.launch.dispatch.kernel.descriptor.spans_compute_units
        state.releases_issued = self.target.barrier_releases_stores and not self._is_split
        state.releases_plainly, state.keeps_stores = not hierarchy.store_mark, bool(hierarchy.write_back)
        state.orders_workgroup = hierarchy.orders_workgroup
        self._find_room()

    def mapped(self, extent: Any) -> None:
        self._find_room(extent.writable)

    def _find_room(self, more: int = 0) -> None:
        space, state = self.launch.space, self._state
        size = space.writable_bytes + more
        needed = page_cells.room_for(len(space.writable) + 1, size)
        if (room := self.watched.stock.address("cells", needed, size >= _WORTH_HUGE_PAGES)) != state.room:
            state.room, state.room_used = room, 0

    def attach(self, states: Sequence[Any]) -> None:
        take, waves, size = self.watched.take, self.launch.waves_in_workgroup, self.launch.shared.lds_size
        for first in range(0, len(states), waves):
            cells, log = Cells.at(take(Cells.record_size)), read_log.ReadLog.at(take(read_log.ReadLog.record_size))
            cells.planes, cells.stride = take(lds_planes(waves) * plane_bytes(size)), plane_bytes(size)
            cells.size, cells.used, cells.shift = size, 1, FIRST_SHIFT
            log.entries, log.waves = take(waves * read_log.ENTRIES_A_WAVE * read_log.ENTRY_BYTES), waves
            log.reads, log.stores = take(self.watched.clock_bytes), take(self.watched.clock_bytes)
            sync_words = take((SYNC_WORDS + 1) * self.watched.clock_bytes)
            for state in states[first : first + waves]:
                state.lds_cells, state.read_log = ctypes.addressof(cells), ctypes.addressof(log)
                state.sync_words = sync_words
        group, half = ClusterRaces.at(take(ClusterRaces.record_size)), self.watched.clock_bytes // 2
        group.written_back, group.spare = take(half), take(half)
        for index, state in enumerate(states):
            if self._is_split or index % waves == 0:
                near = NearCache.at(take(NearCache.record_size))
                near.seen = take(half)
            state.group, state.near_cache, state.writing_back = (
                ctypes.addressof(group),
                ctypes.addressof(near),
                take(half),
            )

    @cached_property
    def _roles(self) -> NDArray[np.uint32]:
        return np.frombuffer(ctypes.string_at(self._state.roles, 4 * (len(self.sites) + 1)), np.uint32)

    @cached_property
    def _explainer(self) -> Explainer:
        return Explainer(self.watched, self.seat, self._roles.tolist())

    def _is_idle(self, hit: Any) -> bool:
        if not hit.may_be_idle:
            return False
        return ctypes.string_at(self._state.heeded_loads + (hit.other_site if hit.stores else hit.site), 1) == b"\0"

    def _reads_new_slab(self, hit: Any) -> bool:
        """ROCm's allocator invalidates nothing before it reads a new slab's header, which no cache can hold yet."""
        if hit.problem != Encounter.IN_CACHE:
            return False
        code = self.launch.dispatch.kernel.code_object
        return all(code.is_allocator(self.sites[site].pc) for site in (hit.site, hit.other_site))

    def describe(self, hit: Any) -> Finding | None:
        if hit.problem >= Encounter.TAKEN_FOR_FLAG or self._is_idle(hit) or self._reads_new_slab(hit):
            return None
        finding = self._explainer.explain(hit)
        # A copy that is never waited for also races with loads that happened to run before it. That is one fault.
        pair = frozenset((finding.pc, finding.other_pc))
        if pair not in self._symptoms or (self._symptoms[pair].finding.kind, finding.kind) == ("race", "missing-wait"):
            self._symptoms[pair] = Symptom(finding, hit)
        return finding

    def conclude(self, hazards: Hazards) -> Hazards:
        findings, roles = hazards.findings, self._roles
        if self._state.room_used > _KEPT_ROOM:
            self.watched.stock.discard("cells")
        if symptoms := self._symptoms:
            pairs = ((each, frozenset((each.pc, each.other_pc))) for each in findings)
            kept = [
                symptoms[pair].finding if pair in symptoms and each.kind == "race" else each for each, pair in pairs
            ]
            findings = in_place(kept, self._explainer.causes(list(symptoms.values())))
        sites = np.flatnonzero(roles & Role.POLLS.value).tolist()
        sites += [
            site for hit in self.hits if hit.problem >= Encounter.TAKEN_FOR_FLAG for site in (hit.site, hit.other_site)
        ]
        flag_accesses = frozenset((self.launch.number, self.sites[site].pc) for site in sites)
        return Hazards(findings, (*hazards.omitted, *self._taken_for_flags()), flag_accesses)

    def _taken_for_flags(self) -> list[str]:
        """A note on the accesses that would race if they were not atomic."""
        hits = (hit for hit in self.hits if hit.problem == Encounter.TAKEN_FOR_FLAG)
        pairs = {tuple(sorted((self.sites[hit.site].pc, self.sites[hit.other_site].pc))) for hit in hits}
        listed = ", ".join(f"{first:#x} with {second:#x}" for first, second in sorted(pairs))
        name = self.launch.dispatch.kernel.title
        note = f"In {name}, these pcs were taken to share a flag, and race unless they are atomic: {listed}."
        return [note] if pairs else []
