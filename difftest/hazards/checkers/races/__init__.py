"""Two accesses to a byte, of which one writes it and neither is known to be complete when the other is issued."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from difftest.hazards.checkers import Checker
from difftest.hazards.checkers.races import global_memory, idle_loads, lds, read_log
from difftest.hazards.checkers.races.cells import FIRST_SHIFT, Cells, lds_planes, plane_bytes
from difftest.hazards.checkers.races.flags import Role
from difftest.hazards.checkers.races.state import SYNC_WORDS, Encounter, LaunchRaces, WaveRaces
from difftest.hazards.findings import byte_range
from difftest.hazards.native.accesses import WaveAccess
from difftest.hazards.native.clocks import ROW_BYTES
from difftest.hazards.native.shadow import SITE_BITS, Marker, Shadow, Trait
from difftest.jit.control import when
from difftest.machine.outcome import Finding, Hazards
from difftest.semantics.facts import Queue
from difftest.state.hooks import Space
from difftest.state.records import WaveRecord
from difftest.wording import wave_name


class Races(Checker):
    wave_state, launch_state, knows_written = WaveRaces, LaunchRaces, True

    @staticmethod
    def started(shadow: Shadow) -> None:
        WaveRaces(shadow.state).horizon = 0
        idle_loads.start_wave(shadow)
        with when(WaveRecord(shadow.real).index == 0):
            lds.forget_writes(shadow)

    @staticmethod
    def before(shadow: Shadow, mark: Marker) -> None:
        with when(shadow.has(Trait.MEETS_GRID), likely=False):
            global_memory.arrive_at_grid(shadow)

    @staticmethod
    def issued(shadow: Shadow, mark: Marker) -> None:
        with when(shadow.has(Trait.MEETS_GRID), likely=False):
            global_memory.leave_grid(shadow)

    @staticmethod
    def accessed(shadow: Shadow, access: WaveAccess) -> None:
        if access.space is Space.SCRATCH:
            return
        if access.stores:
            idle_loads.note_store(shadow)
        with when(~shadow.has(Trait.ATOMIC) | access.stores):  # an atomic is judged by its store
            (lds if access.space is Space.LDS else global_memory).check(shadow, access)

    def prepare(self, state: Any) -> None:
        self._state, watched, space = state, self.watched, self.launch.space
        state.number = self.launch.number + 1
        state.released = watched.take(self.launch.clusters * watched.waves * ROW_BYTES)
        state.roles = watched.take(4 << SITE_BITS)
        state.heeded_loads = watched.take(1 << SITE_BITS)
        state.releases_issued = self.target.barrier_releases_stores
        state.releases_plainly = not self.target.write_back_fences
        room = global_memory.room_for_cells(len(space.writable), space.writable_bytes)
        state.room[:] = watched.reserve(room), watched.reserve(room, huge_pages=True)

    def mapped(self, extent: Any) -> None:
        room = self.watched.reserve(global_memory.room_for_cells(1, extent.writable))
        global_memory.place_cells(extent, room, self._state.number)

    def attach(self, states: Sequence[Any]) -> None:
        take, waves, size = self.watched.take, self.launch.waves_in_workgroup, self.launch.shared.lds_size
        for first in range(0, len(states), waves):
            cells, log = Cells.at(take(Cells.record_size)), read_log.ReadLog.at(take(read_log.ReadLog.record_size))
            cells.planes, cells.stride = take(lds_planes(waves) * plane_bytes(size)), plane_bytes(size)
            cells.size, cells.used, cells.shift = size, 1, FIRST_SHIFT
            log.entries, log.waves = take(waves * read_log.ENTRIES_A_WAVE * read_log.LoggedRead.record_size), waves
            log.reads, log.stores = take(self.watched.clock_bytes), take(self.watched.clock_bytes)
            sync_words = take((SYNC_WORDS + 1) * self.watched.clock_bytes)
            for state in states[first : first + waves]:
                state.lds_cells, state.read_log = ctypes.addressof(cells), ctypes.addressof(log)
                state.sync_words = sync_words

    def _is_idle(self, hit: Any) -> bool:
        if hit.problem != Encounter.IN_GLOBAL_MEMORY or (hit.stores and hit.other_stores):
            return False
        return ctypes.string_at(self._state.heeded_loads + (hit.other_site if hit.stores else hit.site), 1) == b"\0"

    def describe(self, hit: Any) -> Finding | None:
        if self._is_idle(hit):
            return None
        if hit.problem == Encounter.IN_LDS:
            return self._in_lds(hit)
        return self._in_global_memory(hit) if hit.problem == Encounter.IN_GLOBAL_MEMORY else None

    def conclude(self, hazards: Hazards) -> Hazards:
        """A copy that is never waited for also races with loads that happened to run before it. That is one fault."""
        waits = {
            frozenset((each.pc, each.other_pc)): each for each in hazards.findings[::-1] if each.kind == "missing-wait"
        }
        findings = (
            waits.get(frozenset((each.pc, each.other_pc)), each) if each.kind == "race" else each
            for each in hazards.findings
        )
        roles = np.frombuffer(ctypes.string_at(self._state.roles, 4 * (len(self.sites) + 1)), np.uint32)
        sites = np.flatnonzero(roles & Role.POLLS.value).tolist()
        sites += [
            site for hit in self.hits if hit.problem >= Encounter.TAKEN_FOR_FLAG for site in (hit.site, hit.other_site)
        ]
        flag_accesses = frozenset((self.launch.number, self.sites[site].pc) for site in sites)
        return Hazards(tuple(findings), (*hazards.omitted, *self._taken_for_flags()), flag_accesses)

    def _taken_for_flags(self) -> list[str]:
        """A note on the accesses that would race if they were not atomic."""
        hits = (hit for hit in self.hits if hit.problem == Encounter.TAKEN_FOR_FLAG)
        pairs = {tuple(sorted((self.sites[hit.site].pc, self.sites[hit.other_site].pc))) for hit in hits}
        listed = ", ".join(f"{first:#x} with {second:#x}" for first, second in sorted(pairs))
        name = self.launch.dispatch.kernel.title
        note = f"In {name}, these pcs were taken to share a flag, and race unless they are atomic: {listed}."
        return [note] if pairs else []

    def _conflict(self, hit: Any, kind: str, place: str, cluster: int, cure: str) -> Finding:
        workgroup, wave = self.wave(cluster, hit.other_wave)
        is_own = (cluster, hit.other_wave) == (hit.cluster, hit.wave)
        who = "the same wave" if is_own else f"wave {wave}" if cluster == hit.cluster else wave_name(0, workgroup, wave)
        verb, other_verb = "written" if hit.stores else "read", "writing" if hit.other_stores else "reading"
        message = f"{place} is {verb} while {self.quoted(self.sites[hit.other_site])} in {who} may be {other_verb} it"
        return self.finding(
            hit, kind, message, cure, other_workgroup=workgroup, other_wave=wave, addresses=(hit.address,)
        )

    def _in_lds(self, hit: Any) -> Finding:
        other, is_own = f"pc {self.sites[hit.other_site].pc:#x}", hit.other_wave == hit.wave
        is_copy = hit.queue != Queue.LDS
        is_unawaited = hit.other_stores and (is_own or (is_copy and (hit.is_pending or hit.is_announced)))
        if is_own:
            cure = f"put {self.wait(hit, hit.later)} before it"
        elif hit.is_announced:
            cure = f"put {self.wait(hit, 0)} before the barrier that follows {other}"
        else:
            cure = f"put {f'{self.wait(hit, 0)} and ' * hit.is_pending}a barrier between the two"
        place = f"LDS {byte_range(hit.address, hit.size)}"
        return self._conflict(hit, "missing-wait" if is_unawaited else "race", place, hit.cluster, cure)

    def _in_global_memory(self, hit: Any) -> Finding:
        region = self.launch.space.tree.below(hit.address).region
        if hit.other_cluster == hit.cluster:
            cure = "put a barrier between the two"
        elif hit.is_announced:
            cure = f"put {self.wait(hit, 0)}, and a barrier if another wave signals, before the flag is set"
        else:
            cure = "give each workgroup its own bytes, use atomics, or order the two through a flag"
        place = f"{region.name} {byte_range(hit.address - region.address, hit.size)}"
        return self._conflict(hit, "race", place, hit.other_cluster, cure)
