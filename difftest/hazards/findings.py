"""The names and phrases from which checkers make their findings."""

from functools import cached_property
from typing import Any

from difftest.hazards.footprint import SCALAR_FAMILIES, footprint_of
from difftest.hazards.queues import wait_text
from difftest.hazards.watched import WatchedLaunch
from difftest.machine.instrumentation import Placed
from difftest.machine.lowering import register_names
from difftest.machine.outcome import Finding
from difftest.semantics.facts import Queue
from difftest.wording import in_lanes
from difftest.workload.model import Dim3


class Narrator:
    def __init__(self, watched: WatchedLaunch, seat: int) -> None:
        self.watched, self.seat = watched, seat
        self.launch, self.sites, self.target = watched.launch, watched.sites, watched.target

    @cached_property
    def hits(self) -> list[Any]:
        """This checker's, once the launch has ended."""
        return [hit for hit in self.watched.hits() if hit.seat == self.seat]

    def finding(
        self, hit: Any, kind: str, message: str, cure: str, pair: tuple[Placed, Placed] | None = None, **more: Any
    ) -> Finding:
        """At the hit's instructions, unless `pair` gives an earlier and a later one."""
        other, placed = pair or (self.sites.get(hit.other_site), self.sites[hit.site])
        workgroup, wave = self.wave(hit.cluster, hit.wave)
        is_scalar = footprint_of(placed.code, placed.context).instruction.family in SCALAR_FAMILIES
        lanes = () if is_scalar else tuple(lane for lane in range(self.launch.lanes) if hit.lanes >> lane & 1)
        return Finding(
            kind=kind,
            message=in_lanes(lanes, message),
            cure=cure,
            dispatch=self.launch.number,
            workgroup=workgroup,
            wave=wave,
            step=hit.steps - placed.remaining,
            pc=placed.pc,
            instruction=self.text(placed),
            other_pc=other.pc if other else None,
            other_instruction=self.text(other) if other else None,
            lanes=lanes,
            **more,
        )

    def wave(self, cluster: int, index: int) -> tuple[Dim3, int]:
        """Its workgroup, and its number there."""
        launch = self.launch
        (width, height, _), (member, wave) = launch.shared.grid, divmod(index, launch.waves_in_workgroup)
        place = launch.place_of(cluster)
        ids = place % width, place // width % height, place // (width * height)
        x, y, z = (ids[axis] * launch.dispatch.cluster[axis] + launch.places[member][axis] for axis in range(3))
        return (x, y, z), wave

    def text(self, placed: Placed) -> str:
        return self.launch.translation.text_at(placed.pc, placed.context.mode)

    def quoted(self, placed: Placed) -> str:
        return f"`{self.text(placed)}` at pc {placed.pc:#x}"

    def register(self, number: int) -> str:
        return register_names(self.target)[number] or "its result"

    def wait(self, hit: Any, pending: int) -> str:
        return f"`{wait_text(Queue(hit.queue), self.target, pending)}`"


def byte_range(first: int, size: int) -> str:
    return f"byte {first:#x}" if size == 1 else f"[{first:#x}, {first + size:#x})"
