"""Searches a launch's tree of regions, in generated code."""

from difftest.jit.control import Variable, loop
from difftest.jit.pointers import Pointer
from difftest.jit.values import U64, select
from difftest.state.records import Extent, LaunchRecord


def regions_around(launch: LaunchRecord, address: U64, missing: Pointer) -> tuple[Extent, Extent]:
    """The last that starts at or below the address, and the next. `missing` stands in where there is none."""
    following, below, above = (Variable(each) for each in (launch.regions, missing, missing))
    with loop() as search:
        node = Extent(following.value)
        search.leave_if(node.pointer.is_null())
        is_below = node.start <= address
        below.value = select(is_below, node.pointer, below.value)
        above.value = select(is_below, above.value, node.pointer)
        following.value = select(is_below, node.higher, node.lower)
    return Extent(below.value), Extent(above.value)
