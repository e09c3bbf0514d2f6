"""The accesses of a fused run. The checkers hear of them at its end, and of most loads not at all."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from difftest.hazards.native import clocks
from difftest.hazards.native.accesses import HotLoads, PassedRead, is_copied
from difftest.hazards.native.handlers import Checks, ask, note_wait, tell
from difftest.hazards.native.hook import HazardHook, checker_of, handed
from difftest.hazards.native.pages import PAGE, is_written
from difftest.hazards.native.shadow import QUEUES, Marker, Shadow
from difftest.jit.control import block, call, when
from difftest.jit.pointers import Pointer
from difftest.jit.values import U32, U64, Bool, Int, select
from difftest.semantics.facts import Queue
from difftest.state.attempt import Attempt, Guess
from difftest.state.hooks import Space
from difftest.state.records import Extent
from difftest.state.step import WaveStep
from difftest.state.windows import region_of

_NO_WAIT = (0xFFFF_FFFF,) * QUEUES


class _PendingWait(NamedTuple):
    left_pending: tuple[int, ...]


def _stricter(first: tuple[int, ...], second: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(min, first, second))


def begin_access(shadow: Shadow, record: Pointer, queue: int) -> None:
    shadow.mark, shadow.traits, shadow.queues = record, Marker(record).traits, 0
    clocks.enter_queue(shadow, U32.of(queue))


class LoadBatch:
    """The loads and waits between two stores. If no checker minds any of them, only the wave's counts change."""

    def __init__(self, checks: Checks, shadow: Shadow, attempt: Attempt) -> None:
        self._checks, self._shadow, self._attempt = checks, shadow, attempt
        self._steps: list[Callable[[], None] | _PendingWait] = []
        self._reads: list[Callable[[], PassedRead]] = []
        self._left_pending, self.entered = _NO_WAIT, [0] * QUEUES
        self._minds_any, self._lds_end = attempt.zero(Bool), attempt.zero(U32)
        self._has_loads = self.leaves_loads_pending = False

    def wait(self, left_pending: tuple[int, ...]) -> None:
        self._left_pending = _stricter(self._left_pending, left_pending)
        if self._steps and isinstance(previous := self._steps[-1], _PendingWait):
            left_pending = _stricter(previous.left_pending, left_pending)
            self._steps.pop()
        self._steps.append(_PendingWait(left_pending))

    def begin(self, record: Pointer, queue: int) -> None:
        self.entered[queue] += 1
        later = (left + (each == queue) for each, left in enumerate(self._left_pending))
        self._left_pending = _stricter(tuple(later), _NO_WAIT)
        self._steps.append(partial(begin_access, self._shadow, record, queue))

    def _minds(self, loads: HotLoads) -> Bool:
        return Bool.of(reduce(or_, ask(self._checks, "minds_loads", self._shadow, loads)))

    def add(self, load: HotLoads, is_made: Bool, tell_checkers: Callable[[], None]) -> None:
        is_minded = self._minds(load) & is_made
        self._minds_any.value |= is_minded
        self._add_step(self._attempt.held(is_minded), tell_checkers)

    def add_read(self, read: Callable[[], PassedRead], end: U32, tell_checkers: Callable[[], None]) -> None:
        """Those of LDS are passed all together or not at all, so that they stay in order."""
        self._reads.append(read)
        self._lds_end.value = self._lds_end.value.max(end)
        self._add_step(lambda: self._minds_reads, tell_checkers)

    def _add_step(self, is_minded: Callable[[], Bool], tell_checkers: Callable[[], None]) -> None:
        def if_minded() -> None:
            with when(is_minded(), likely=False):
                tell_checkers()

        self._has_loads = True
        self._steps.append(if_minded)

    def leave_pending(self, record: Pointer, lanes: U64) -> None:
        def note_loads() -> None:
            self._shadow.exec = lanes
            call(self._shadow.launch.note_loads, self._shadow.pointer, record)

        self.leaves_loads_pending = True
        self._steps.append(note_loads)

    def commit(self) -> None:
        if reads := [read() for read in self._reads]:
            traits = reduce(or_, (mark.traits for mark in {each.mark.pointer.ir: each.mark for each in reads}.values()))
            self._minds_reads = self._minds(HotLoads(Space.LDS, traits, len(reads), end=self._lds_end.value))
            self._minds_any.value |= self._minds_reads
            with when(~self._minds_reads, likely=True):
                tell(self._checks, "passed", self._shadow, reads)
        if self.leaves_loads_pending:
            return self._take_steps()
        with block() as done:
            if self._has_loads:
                with when(self._minds_any.value, likely=False):
                    self._take_steps()
                    done.leave()
            if any(self.entered):
                clocks.enter(self._shadow, U32.each(self.entered))
            if self._left_pending != _NO_WAIT:
                note_wait(self._checks, self._shadow, U32.each(self._left_pending))

    def _take_steps(self) -> None:
        for step in self._steps:
            if isinstance(step, _PendingWait):
                note_wait(self._checks, self._shadow, U32.each(step.left_pending))
            else:
                step()


def _attempt_of(step: WaveStep) -> Attempt:
    assert step.attempt
    return step.attempt


@dataclass(frozen=True)
class HotHook(HazardHook):
    checks: Checks
    batch: LoadBatch
    is_mirrored: bool  # the twin makes the same access
    clean_lds: U32  # every byte below this is known to be the same in the twin

    def storing(self, step: WaveStep, addresses: Int, size: U32, mask: U64) -> None:
        def before_store(addresses: Int, size: U32, mask: U64) -> None:
            with when(mask != 0):
                shadow.is_minded = call(shadow.launch.screen_store, shadow.pointer, in_short())
                with when(shadow.is_minded != 0, likely=False):
                    call(shadow.launch.before_store, shadow.pointer, handed(step, Space.GLOBAL, addresses, size, mask))

        shadow, in_short = Shadow(step.wave.shadow), _joined(step, addresses, size, mask)
        step.effect(before_store, addresses, size, mask)

    def hand_over(self, step: WaveStep, space: Space, addresses: Int, size: U32, mask: U64, store: bool) -> None:
        def tell_checkers(addresses: Int, size: U32, mask: U64) -> None:
            with when(mask != 0):
                shadow.meets_garbage, shadow.meets_host, shadow.source = 0, 0, 0
                call(checker_of(step, space, store), shadow.pointer, handed(step, space, addresses, size, mask))

        def after_store(in_short: Callable[[], Pointer], addresses: Int, size: U32, mask: U64, is_copied: Bool) -> None:
            with when((shadow.is_minded == 0) & is_copied & (mask != 0)):
                call(shadow.launch.take_store, shadow.pointer, in_short())
            with when(shadow.is_minded != 0, likely=False):
                tell_checkers(addresses, size, mask)

        attempt, shadow = _attempt_of(step), Shadow(step.wave.shadow)
        addresses = attempt.speculation.cheapest(addresses)
        region = self._screened(step, addresses, size, mask, store) if space is Space.GLOBAL else None
        if store and region:
            return attempt.later(
                partial(after_store, _joined(step, addresses, size, mask)), addresses, size, mask, is_copied(region)
            )
        if store:
            return attempt.later(tell_checkers, addresses, size, mask)
        end = U32.of(0) if region else _end(step, addresses, size, mask)
        if_minded = attempt.deferred(tell_checkers, addresses, size, mask)
        if space is not Space.LDS:
            return self.batch.add(HotLoads(space, Marker(step.record).traits, 1, region, end), mask != 0, if_minded)
        if not self.is_mirrored:
            attempt.expect(Guess.WRITTEN, end <= self.clean_lds)
        self.batch.add_read(self._passing(step, addresses, size, mask), end, if_minded)

    def _passing(self, step: WaveStep, addresses: Int, size: U32, mask: U64) -> Callable[[], PassedRead]:
        attempt, later = _attempt_of(step), self.batch.entered[Queue.LDS]
        offsets = attempt.speculation.offsets_of(addresses)
        kept = attempt.held((addresses if offsets is None else addresses.lane(int(offsets.argmin()))).view(U32))
        held_size, held_mask = attempt.held(size), attempt.held(mask)
        return lambda: PassedRead(Marker(step.record), later, step.lanes, kept(), offsets, held_size(), held_mask())

    def _screened(self, step: WaveStep, addresses: Int, size: U32, mask: U64, store: bool) -> Extent:
        """Returns the region, which in a fused run is the same for all lanes."""
        attempt, shadow = _attempt_of(step), Shadow(step.wave.shadow)
        region = region_of(step.launch, addresses.lane(mask.trailing_zeros()).to(U64))
        attempt.give_up_if((region.is_shared != 0) & (mask != 0))
        if not (store or self.is_mirrored):
            with when((region.unwritten != 0) & (mask != 0), likely=False), block() as known:
                offsets = attempt.speculation.offsets_of(addresses)
                if offsets is not None and offsets.max() < PAGE // 2:
                    low, high = (addresses.lane(int(lane)).to(U64) for lane in (offsets.argmin(), offsets.argmax()))
                    with when(mask == (step.all_lanes if addresses.lanes > 1 else 1)):
                        known.leave_if(is_written(region, low) & is_written(region, high + size.to(U64) - 1))
                access = handed(step, Space.GLOBAL, addresses, size, mask)
                attempt.give_up_if(call(shadow.launch.meets_garbage, shadow.pointer, access) != 0)
        return region

    def dropped(self, step: WaveStep, space: Space, offsets: Int, size: U32, mask: U64, store: bool) -> None:
        _attempt_of(step).give_up_if(mask != 0)


def _joined(step: WaveStep, addresses: Int, size: U32, mask: U64) -> Callable[[], Pointer]:
    """Hands over an access to global memory, as that of a single lane if its lanes are known to adjoin."""
    attempt = _attempt_of(step)
    addresses = attempt.speculation.cheapest(addresses)
    offsets = attempt.speculation.offsets_of(addresses)
    adjoin = offsets is not None and np.array_equal(offsets, np.arange(step.lanes) * (size.constant or 0))
    if adjoin and mask.constant == step.all_lanes:
        addresses, size, mask = addresses.lane(0), size * step.lanes, U64.of(1)
    kept = attempt.held(addresses), attempt.held(size), attempt.held(mask)
    return lambda: handed(step, Space.GLOBAL, kept[0](), kept[1](), kept[2]())


def _end(step: WaveStep, addresses: Int, size: U32, mask: U64) -> U32:
    """Of a load from LDS or scratch. The run gives up if a lane lies outside those, so this does not wrap."""
    offsets = _attempt_of(step).speculation.offsets_of(addresses)
    if offsets is not None and step.exec.constant == step.all_lanes:
        return addresses.lane(int(offsets.argmax())).to(U32) + size
    return select(step.lanes_of(mask), addresses.to(U32) + size, 0).greatest()
