"""The address patterns that whole groups of lanes can be moved by, far quicker than lane by lane.

Each function moves the data and calls `done` if its pattern holds and every byte is in range.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from operator import and_

import numpy as np

from difftest.jit.builder import builder
from difftest.jit.control import block, count, when
from difftest.jit.pointers import LINE, Pointer, spilled, stack
from difftest.jit.shapes import Offsets
from difftest.jit.values import U32, U64, UNSIGNED, Bool, Int, select
from difftest.state.form import AddressPattern
from difftest.state.hooks import LaneAccess, Space

GROUP = 16  # lanes
_PREFETCH_DISTANCE = 2048  # bytes; where a whole wave's bytes are consecutive, the next waves' usually follow
_WIDEST_GROUP = 256  # bytes that are loaded for the sake of a group whose addresses have a shape

Window = tuple[Pointer, U64, U64]  # host memory, the guest address of its first byte, and its size
Done = Callable[[], None]
Copy = Callable[[Pointer, Pointer, Int | int], None]  # between memory and the data, in the direction of the access


def _firsts(addresses: Int, group: int) -> list[U64]:
    return [addresses.lane(lane).to(U64) for lane in range(0, addresses.lanes, group)]


def _from_first(addresses: Int, group: int) -> Int:
    return addresses - addresses.shuffle(lane - lane % group for lane in range(addresses.lanes))


def _all_fit(offsets: list[U64], size: int, limit: U64) -> Bool:
    return reduce(and_, (offset < limit.saturating_sub(size - 1) for offset in offsets))


def _are_runs(addresses: Int, size: int) -> Bool:
    steps = addresses.each(lane % GROUP * size for lane in range(addresses.lanes))
    return (_from_first(addresses, GROUP) == steps).all()


def _load_run(data: Pointer, memory: Pointer, size: int) -> None:
    data.copy_from(memory, GROUP * size)


def _load_broadcast(data: Pointer, memory: Pointer, size: int) -> None:
    dwords = size // 4
    data.store(memory.load(U32, dwords).shuffle(dword % dwords for dword in range(GROUP * dwords)))


def _prefetch_beyond(memory: Pointer, size: int) -> None:
    for line in range(0, size, LINE):
        (memory + (_PREFETCH_DISTANCE + line)).prefetch()


def is_compact(offsets: Offsets, size: int, store: bool) -> bool:
    """Whether `move_by_shape` can take it."""
    groups = offsets.reshape(-1, GROUP)
    is_close = np.ptp(groups, axis=1).max() + size <= _WIDEST_GROUP and not (offsets % min(size, 4)).any()
    return bool((np.diff(groups) == size).all() or (is_close and not store))


def move_by_shape(
    access: LaneAccess, offsets: Offsets, copy: Copy, window_at: Callable[[U64], Window], done: Done
) -> None:
    """The distances between the lanes' addresses are known at compile time."""
    size, first = access.size, access.addresses.lane(int(offsets.argmin())).to(U64)
    (host, start, limit), extent = window_at(first), int(offsets.max()) + size
    with when(_all_fit([first - start], extent, limit), likely=True):
        memory, unit = host + (first - start), min(size, 4)
        for index, group in enumerate(offsets.reshape(-1, GROUP)):
            data, low = access.data + index * GROUP * size, int(group.min())
            if (np.diff(group) == size).all():
                copy(memory + low, data, GROUP * size)
            else:
                near = (memory + low).load(UNSIGNED[8 * unit], (int(np.ptp(group)) + size) // unit)
                data.store(near.shuffle((offset + at) // unit for offset in group - low for at in range(0, size, unit)))
        if access.space is Space.GLOBAL and LINE < extent <= 2 * len(offsets) * size and offsets[0] == 0:
            _prefetch_beyond(memory, extent)
        done()


def move_runs(access: LaneAccess, copy: Copy, window_at: Callable[[U64], Window], done: Done) -> None:
    """Each group of lanes covers consecutive bytes."""
    addresses, length = access.addresses, GROUP * access.size
    with when(_are_runs(addresses, access.size)):
        firsts = _firsts(addresses, GROUP)
        host, start, limit = window_at(firsts[0])
        offsets = [first - start for first in firsts]
        with when(_all_fit(offsets, length, limit), likely=True):
            for index, offset in enumerate(offsets):
                copy(host + offset, access.data + index * length, length)
            if access.space is Space.GLOBAL:
                with when(offsets[1] == offsets[0] + length):
                    _prefetch_beyond(host + offsets[0], len(offsets) * length)
            done()


def move_partial_run(access: LaneAccess, copy: Copy, window_at: Callable[[U64], Window], done: Done) -> None:
    """Some neighbouring lanes take part, and cover consecutive bytes."""
    addresses, mask, size = access.addresses, access.mask, access.size
    with when((mask != 0) & (mask + (mask & -mask) & mask == 0)):
        lane, length = mask.trailing_zeros(), mask.count_ones() * size
        origins = addresses - addresses.each(range(0, addresses.lanes * size, size))
        origin = spilled(origins).item(type(origins), lane)
        with when((origins != origin).mask() & mask == 0):
            first = (origin + (lane * size).to(type(origin))).to(U64)
            host, start, limit = window_at(first)
            with when(first - start < limit.saturating_sub(length - 1), likely=True):
                copy(host + (first - start), access.data + lane * size, length)
                done()


def load_broadcasts(access: LaneAccess, window_at: Callable[[U64], Window], done: Done) -> None:
    """The lanes of each group load the same dwords."""
    with when(_are_runs(access.addresses, 0)):
        firsts = _firsts(access.addresses, GROUP)
        host, start, limit = window_at(firsts[0])
        offsets = [first - start for first in firsts]
        with when(_all_fit(offsets, access.size, limit), likely=True):
            for index, offset in enumerate(offsets):
                _load_broadcast(access.data + index * GROUP * access.size, host + offset, access.size)
            done()


def load_nearby_dwords(access: LaneAccess, window_at: Callable[[U64], Window], done: Done) -> None:
    """Those of each few lanes lie, in any order, within two host vectors from the lower of the ends."""
    group = GROUP if builder().has_mask_registers else GROUP // 2
    by_lane, kind, reach = spilled(access.addresses), type(access.addresses), 8 * group
    host, start, limit = window_at(by_lane.load(kind).to(U64))
    with block() as attempt:
        for lane in count(access.addresses.lanes, group):
            low = by_lane.item(kind, lane).min(by_lane.item(kind, lane + (group - 1)))
            distances, offset = (by_lane + lane * (kind.bits // 8)).load(kind, group) - low, low.to(U64) - start
            attempt.leave_if((distances & ~(reach - 4) != 0).any() | ~_all_fit([offset], reach, limit))
            sources = distances.to(U32) >> 2
            near, far = ((host + offset + at).load(U32, group).permuted(sources) for at in (0, reach // 2))
            (access.data + lane * 4).store(select(sources < group, near, far))
        done()


def load_displaced(
    addresses: U32, distances: Sequence[U32], size: int, host: Pointer, limit: U64
) -> Iterator[tuple[AddressPattern, list[Pointer]]]:
    """Several loads whose addresses differ by constants, and so share one test for each pattern.

    The caller's loop body is emitted for each pattern, with the data of every load, and must leave.
    """
    firsts, room = _firsts(addresses, GROUP), limit.saturating_sub(reduce(U32.max, distances).to(U64))
    for pattern, stride, load in (
        (AddressPattern.RUNS, size, _load_run),
        (AddressPattern.BROADCASTS, 0, _load_broadcast),
    ):
        extent = (GROUP - 1) * stride + size
        with when(_are_runs(addresses, stride)), when(_all_fit(firsts, extent, room), likely=True):
            parts = [stack(addresses.lanes * size) for _ in distances]
            for data, distance in zip(parts, distances, strict=True):
                for index, first in enumerate(firsts):
                    load(data + index * GROUP * size, host + distance + first, size)
            yield pattern, parts
