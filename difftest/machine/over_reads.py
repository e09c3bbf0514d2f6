"""Collects the loads that reached a little outside a buffer, and makes one finding for each buffer."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from difftest.machine.launch import ResidentCluster, ResidentLaunch
from difftest.machine.outcome import Finding, Use
from difftest.semantics.catalog import facts_of
from difftest.semantics.facts import Action
from difftest.state.over_reads import OverRead
from difftest.trace.regions import relative
from difftest.wording import count, in_lanes
from difftest.workload.model import Dim3

_USES: dict[Use, str] = {
    "used": "the kernel uses those bytes",
    "unused": "the kernel never uses those bytes",
    "unknown": "difftest did not establish whether the kernel uses those bytes",
}


class _Sighting(NamedTuple):
    """The least is the same with any number of threads."""

    cluster: int
    step: int
    workgroup: Dim3
    wave: int
    pc: int
    mode: int
    lanes: int
    address: int


class OverReads:
    def __init__(self, launch: ResidentLaunch) -> None:
        self._launch = launch
        self.is_cut_short = False  # so a use may have been yet to come
        self._first: dict[int, dict[int, _Sighting]] = defaultdict(dict)  # by the buffer's address, and by pc
        self._reach: dict[tuple[int, int], int] = defaultdict(int)  # likewise

    def __bool__(self) -> bool:
        return bool(self._first)

    def collect(self, cluster: ResidentCluster) -> None:
        """Empties the cluster's log."""
        for index in range(cluster.state.over_read_count):
            read = OverRead.at(cluster.state.over_reads + index * OverRead.record_size)
            site = self._launch.translation.site_of(read.record)
            assert site is not None
            place = read.cluster, read.steps - site.remaining, tuple(read.workgroup), read.wave
            seen, first = _Sighting(*place, site.pc, site.mode, read.lanes, read.address), self._first[read.start]
            first[site.pc] = min(seen, first.get(site.pc, seen))
            self._reach[read.start, site.pc] = max(self._reach[read.start, site.pc], read.reach)
        cluster.state.over_read_count = 0

    def _beyond_updated_word(self, start: int) -> dict[int, _Sighting]:
        """An atomic may take in the whole word at a buffer's edge, and so may the load that gives it its guess."""
        first, text_at = self._first[start], self._launch.translation.text_at
        atomics = (pc for pc, seen in first.items() if facts_of(text_at(pc, seen.mode)).action is Action.ATOMIC)
        excused = max((self._reach[start, pc] for pc in atomics), default=0)
        return {pc: seen for pc, seen in first.items() if self._reach[start, pc] > excused}

    def findings(self, used_loads: Collection[int], others: Use) -> Iterator[Finding]:
        """`used_loads` has the pcs of loads whose unwritten bytes had an effect. `others` goes for the rest."""
        for start in sorted(self._first):
            if not (first := self._beyond_updated_word(start)):
                continue
            reach = max(self._reach[start, pc] for pc in first)
            seen = min(first.values(), key=lambda each: (each.pc not in used_loads, each))
            use = "used" if seen.pc in used_loads else "unknown" if self.is_cut_short else others
            region = self._launch.space.tree.below(start).region
            lanes = tuple(lane for lane in range(self._launch.lanes) if seen.lanes >> lane & 1)
            place = f"at {relative(region, seen.address)}, of {region.size:#x} bytes"
            extent = f"{count(len(first), 'instruction')} read{'s' * (len(first) == 1)}"
            extent += f" up to {count(reach, 'byte')} outside it"
            cure = "mask the load, or make the buffer larger"
            yield Finding(
                kind="out-of-bounds",
                message=in_lanes(lanes, f"a load reaches outside its buffer, {place}; {extent}, and {_USES[use]}"),
                cure=cure + "; if this is intended, give `--allow over-read`" * (use != "used"),
                over_read=use,
                dispatch=self._launch.number,
                workgroup=seen.workgroup,
                wave=seen.wave,
                step=seen.step,
                pc=seen.pc,
                instruction=self._launch.translation.text_at(seen.pc, seen.mode),
                lanes=lanes,
                addresses=(seen.address,),
            )
