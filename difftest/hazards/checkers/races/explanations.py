"""Puts races into words, and finds those that one change would cure."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from difftest.hazards.caches import Cache, held_in, hierarchy_of
from difftest.hazards.causes import Group, Symptom, by_key, by_wait, joined
from difftest.hazards.checkers.races.flags import Role
from difftest.hazards.checkers.races.state import Encounter, Lack
from difftest.hazards.findings import Narrator, byte_range
from difftest.hazards.footprint import footprint_of
from difftest.hazards.queues import queue_of, wait_text
from difftest.hazards.watched import WatchedLaunch
from difftest.isa.decoder import UndecodableError
from difftest.machine.outcome import Finding
from difftest.semantics.catalog import facts_of
from difftest.semantics.facts import Action, Queue
from difftest.wording import wave_name

_VECTOR_CACHES = Cache.NEAR | Cache.FAR
_PAST_ALL_CODE = 1 << 64


def _is_own(hit: Any) -> bool:
    return bool(hit.problem == Encounter.IN_LDS and hit.other_wave == hit.wave)


def _lacks_barrier(hit: Any) -> bool:
    if hit.problem == Encounter.IN_LDS:
        return not (_is_own(hit) or hit.is_announced)
    return bool(hit.problem == Encounter.IN_GLOBAL_MEMORY and hit.other_cluster == hit.cluster)


class Explainer(Narrator):
    def __init__(self, watched: WatchedLaunch, seat: int, roles: Sequence[int]) -> None:
        super().__init__(watched, seat)
        self._roles, self._hierarchy = roles, hierarchy_of(self.target)
        self._barrier_after = cache(self._find_barrier_after)

    def explain(self, hit: Any) -> Finding:
        is_in_lds, other = hit.problem == Encounter.IN_LDS, self.quoted(self.sites[hit.other_site])
        cluster = hit.cluster if is_in_lds else hit.other_cluster
        workgroup, wave = self.wave(cluster, hit.other_wave)
        is_near = workgroup == self.wave(hit.cluster, hit.wave)[0]
        who = "the same wave" if _is_own(hit) else f"wave {wave}" if is_near else wave_name(0, workgroup, wave)
        verb, other_verb = "written" if hit.stores else "read", "writing" if hit.other_stores else "reading"
        kind, message = "race", f"{self._place(hit)} is {verb} while {other} in {who} may be {other_verb} it"
        if is_in_lds:
            is_copy, cure = hit.queue != Queue.LDS and not self._is_overtaken(hit), self._lds_cure(hit)
            if hit.other_stores and (_is_own(hit) or (is_copy and (hit.is_pending or hit.is_announced))):
                kind = "missing-wait"
        elif hit.problem == Encounter.IN_CACHE:
            message = f"{self._place(hit)} is {verb}, but a cache may hide what {other} in {who} wrote there"
            cure = self._scope_cure(hit) or self._cache_cure(hit)
        else:
            cure = self._scope_cure(hit) or self._global_cure(hit)
        return self.finding(
            hit, kind, message, cure, other_workgroup=workgroup, other_wave=wave, addresses=(hit.address,)
        )

    def _place(self, hit: Any) -> str:
        if hit.problem == Encounter.IN_LDS:
            return f"LDS {byte_range(hit.address, hit.size)}"
        region = self.launch.space.tree.below(hit.address).region
        return f"{region.name} {byte_range(hit.address - region.address, hit.size)}"

    def _lds_cure(self, hit: Any) -> str:
        if _is_own(hit):
            return f"put {self.wait(hit, hit.later)} before it"
        if hit.is_announced:
            return f"put {self.wait(hit, 0)} before the barrier that follows pc {self.sites[hit.other_site].pc:#x}"
        return f"put {self._wait_before_barrier(hit)}a barrier between the two"

    def _is_overtaken(self, hit: Any) -> bool:
        """Whether the other wave has run ahead, to an instruction that comes later in the code."""
        return _lacks_barrier(hit) and self._position(hit, hit.site) < self._position(hit, hit.other_site)

    def _wait_before_barrier(self, hit: Any) -> str:
        """For the access that comes first in the code."""
        if hit.problem == Encounter.IN_LDS and self._is_overtaken(hit):
            footprint = footprint_of(self.sites[hit.site].code, self.sites[hit.site].context)
            queue = queue_of(footprint.instruction, self.target, bool(footprint.writes))
            return f"`{wait_text(Queue.LDS if footprint.facts.space == 'flat' else queue, self.target, 0)}` and "
        return f"{self.wait(hit, 0)} and " if hit.is_pending else ""

    def _global_cure(self, hit: Any) -> str:
        if hit.other_cluster == hit.cluster:
            return "put a barrier between the two"
        if hit.is_announced:
            return f"put {self.wait(hit, 0)}, and a barrier if another wave signals, before the flag is set"
        return "give each workgroup its own bytes, use atomics, or order the two through a flag"

    def _scope_cure(self, hit: Any) -> str:
        """For a flag, or a word of atomics, that only some caches would see."""
        accesses = {hit.site: hit.stores, hit.other_site: hit.other_stores}
        is_meant = all(self._roles[site] & Role.SCOPED for site in accesses) or any(
            self._roles[site] & Role.POLLS and not stores for site, stores in accesses.items()
        )
        if not is_meant or hit.other_cluster == hit.cluster or hit.value & Lack.WRITE_BACK:
            return ""
        marks = []
        for site, stores in accesses.items():
            placed, mark = self.sites[site], self._mark(site, stores)
            if mark and held_in(footprint_of(placed.code, placed.context), self.target):
                marks.append(f"the {'store' if stores else 'load'} at pc {placed.pc:#x} `{mark}`")
        return f"mark {' and '.join(marks)}, so that it has the scope of the device" if marks else ""

    def _mark(self, site: int, stores: bool) -> str:
        placed = self.sites[site]
        if footprint_of(placed.code, placed.context).facts.is_scalar and not self._hierarchy.scopes_atomics:
            return "glc dlc" if "dlc" in self._hierarchy.load_mark else "glc"
        return self._hierarchy.store_mark if stores else self._hierarchy.load_mark

    def _cache_cure(self, hit: Any) -> str:
        is_remote, cures = hit.other_cluster != hit.cluster, []
        if hit.value & Lack.WAIT:
            cures.append(f"put {self.wait(hit, 0)} after the store, before the barrier or the flag")
        if hit.value & Lack.WRITE_BACK:
            write_back = "s_dcache_wb" if hit.queue == Queue.SCALAR else self._hierarchy.write_back
            cures.append(
                f"put `{write_back}` and then {self.wait(hit, 0)} before the flag is set, "
                f"or mark the store `{self._mark(hit.other_site, True)}`"
            )
        stale = [self._hierarchy.invalidates[Cache(hit.value & _VECTOR_CACHES)]] if hit.value & _VECTOR_CACHES else []
        if stale := stale + ["`s_dcache_inv`"] * bool(hit.value & Cache.SCALAR):
            place = "after the flag is read" if is_remote else "after the barrier or the flag"
            if is_remote and hit.value & Cache.NEAR and self.launch.dispatch.kernel.descriptor.spans_compute_units:
                place += ", in each wave that loads"
            cures.append(f"put {' and '.join(stale)} {place}, or mark the load `{self._mark(hit.site, False)}`")
        return "; and ".join(cures)

    def causes(self, symptoms: Sequence[Symptom]) -> Iterator[tuple[Group, Finding]]:
        own = [each for each in symptoms if _is_own(each.hit)]
        unseparated = [each for each in symptoms if _lacks_barrier(each.hit)]
        groups = [
            (group, self._barrier_cure(group))
            for alike in by_key(unseparated, lambda each: (each.finding.kind, each.hit.register))
            for group in self._by_barrier(alike)
        ]
        rest = (each for each in symptoms if not (_is_own(each.hit) or _lacks_barrier(each.hit)))
        groups += [(group, "") for group in by_key(rest, self._change)]
        for group, cure in groups:
            # A wait that other waves need for a copy also serves the wave that made it.
            awaited = {each.finding.other_pc for each in group if each.finding.kind == "missing-wait"}
            group += [each for each in own if each.finding.other_pc in awaited]
            own = [each for each in own if each.finding.other_pc not in awaited]
            yield group, joined(group, cure)
        yield from by_wait(self, own)

    def _change(self, symptom: Symptom) -> tuple[object, ...]:
        finding, hit = symptom
        if hit.problem == Encounter.IN_LDS:
            return finding.kind, hit.queue, self._barrier_after(self.sites[hit.other_site].pc)
        return finding.cure, self.launch.space.tree.below(hit.address).address * (hit.problem != Encounter.IN_CACHE)

    def _find_barrier_after(self, pc: int) -> int | None:
        kernel = self.launch.dispatch.kernel
        end = kernel.code_object.text_address + len(kernel.code_object.text)
        try:
            while pc < end:
                instruction = kernel.instruction_at(pc)
                if facts_of(instruction).action in (Action.BARRIER, Action.SIGNAL):
                    return pc
                pc += instruction.size
        except UndecodableError:
            pass
        return None

    def _position(self, hit: Any, site: int) -> int:
        """Where an instruction lies, going round from the last barrier that the wave passed."""
        pc, barrier = self.sites[site].pc, self.sites.get(hit.register)
        return pc + _PAST_ALL_CODE * bool(barrier and pc < barrier.pc)

    def _span(self, symptom: Symptom) -> tuple[int, ...]:
        hit = symptom.hit
        return tuple(sorted(self._position(hit, site) for site in (hit.site, hit.other_site)))

    def _by_barrier(self, symptoms: Group) -> list[Group]:
        """The fewest barriers that come between the two instructions of every pair."""
        barrier_of, place = dict[tuple[int, ...], int](), -1
        for first, last in sorted(map(self._span, symptoms), key=lambda span: span[::-1]):
            if first != last and place <= first:
                place = last
            barrier_of[first, last] = place if first != last else -first
        return by_key(symptoms, lambda each: barrier_of[self._span(each)])

    def _barrier_cure(self, group: Group) -> str:
        place = min(self._span(each)[1] for each in group) % _PAST_ALL_CODE
        waits = dict.fromkeys(self._wait_before_barrier(each.hit) for each in group)
        return f"put {''.join(waits)}a barrier before pc {place:#x}"
