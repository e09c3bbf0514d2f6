"""Loads, stores and atomics in guest memory, and what becomes of those that are out of range."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from difftest.jit.control import Variable, block, count, set_bits, when
from difftest.jit.pointers import Pointer, spilled, stack
from difftest.jit.values import U8, U16, U32, U64, Bool, Int, V, Value, bits_of
from difftest.state import patterns
from difftest.state.hooks import LaneAccess, Space
from difftest.state.moves import LaneMove
from difftest.state.over_reads import loads_near_buffer
from difftest.state.records import Exit
from difftest.state.replaceable import replaceable
from difftest.state.step import WaveStep
from difftest.state.windows import lds_window, region_of, span, visit

_CHUNK = 32  # bytes
_SHUFFLE_LANES = 16  # whole waves make shuffles that LLVM takes long to lower


class Staging:
    """The bytes that an instruction moves, lane after lane, on their way between memory and registers."""

    def __init__(self, step: WaveStep, size: int, data: Pointer | None = None) -> None:
        self.lanes, self.size = step.lanes, size
        self.data = (
            stack(self.lanes * size + 8) if data is None else data
        )  # room to touch a whole word at the last byte

    def access(self, space: Space, addresses: Int, mask: U64) -> LaneAccess:
        return LaneAccess(space, addresses.spread(self.lanes), mask, self.size, self.data, self.size)

    def clear(self) -> None:
        self.data.clear(self.lanes * self.size)

    def values(self, kind: type[V]) -> V:
        return self.data.load(kind, self.lanes)

    def dwords(self) -> list[U32]:
        """Less than a dword is extended with zeros."""
        if self.size <= 4:
            return [self.values({1: U8, 2: U16, 4: U32}[self.size]).to(U32)]
        width = self.size // 4
        columns = stack(self.lanes * self.size)
        for lane in range(0, self.lanes, _SHUFFLE_LANES):
            rows = (self.data + lane * self.size).load(U32, _SHUFFLE_LANES * width)
            for dword in range(width):
                (columns + 4 * (dword * self.lanes + lane)).store(rows.shuffle(range(dword, rows.lanes, width)))
        return [(columns + 4 * dword * self.lanes).load(U32, self.lanes) for dword in range(width)]

    def fill(self, dwords: Sequence[U32]) -> None:
        if self.size <= 4:
            self.data.store(dwords[0].to({1: U8, 2: U16, 4: U32}[self.size]).spread(self.lanes))
            return
        width, piece = len(dwords), _SHUFFLE_LANES
        for lane in range(0, self.lanes, piece):
            parts = [dword.shuffle(range(lane, lane + piece)) for dword in dwords]
            while len(parts) > 2:
                parts += parts[-1:] * (len(parts) % 2)
                parts = [a.shuffle(range(2 * a.lanes), b) for a, b in zip(parts[::2], parts[1::2], strict=True)]
            order = (dword * piece + i for i in range(piece) for dword in range(width))
            (self.data + lane * self.size).store(parts[0].shuffle(order, parts[1]))


@replaceable
def wild_access(step: WaveStep, space: Space, addresses: Int, lanes: U64, store: bool) -> None:
    """`lanes` is 0 for an access that the wave makes as a whole."""
    step.wave.wild_addresses.store(addresses.to(U64))
    step.wave.wild_lanes = lanes
    where = "the lane's scratch" if space is Space.SCRATCH else "every writable buffer" if store else "every buffer"
    step.stop(Exit.WILD_ACCESS, f"out-of-bounds:a {'store' if store else 'load'} reaches outside {where}")


def _over_read(step: WaveStep, access: LaneAccess, missed: U64) -> U64:
    """Loads for the lanes that are near a buffer, and returns the others."""
    wild, by_lane, data = Variable(missed), spilled(access.addresses), stack(access.size)
    for lane in set_bits(missed):
        bit = U64.of(1) << lane
        with when(loads_near_buffer(step, by_lane.item(U64, lane), U32.of(access.size), data, bit)):
            (access.data + lane * access.stride).copy_from(data, access.size)
            wild.value &= ~bit
    return wild.value


def _settle(step: WaveStep, access: LaneAccess, missed: U64, store: bool) -> None:
    """Tells the hooks, and deals with lanes that were out of range. LDS ignores those, as hardware does."""
    is_lds = access.space is Space.LDS
    if step.attempt and not is_lds:
        step.attempt.give_up_if(missed != 0)
    for hook in step.hooks:
        hook.accessed_by_lane(step, access._replace(mask=access.mask & ~missed) if is_lds else access, store)
    if is_lds:
        note_dropped(step, Space.LDS, access.addresses, U32.of(access.size), missed, store)
    elif not step.attempt:
        with when(missed != 0, likely=False):
            wild_access(step, access.space, access.addresses, missed, store)


def _move(step: WaveStep, access: LaneAccess, store: bool, before_lanes: Callable[[], None] = lambda: None) -> None:
    move = LaneMove(step, access, store)
    missed = Variable(move.emit(before_lanes))
    if access.space is Space.GLOBAL and not (store or step.attempt):
        with when(missed.value != 0, likely=False):
            missed.value = _over_read(step, access, missed.value)
    _settle(step, move.access, missed.value, store)


def load(step: WaveStep, access: LaneAccess) -> None:
    """Fills the data of the lanes that take part and are in range, and leaves the rest alone."""
    _move(step, access, False)


@contextmanager
def loading(step: WaveStep, staging: Staging) -> Iterator[Callable[[LaneAccess], None]]:
    """Gives a `load` for any number of accesses. What they leave out ends up zero, at no cost if that is nothing."""
    is_blank = Variable(Bool.of(1))

    def clear_if_blank() -> None:
        with when(is_blank.value):
            staging.clear()

    def load_into_staging(access: LaneAccess) -> None:
        _move(step, access, False, clear_if_blank)
        is_blank.value = Bool.of(0)

    yield load_into_staging
    clear_if_blank()


def quick_lds_loads(step: WaveStep, addresses: U32, distances: Sequence[U32], size: int) -> Iterator[list[Staging]]:
    """The shortcuts for loads at several distances from the same addresses."""
    with when(step.exec == step.all_lanes, likely=True):
        for pattern, parts in patterns.load_displaced(addresses, distances, size, *lds_window(step)):
            step.note_pattern(pattern)
            stagings = [Staging(step, size, data) for data in parts]
            for staging, distance in zip(stagings, distances, strict=True):
                for hook in step.hooks:
                    hook.accessed_by_lane(step, staging.access(Space.LDS, addresses + distance, step.exec), False)
            yield stagings


def _announce_store(step: WaveStep, space: Space, addresses: Int, size: U32, mask: U64) -> None:
    for hook in step.hooks if space is Space.GLOBAL else ():
        hook.storing(step, addresses, size, mask)


def store(step: WaveStep, access: LaneAccess) -> None:
    """Where lanes overlap, the highest wins."""
    _announce_store(step, access.space, access.addresses, U32.of(access.size), access.mask)
    _move(step, access, True)


def update(step: WaveStep, access: LaneAccess, kind: type[V], operation: Callable[[V, U32], V]) -> None:
    """An atomic, lane after lane. `operation` gets the old value and the lane; the data gets the old values."""
    _announce_store(step, access.space, access.addresses, U32.of(access.size), access.mask)
    written = stack(step.lanes * access.stride)
    written.clear(step.lanes * access.stride)

    def visitor(host: Pointer, offsets: Int, good: U64) -> None:
        by_lane = spilled(offsets)

        def update_lanes(is_shared: bool) -> None:
            for lane in set_bits(good):
                place = host + by_lane.item(type(offsets), lane)
                with block() as attempt:
                    old = place.load(kind, volatile=is_shared)
                    new = bits_of(operation(old, lane))
                    (access.data + lane * access.stride).store(old)
                    (written + lane * access.stride).store(new)
                    if is_shared:
                        with when((place - Pointer.of(0)) % (kind.bits // 8) == 0):
                            attempt.leave_if(place.replace(bits_of(old), new))  # a thread of the host may come between
                            attempt.repeat()
                    place.store(new)

        with block() as updated:
            if access.space is Space.GLOBAL:
                first = access.addresses.lane(good.trailing_zeros()).to(U64)
                with when(region_of(step.launch, first).is_shared != 0, likely=False):
                    update_lanes(True)
                    updated.leave()
            update_lanes(False)

    missed = Variable(visit(step, access, True, visitor))
    if access.space is Space.GLOBAL and kind.bits == 32:
        with when(missed.value != 0, likely=False):
            missed.value = _update_edges(
                step, access, written, missed.value, lambda old, lane: operation(old.view(kind), lane)
            )
    for hook in step.hooks:
        hook.accessed_by_lane(step, access._replace(mask=access.mask & ~missed.value), False)
    _settle(step, access._replace(data=written), missed.value, True)


def _update_edges(
    step: WaveStep, access: LaneAccess, written: Pointer, missed: U64, operation: Callable[[U32, U32], Value]
) -> U64:
    """Compilers update a small element through its whole word, which may reach over the edge of a buffer.

    That is no fault if the bytes outside keep their values. Returns the other lanes.
    """
    wild, by_lane, view = Variable(missed), spilled(access.addresses), step.launch.view
    for lane in set_bits(missed):
        address, bit, place = by_lane.item(U64, lane), U64.of(1) << lane, access.data + lane * access.stride
        region, inside = region_of(step.launch, address + 3), Variable(U32.of(0))
        for byte in count(4):
            with when(address + byte.to(U64) - region.start < region.writable):
                inside.value |= U32.of(0xFF) << 8 * byte
        old, word = stack(4), region.host(view, store=True) + (address - region.start)
        with (
            when((address % 4 == 0) & (inside.value != 0)),
            when(loads_near_buffer(step, address, U32.of(4), old, bit)),
        ):
            _copy_bytes(old, word, inside.value)
            new = operation(old.load(U32), lane).view(U32)
            with when(((new ^ old.load(U32)) & ~inside.value == 0) | (view != 0)):
                place.copy_from(old, 4)
                (written + lane * access.stride).store(new)
                _copy_bytes(word, written + lane * access.stride, inside.value)
                wild.value &= ~bit
    return wild.value


def _copy_bytes(target: Pointer, source: Pointer, chosen: U32) -> None:
    for byte in count(4):
        with when(chosen.bit(8 * byte)):
            target.set_item(byte, source.item(U8, byte))


def load_by_wave(step: WaveStep, space: Space, address: U64, size: U32, data: Pointer) -> None:
    """Bytes that are out of range read as zeros."""
    fitting = _move_by_wave(step, space, address, size, data, False)
    with when(fitting != size, likely=False):
        (data + fitting).clear(size - fitting)


def store_by_wave(step: WaveStep, space: Space, address: U64, size: U32, data: Pointer) -> None:
    _announce_store(step, space, address, size, (size != 0).mask())
    _move_by_wave(step, space, address, size, data, True)


def update_by_wave(
    step: WaveStep, space: Space, address: U64, kind: type[V], operation: Callable[[V], Value], size: U32 | None = None
) -> V:
    """An atomic, which returns the old value. A size of 0 leaves memory alone."""
    size, data = U32.of(kind.bits // 8) if size is None else size, spilled(U64.of(0))
    for hook in step.hooks:
        hook.updating(step)
    load_by_wave(step, space, address, size, data)
    host, available = span(step, space, address, True)  # in a monitor's view, the old value is where it stores
    data.copy_from(host, available.min(size.to(U64)))
    old = data.load(kind)
    data.store(operation(old))
    store_by_wave(step, space, address, size, data)
    return old


def _move_by_wave(step: WaveStep, space: Space, address: U64, size: U32, data: Pointer, store: bool) -> U32:
    host, available = span(step, space, address, store)
    fitting = available.min(size.to(U64)).to(U32)
    _copy(*((host, data) if store else (data, host)), fitting)
    if space is Space.GLOBAL and not store:
        moved = Variable(fitting)
        with when(fitting != size, likely=False), when(loads_near_buffer(step, address, size, data, U64.of(0))):
            moved.value = size
        fitting = moved.value
    note_by_wave(step, space, address, fitting, data, store)
    if space is Space.GLOBAL:
        with when(fitting != size, likely=False):
            wild_by_wave(step, address + fitting.to(U64), store)
    else:
        note_dropped(step, Space.LDS, address, size, (fitting != size).mask(), store)
    return fitting


def _copy(target: Pointer, source: Pointer, size: U32) -> None:
    """These are short, and calling the C library would take longer than the copy."""
    with block() as copied:
        with when(size % _CHUNK == 0, likely=True):
            for start in count(size, _CHUNK):
                (target + start).copy_from(source + start, _CHUNK)
            copied.leave()
        target.copy_from(source, size)


def note_dropped(step: WaveStep, space: Space, offsets: Int, size: U32, lanes: U64, store: bool) -> None:
    for hook in step.hooks:
        hook.dropped(step, space, offsets, size, lanes, store)


def note_by_wave(step: WaveStep, space: Space, address: U64, size: U32, data: Pointer, store: bool) -> None:
    for hook in step.hooks:
        with when(size != 0):
            hook.accessed_by_wave(step, space, address, size, data, store)


def wild_by_wave(step: WaveStep, address: U64, store: bool) -> None:
    note_by_wave(step, Space.GLOBAL, address, U32.of(1), spilled(U8.of(0)), store)
    wild_access(step, Space.GLOBAL, address, U64.of(0), store)
