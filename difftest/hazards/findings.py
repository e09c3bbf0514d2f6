"""Puts hits into words."""

from typing import Any

from difftest.errors import UnsupportedError
from difftest.hazards.footprint import SCALAR_FAMILIES, footprint_of, registers
from difftest.hazards.monitor import WatchedLaunch
from difftest.hazards.native.hits import Problem
from difftest.hazards.native.uninitialized import CAUSE_BITS, REGISTER_BITS, Cause
from difftest.hazards.queues import Queue, wait_text
from difftest.hazards.wait_states import Shortfall
from difftest.isa.instruction import Kind
from difftest.isa.registers import register_name
from difftest.machine.instrumentation import Placed
from difftest.machine.outcome import Finding, FindingKind
from difftest.state.records import FIRST_AGPR, FIRST_VECTOR_ID, SCALAR_REGISTERS, SCC_REGISTER
from difftest.trace.header import Region
from difftest.wording import count, ranges, wave_name
from difftest.workload.model import Dim3

_LONGEST_NOP = 8  # wait states; every CDNA allows this many
_OF_FLAGS = (Problem.TAKEN_FOR_FLAG, Problem.SHARED_WORD)
_SINKS = {
    Problem.UNSET_ADDRESS: "the address, or which lanes take part,",
    Problem.UNSET_DATA: "the stored data",
    Problem.UNSET_CONTROL: "which way the wave goes",
}


class Narrator:
    def __init__(self, watched: WatchedLaunch) -> None:
        self._watched, self._launch = watched, watched.launch
        self._target = self._launch.dispatch.kernel.code_object.target
        self._sites, self._wait_states = watched.instrument.sites, watched.instrument.wait_states

    def flag_accesses(self) -> set[tuple[int, int]]:
        hits = (hit for hit in self._watched.hits if hit.problem in _OF_FLAGS)
        sites = [*self._watched.polling_sites, *(site for hit in hits for site in (hit.site, hit.other_site))]
        return {(self._launch.number, self._sites[site].pc) for site in sites}

    def taken_for_flags(self) -> list[str]:
        """A note on the accesses that would race if they were not atomic."""
        hits = (hit for hit in self._watched.hits if hit.problem == Problem.TAKEN_FOR_FLAG)
        pairs = {tuple(sorted((self._sites[hit.site].pc, self._sites[hit.other_site].pc))) for hit in hits}
        listed = ", ".join(f"{first:#x} with {second:#x}" for first, second in sorted(pairs))
        name = self._launch.dispatch.kernel.name
        note = f"In {name}, these pcs were taken to share a flag, and race unless they are atomic: {listed}."
        return [note] if pairs else []

    def findings(self) -> list[Finding]:
        """One for each pair of instructions."""
        hits = self._watched.hits
        found: dict[object, Finding] = {}
        for hit in hits:
            if hit.problem not in (Problem.EDGE, *_OF_FLAGS):
                # A copy that is never waited for also races with loads that happened to run before it.
                finding = self._describe(hit)
                key = finding.kind.replace("missing-wait", "race"), frozenset((finding.pc, finding.other_pc))
                is_better = hit.problem == Problem.UNSET_ADDRESS or finding.kind == "missing-wait"
                if key not in found or (is_better and found[key].kind != "missing-wait"):
                    found[key] = finding
        edges = {(hit.other_site, hit.site): hit for hit in hits if hit.problem == Problem.EDGE}
        for edge, shortfall in self._wait_states.shortfalls(edges) if self._target.software_wait_states else ():
            found.setdefault((shortfall.first.pc, shortfall.second.pc), self._too_close(edges[edge], shortfall))
        # A load that races may have run before the store here, and then what it read says nothing more.
        racing = {pc for each in found.values() if each.other_wave is not None for pc in (each.pc, each.other_pc)}
        return [each for each in found.values() if each.kind != "uninitialized" or each.other_pc not in racing]

    def _describe(self, hit: Any) -> Finding:
        match hit.problem:
            case Problem.EARLY_READ | Problem.EARLY_WRITE:
                return self._early_use(hit)
            case Problem.LDS_CONFLICT:
                return self._lds_conflict(hit)
            case Problem.GLOBAL_CONFLICT:
                return self._global_conflict(hit)
            case Problem.LDS_OVERRUN | Problem.SCRATCH_OVERRUN:
                return self._overrun(hit)
            case Problem.TOO_LONG:
                raise UnsupportedError("hazards cannot be checked in a dispatch of over 2 ** 32 memory instructions")
        return self._unset(hit)

    # Names.

    def _wave(self, cluster: int, index: int) -> tuple[Dim3, int]:
        launch = self._launch
        (width, height, _), (member, wave) = launch.shared.grid, divmod(index, launch.waves_in_workgroup)
        ids = cluster % width, cluster // width % height, cluster // (width * height)
        x, y, z = (ids[axis] * launch.dispatch.cluster[axis] + launch.places[member][axis] for axis in range(3))
        return (x, y, z), wave

    def _text(self, placed: Placed) -> str:
        return self._launch.translation.text_at(placed.pc, placed.context.mode)

    def _quoted(self, placed: Placed) -> str:
        return f"`{self._text(placed)}` at pc {placed.pc:#x}"

    def _register(self, number: int) -> str:
        if number < FIRST_VECTOR_ID:
            if number >= SCC_REGISTER:
                return "scc" if number < SCALAR_REGISTERS else "its result"
            return register_name(Kind.SGPR, number, self._target)
        number -= FIRST_VECTOR_ID
        is_agpr = self._target.accumulators and number >= FIRST_AGPR
        return register_name(Kind.AGPR if is_agpr else Kind.VGPR, number - FIRST_AGPR * is_agpr, self._target)

    def _lanes(self, hit: Any, placed: Placed) -> tuple[int, ...]:
        is_scalar = footprint_of(placed.code, placed.context).instruction.family in SCALAR_FAMILIES
        return () if is_scalar else tuple(lane for lane in range(self._launch.lanes) if hit.lanes >> lane & 1)

    def _wait(self, hit: Any, pending: int) -> str:
        return f"`{wait_text(Queue(hit.queue), self._target, pending)}`"

    def _finding(
        self,
        hit: Any,
        kind: FindingKind,
        message: str,
        cure: str,
        pair: tuple[Placed, Placed] | None = None,
        **more: Any,
    ) -> Finding:
        other, placed = pair or (self._sites.get(hit.other_site), self._sites[hit.site])
        workgroup, wave = self._wave(hit.cluster, hit.wave)
        lanes = self._lanes(hit, placed)
        return Finding(
            kind=kind,
            message=f"in {'lanes' if lanes[1:] else 'lane'} {ranges(lanes)}, {message}" if lanes else message,
            cure=cure,
            dispatch=self._launch.number,
            workgroup=workgroup,
            wave=wave,
            step=hit.steps - placed.remaining,
            pc=placed.pc,
            instruction=self._text(placed),
            other_pc=other.pc if other else None,
            other_instruction=self._text(other) if other else None,
            lanes=lanes,
            **more,
        )

    # Each kind of hit.

    def _early_use(self, hit: Any) -> Finding:
        verb = "read" if hit.problem == Problem.EARLY_READ else "overwritten"
        load = self._quoted(self._sites[hit.other_site])
        message = f"{self._register(hit.register)} is {verb} while {load} may still be loading it"
        return self._finding(hit, "missing-wait", message, f"put {self._wait(hit, hit.later)} before it")

    def _conflict(self, hit: Any, kind: FindingKind, place: str, cluster: int, cure: str) -> Finding:
        workgroup, wave = self._wave(cluster, hit.other_wave)
        is_own = (cluster, hit.other_wave) == (hit.cluster, hit.wave)
        who = "the same wave" if is_own else f"wave {wave}" if cluster == hit.cluster else wave_name(0, workgroup, wave)
        verb, other_verb = "written" if hit.stores else "read", "writing" if hit.other_stores else "reading"
        message = f"{place} is {verb} while {self._quoted(self._sites[hit.other_site])} in {who} may be {other_verb} it"
        return self._finding(
            hit, kind, message, cure, other_workgroup=workgroup, other_wave=wave, addresses=(hit.address,)
        )

    def _lds_conflict(self, hit: Any) -> Finding:
        other, is_own = f"pc {self._sites[hit.other_site].pc:#x}", hit.other_wave == hit.wave
        is_copy = hit.queue != Queue.LDS
        is_unawaited = hit.other_stores and (is_own or (is_copy and (hit.is_pending or hit.is_announced)))
        if is_own:
            cure = f"put {self._wait(hit, hit.later)} before it"
        elif hit.is_announced:
            cure = f"put {self._wait(hit, 0)} before the barrier that follows {other}"
        else:
            cure = f"put {f'{self._wait(hit, 0)} and ' * hit.is_pending}a barrier between the two"
        place = f"LDS {_bytes(hit.address, hit.size)}"
        return self._conflict(hit, "missing-wait" if is_unawaited else "race", place, hit.cluster, cure)

    def _global_conflict(self, hit: Any) -> Finding:
        region = max((each for each in self._launch.space.regions if each.address <= hit.address), key=_address)
        if hit.other_cluster == hit.cluster:
            cure = "put a barrier between the two"
        elif hit.is_announced:
            cure = f"put {self._wait(hit, 0)}, and a barrier if another wave signals, before the flag is set"
        else:
            cure = "give each workgroup its own bytes, use atomics, or order the two through a flag"
        place = f"{region.name} {_bytes(hit.address - region.address, hit.size)}"
        return self._conflict(hit, "race", place, hit.other_cluster, cure)

    def _overrun(self, hit: Any) -> Finding:
        run, is_lds = self._watched.run, hit.problem == Problem.LDS_OVERRUN
        space, size = ("LDS", run.lds_size) if is_lds else ("scratch", run.scratch_size)
        verb = "store" if hit.stores else "load"
        message = f"a {verb} of {space} {_bytes(hit.address, hit.size)} reaches past the kernel's {count(size, 'byte')}"
        cure = f"correct the address, or ask for more {space}"
        return self._finding(hit, "out-of-bounds", message, cure, addresses=(hit.address,))

    def _unset(self, hit: Any) -> Finding:
        register = self._register(hit.origin & registers(0, REGISTER_BITS))
        source = "it" if hit.other_site == hit.site else self._quoted(self._sites[hit.other_site])
        origin, cure = {
            Cause.READ_REGISTER: (
                f"{register}, which was never written when {source} read it",
                f"set {register} first",
            ),
            Cause.WROTE_PART: (
                f"the part of {register} that {source} left unwritten",
                f"write all of {register}, under an EXEC that has every lane that reads it",
            ),
            Cause.READ_MEMORY: (
                f"memory that held no written value when {source} read it",
                "write that memory first, or mask what is read from it",
            ),
        }[Cause(hit.origin >> REGISTER_BITS & registers(0, CAUSE_BITS))]
        addresses = (hit.address,) * (hit.problem == Problem.UNSET_DATA)
        return self._finding(
            hit, "uninitialized", f"{_SINKS[hit.problem]} depends on {origin}", cure, addresses=addresses
        )

    def _too_close(self, hit: Any, shortfall: Shortfall) -> Finding:
        first, second, shared, needed, present = shortfall
        register = self._register((shared & -shared).bit_length() - 1)
        message = (
            f"it needs {count(needed, 'wait state')} after {self._quoted(first)}, for {register}, and has {present}"
        )
        nops = "; ".join(f"s_nop {min(left, _LONGEST_NOP) - 1}" for left in range(needed - present, 0, -_LONGEST_NOP))
        return self._finding(hit, "wait-states", message, f"put `{nops}` before it", (first, second))


def _address(region: Region) -> int:
    return region.address


def _bytes(first: int, size: int) -> str:
    return f"byte {first:#x}" if size == 1 else f"[{first:#x}, {first + size:#x})"
