"""LDS and scratch bytes beyond those that the kernel asked for. The machine itself guards global memory."""

from difftest.hazards.native.accesses import Access
from difftest.hazards.native.hits import Problem, report
from difftest.hazards.native.shadow import Shadow
from difftest.jit.control import when
from difftest.jit.values import U64, select
from difftest.state.hooks import Space


def check(shadow: Shadow, access: Access, lanes: int) -> None:
    run, addresses, is_lds = shadow.launch, access.addresses.load(U64, lanes), access.space != Space.SCRATCH
    outside = access.mask & (addresses + access.size > select(is_lds, run.lds_size, run.scratch_size).to(U64)).mask()
    with when(outside != 0, likely=False):
        # An address that no LDS has is how kernels switch a lane off.
        outside = select(is_lds, outside & (addresses < run.largest_lds.to(U64)).mask(), outside)
        for problem, applies in (Problem.LDS_OVERRUN, is_lds), (Problem.SCRATCH_OVERRUN, ~is_lds):
            with when(applies & (outside != 0)):
                first = access.addresses.item(U64, outside.trailing_zeros())
                report(shadow, problem, lanes=outside, address=first, size=access.size, stores=access.stores)
