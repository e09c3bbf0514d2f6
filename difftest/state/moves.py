"""Moves the bytes of a load or store, by the quickest way that its addresses allow."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial

import numpy as np

from difftest.jit.control import Block, Variable, block, count, set_bits, when
from difftest.jit.pointers import Pointer, spilled
from difftest.jit.shapes import Offsets
from difftest.jit.values import U64, Int
from difftest.state import patterns
from difftest.state.form import AddressPattern
from difftest.state.hooks import LaneAccess, Space
from difftest.state.step import WaveStep
from difftest.state.windows import visit, window_at

_UNROLL = 8


class LaneMove:
    def __init__(self, step: WaveStep, access: LaneAccess, store: bool) -> None:
        self._step, self._store = step, store
        self._is_common = access.size == access.stride and not access.is_rare
        self._may_have_pattern = self._is_common and access.space is not Space.SCRATCH
        self._window_at = partial(window_at, step, access.space, store)
        self._offsets: Offsets | None = None  # between the addresses, if those are enough to go by
        if step.attempt and (offsets := step.attempt.speculation.offsets_of(access.addresses)) is not None:
            access = access._replace(addresses=step.attempt.speculation.cheapest(access.addresses))
            offsets = np.broadcast_to(offsets, step.lanes)
            if self._may_have_pattern and patterns.is_compact(offsets, access.size, store):
                self._offsets = offsets
        self.access = access

    def emit(self, before_lanes: Callable[[], None]) -> U64:
        """Returns the lanes that are out of range. `before_lanes` comes before any way that may leave some out."""
        step, access, window, missed = self._step, self.access, self._window_at, Variable(U64.of(0))
        with block() as done:
            if self._offsets is not None:  # a register takes nothing from an inactive lane, so that may load too
                with when(access.mask == (step.all_lanes if self._store else step.exec), likely=True):
                    patterns.move_by_shape(access, self._offsets, self._copy, window, done.leave)
            for leave in self._tries(AddressPattern.RUNS, done):
                patterns.move_runs(access, self._copy, window, leave)
            for leave in self._tries(AddressPattern.BROADCASTS, done) if not self._store and access.size >= 4 else ():
                patterns.load_broadcasts(access, window, leave)
            before_lanes()
            for leave in self._tries(AddressPattern.PARTIAL_RUN, done):
                patterns.move_partial_run(access, self._copy, window, leave)
            for leave in self._tries(AddressPattern.NEARBY, done) if not self._store and access.size == 4 else ():
                patterns.load_nearby_dwords(access, window, leave)
            if step.attempt and (access.is_rare or not self._needs(AddressPattern.IRREGULAR)):
                step.attempt.give_up()
            else:
                step.note_pattern(AddressPattern.IRREGULAR)
                visitor = partial(step.effect, self._move_lanes) if self._store else self._move_lanes
                missed.value = visit(step, access, self._store, visitor)
        return missed.value

    def _needs(self, pattern: AddressPattern) -> bool:
        """A fused run has code only for the patterns that the instruction's handler has met."""
        allows_gaps = pattern in AddressPattern.PARTIAL_RUN | AddressPattern.IRREGULAR
        may_have_gaps = self.access.mask.constant != self._step.all_lanes
        return self._step.expects(pattern) and (self._offsets is None or (allows_gaps and may_have_gaps))

    def _tries(self, pattern: AddressPattern, done: Block) -> Iterator[patterns.Done]:
        def leave() -> None:
            self._step.note_pattern(pattern)
            done.leave()

        if self._may_have_pattern and self._needs(pattern):
            is_partial = pattern is AddressPattern.PARTIAL_RUN
            with nullcontext() if is_partial else when(self.access.mask == self._step.all_lanes, likely=True):
                yield leave

    def _copy(self, memory: Pointer, data: Pointer, length: Int | int) -> None:
        if not self._store:
            data.copy_from(memory, length)
        elif isinstance(length, int):
            self._step.effect(partial(Pointer.copy_from, size=length), memory, data)
        else:
            self._step.effect(Pointer.copy_from, memory, data, length)

    def _move_lanes(self, host: Pointer, offsets: Int, good: U64) -> None:
        access, by_lane = self.access, spilled(offsets)

        def copy_lane(lane: Int) -> None:
            memory, data = host + by_lane.item(type(offsets), lane), access.data + lane * access.stride
            (memory if self._store else data).copy_from(data if self._store else memory, access.size)

        with block() as moved:
            if self._is_common:
                with when(good == self._step.all_lanes, likely=True):
                    for base in count(self._step.lanes, _UNROLL):
                        for i in range(_UNROLL):
                            copy_lane(base.to(U64) + i)
                    moved.leave()
            for lane in set_bits(good):
                copy_lane(lane)
