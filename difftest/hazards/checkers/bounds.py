"""LDS and scratch bytes beyond those that the kernel asked for. The machine itself guards global memory."""

from typing import Any

from difftest.hazards.checkers import Checker
from difftest.hazards.findings import byte_range
from difftest.hazards.native.accesses import WaveAccess
from difftest.hazards.native.hits import report
from difftest.hazards.native.shadow import Shadow
from difftest.jit.control import when
from difftest.machine.outcome import Finding
from difftest.state.hooks import Space
from difftest.wording import count


class Bounds(Checker):
    @staticmethod
    def accessed(shadow: Shadow, access: WaveAccess) -> None:
        if access.space is Space.GLOBAL:
            return
        run, is_lds = shadow.launch, access.space is Space.LDS
        outside = access.lanes_past(run.lds_size if is_lds else run.scratch_size)
        with when(outside != 0, likely=False):
            if is_lds:  # an address that no LDS has is how kernels switch a lane off
                outside &= (access.by_lane() < run.largest_lds).mask()
            with when(outside != 0):
                first = access.address(outside.trailing_zeros())
                report(shadow, access.space, lanes=outside, address=first, size=access.size, stores=access.stores)

    dropped = accessed

    def describe(self, hit: Any) -> Finding:
        run = self.watched.shadow
        space, size = ("LDS", run.lds_size) if hit.problem == Space.LDS else ("scratch", run.scratch_size)
        access = f"a {'store' if hit.stores else 'load'} of {space} {byte_range(hit.address, hit.size)}"
        message = f"{access} reaches past the kernel's {count(size, 'byte')}"
        cure = f"correct the address, or ask for more {space}"
        return self.finding(hit, "out-of-bounds", message, cure, addresses=(hit.address,))
