"""Makes workloads smaller while a test accepts them. Several sides shrink in step, and none is changed in place."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from difftest.workload.model import Workload

Sides = tuple[Workload, ...]
_Edit = Callable[[int, Workload], Workload]  # sets one quantity

_LARGEST_SIZE = 1 << 24  # a larger word is more likely a float or a set of flags


def shrink(sides: Sides, accepts: Callable[[Sides], bool], *, numbers: bool, buffers: bool) -> Sides:
    """Dispatches and grids always shrink; `numbers` adds integer arguments, and `buffers` the ends of buffers."""
    for index in reversed(range(len(sides[0].dispatches))):
        fewer = tuple(
            replace(side, dispatches=side.dispatches[:index] + side.dispatches[index + 1 :]) for side in sides
        )
        if fewer[0].dispatches and accepts(fewer):
            sides = fewer
    for size, edit in [*_grids(sides), *(_numbers(sides) if numbers else ()), *(_lengths(sides) if buffers else ())]:
        sides = _least(sides, size, edit, accepts)
    return sides


def _least(sides: Sides, size: int, edit: _Edit, accepts: Callable[[Sides], bool]) -> Sides:
    """Doubles from 1 until a value is accepted, because small runs are quick, and then bisects."""
    refused, best = 0, sides
    while refused + 1 < size:
        value = min(max(1, 2 * refused), (refused + size) // 2)
        candidate = tuple(edit(value, side) for side in sides)
        if candidate[0] is sides[0]:
            break
        if accepts(candidate):
            size, best = value, candidate
        else:
            refused = value
    return best


def _grids(sides: Sides) -> Iterator[tuple[int, _Edit]]:
    def edit(index: int, axis: int, clusters: int, side: Workload) -> Workload:
        workgroups = list(side.dispatches[index].workgroups)
        workgroups[axis] = clusters * side.dispatches[index].cluster[axis]
        return side.with_dispatch(index, workgroups=tuple(workgroups))

    for index, dispatch in enumerate(sides[0].dispatches):
        for axis in (2, 1, 0):
            yield dispatch.workgroups[axis] // dispatch.cluster[axis], partial(edit, index, axis)


def _numbers(sides: Sides) -> Iterator[tuple[int, _Edit]]:
    def edit(index: int, slot: int, value: int, side: Workload) -> Workload:
        args = list(side.dispatches[index].args)
        args[slot] = value.to_bytes(4, "little")
        return side.with_dispatch(index, args=args)

    for index, dispatch in enumerate(sides[0].dispatches):
        for slot, word in enumerate(dispatch.args):
            if isinstance(word, bytes) and len(word) == 4 and (size := int.from_bytes(word, "little")) < _LARGEST_SIZE:
                yield size, partial(edit, index, slot)


def _lengths(sides: Sides) -> Iterator[tuple[int, _Edit]]:
    def edit(name: str, axis: int, length: int, side: Workload) -> Workload:
        buffer, kept = side.buffers[name], (*[slice(None)] * axis, slice(length))
        if math.prod(buffer.data.shape[:axis]) > 1:  # cutting this axis would move the elements that remain
            return side
        expect = buffer.expect and replace(buffer.expect, values=buffer.expect.values[kept])
        return replace(side, buffers=side.buffers | {name: replace(buffer, data=buffer.data[kept], expect=expect)})

    for name, buffer in sides[0].buffers.items():
        if not any(side.buffers[name].pointers or side.buffers[name].symbol for side in sides):
            yield from ((length, partial(edit, name, axis)) for axis, length in enumerate(buffer.data.shape))
