"""LDS and scratch bytes beyond those that the kernel asked for. The machine itself guards global memory."""

from difftest.hazards.native.accesses import Access
from difftest.hazards.native.hits import Problem, report
from difftest.hazards.native.shadow import Shadow
from difftest.jit.control import when
from difftest.state.hooks import Space


def check(shadow: Shadow, access: Access) -> None:
    run, is_lds = shadow.launch, access.space is Space.LDS
    outside = access.lanes_past(run.lds_size if is_lds else run.scratch_size)
    with when(outside != 0, likely=False):
        if is_lds:  # an address that no LDS has is how kernels switch a lane off
            outside &= (access.by_lane() < run.largest_lds).mask()
        with when(outside != 0):
            problem = Problem.LDS_OVERRUN if is_lds else Problem.SCRATCH_OVERRUN
            first = access.address(outside.trailing_zeros())
            report(shadow, problem, lanes=outside, address=first, size=access.size, stores=access.stores)
