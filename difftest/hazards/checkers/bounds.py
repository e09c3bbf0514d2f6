"""LDS and scratch bytes beyond those that the kernel asked for, and negative offsets that a descriptor hides.

The machine itself guards global memory.
"""

from typing import Any

from difftest.hazards.checkers import Checker
from difftest.hazards.findings import byte_range
from difftest.hazards.native.accesses import HotLoads, WaveAccess
from difftest.hazards.native.hits import report
from difftest.hazards.native.shadow import Shadow
from difftest.jit.control import set_bits, when
from difftest.jit.layout import Array, Layout
from difftest.jit.values import U32, U64, Bool
from difftest.machine.outcome import Finding
from difftest.state.hooks import Space
from difftest.wording import count


class _Overruns(Layout):
    ends = Array(U64, len(Space))  # the furthest that an access went past each


def _size_of(shadow: Shadow, space: Space) -> U32:
    return shadow.launch.lds_size if space is Space.LDS else shadow.launch.scratch_size


class Bounds(Checker):
    launch_state = _Overruns

    @staticmethod
    def accessed(shadow: Shadow, access: WaveAccess) -> None:
        if access.space is Space.GLOBAL:
            return
        outside = access.lanes_past(_size_of(shadow, access.space))
        with when(outside != 0, likely=False):
            if access.space is Space.LDS:  # an address that no LDS has is how kernels switch a lane off
                outside &= (access.by_lane() < shadow.launch.largest_lds).mask()
            with when(outside != 0):
                first = access.address(outside.trailing_zeros())
                ends = _Overruns(shadow.launch_state).ends
                for lane in set_bits(outside):
                    ends.set_item(access.space, ends.item(U64, access.space).max(access.address(lane) + access.size))
                report(shadow, access.space, lanes=outside, address=first, size=access.size, stores=access.stores)

    @staticmethod
    def minds_loads(shadow: Shadow, loads: HotLoads) -> Bool:
        return Bool.of(0) if loads.space is Space.GLOBAL else loads.end > _size_of(shadow, loads.space)

    @staticmethod
    def dropped(shadow: Shadow, access: WaveAccess) -> None:
        if access.space is Space.GLOBAL:
            first = access.address(access.mask.trailing_zeros())
            report(shadow, access.space, lanes=access.mask, address=first, stores=access.stores)
        Bounds.accessed(shadow, access)

    def prepare(self, state: Any) -> None:
        self._overruns = state

    def describe(self, hit: Any) -> Finding | None:
        """Too little room, or one bad address, shows in many instructions. The first stands for all."""
        if hit.problem == Space.GLOBAL:
            return self._negative_offset(hit)
        first, *others = (each for each in self.hits if each.problem == hit.problem)
        if hit.site != first.site:
            return None
        run, end = self.watched.shadow, self._overruns.ends[hit.problem]
        space, size = ("LDS", run.lds_size) if hit.problem == Space.LDS else ("scratch", run.scratch_size)
        access = f"a {'store' if hit.stores else 'load'} of {space} {byte_range(hit.address, hit.size)}"
        message = f"{access} reaches past the kernel's {count(size, 'byte')}"
        message += f", as {'do' if others[1:] else 'does'} {count(len(others), 'other instruction')}" * bool(others)
        cure = f"correct the address, or ask for {end - size:,} more bytes of {space}"
        if hit.problem == Space.LDS and not self.launch.dispatch.lds:
            cure = f"correct the address, or launch it with an `lds` of at least {end - size}"
        return self.finding(hit, "out-of-bounds", message, cure, addresses=(hit.address,))

    def _negative_offset(self, hit: Any) -> Finding:
        access, fate = ("store", "drops it") if hit.stores else ("load", "gives it zeros")
        distance = count((1 << 32) - hit.address, "byte")
        message = f"a {access} begins {distance} before its tensor, and the GPU {fate}"
        return self.finding(hit, "out-of-bounds", message, "correct the index, or mask it")
