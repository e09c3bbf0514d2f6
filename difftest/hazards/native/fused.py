"""The checks of a fused run.

The run gives up if a register that it touches is still being loaded, or if what it reads differs in the twin. Otherwise
the twin would compute just the same, and only the accesses and the waits are left to tell the checkers of.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import or_
from typing import NamedTuple

from difftest.hazards.native import clocks
from difftest.hazards.native.accesses import LdsLoad
from difftest.hazards.native.handlers import Checks, Entrance, are_ours, key_of, note_wait, tell
from difftest.hazards.native.hook import HazardHook, checker_of, handed
from difftest.hazards.native.pages import PAGE, is_written
from difftest.hazards.native.shadow import QUEUES, Marker, Shadow, words_of
from difftest.jit.control import block, call, set_bits, when
from difftest.jit.pointers import Pointer, spilled
from difftest.jit.values import U32, U64, Bool, Int, select
from difftest.machine.instrumentation import EmitMember
from difftest.semantics.facts import Queue
from difftest.state.attempt import Attempt
from difftest.state.hooks import Space
from difftest.state.records import FIRST_VECTOR_ID, VECTOR_FILE, Extent, WaveRecord
from difftest.state.step import WaveStep
from difftest.state.windows import region_of


class Stand(NamedTuple):
    """What the checks need to know of a member of a run. Registers are in sets."""

    touched: int = 0
    queue: int = Queue.NONE.value
    loaded: int = 0  # those that it loads, unless the run also waits for that
    has_twin: bool = False  # it may reach LDS or scratch, of which the twin has its own
    loads: bool = False
    left_pending: tuple[int, ...] = ()  # by queue, for a wait


def _meets(registers: Pointer, members: int) -> Bool:
    words = (registers.item(U64, word) & bits for word, bits in enumerate(words_of(members)) if bits)
    return reduce(or_, words, U64.of(0)) != 0


def _blame(attempt: Attempt, registers: Pointer, by_member: dict[int, int]) -> None:
    """Gives up if any of the members' registers is in the set."""
    with when(_meets(registers, reduce(or_, by_member.values(), 0)), likely=False):
        attempt.give_up_for({index: _meets(registers, own) for index, own in by_member.items() if own})


def _lds_load(step: WaveStep, addresses: U32, size: U32, mask: U64) -> LdsLoad:
    assert step.attempt
    if (offsets := step.attempt.speculation.offsets_of(addresses)) is not None and mask.constant == step.all_lanes:
        last = addresses.lane(int(offsets.argmax()))
    else:
        last = select(step.lanes_of(mask), addresses, 0).greatest()
    return LdsLoad(addresses, size, mask, last + size)


class _Ahead(Shadow):
    """As it will be after some of the run's waits."""

    done: Pointer = Pointer.of(0)


@dataclass(frozen=True)
class _RunHook(HazardHook):
    checks: Checks
    is_mirrored: bool  # the twin makes the same access

    def storing(self, step: WaveStep, addresses: Int, size: U32, mask: U64) -> None:
        def before_store(addresses: Int, size: U32, mask: U64) -> None:
            shadow = Shadow(step.wave.shadow)
            with when(mask != 0):
                call(shadow.launch.before_store, shadow.pointer, handed(step, Space.GLOBAL, addresses, size, mask))

        step.effect(before_store, addresses, size, mask)

    def hand_over(self, step: WaveStep, space: Space, addresses: Int, size: U32, mask: U64, store: bool) -> None:
        def tell_checkers(addresses: Int, size: U32, mask: U64, region: Pointer) -> None:
            shadow, is_minded = Shadow(step.wave.shadow), Bool.of(1)
            with when(mask != 0):
                if not store and space is not Space.SCRATCH:
                    load = Extent(region) if space is Space.GLOBAL else _lds_load(step, addresses.view(U32), size, mask)
                    seated = ((check, shadow.in_seat(seat)) for seat, check in enumerate(self.checks))
                    is_minded = reduce(or_, (check.minds_load(own, load) for check, own in seated))
                with when(is_minded, likely=None if store else False):
                    shadow.meets_garbage, shadow.meets_host, shadow.source = 0, 0, 0
                    call(checker_of(step, space, store), shadow.pointer, handed(step, space, addresses, size, mask))

        region = self._screened(step, addresses, size, mask, store) if space is Space.GLOBAL else Pointer.of(0)
        step.effect(tell_checkers, addresses, size, mask, region)

    def _screened(self, step: WaveStep, addresses: Int, size: U32, mask: U64, store: bool) -> Pointer:
        """Returns the region, which in a fused run is the same for all lanes."""
        assert step.attempt
        addresses = step.attempt.speculation.cheapest(addresses)
        shadow, first = Shadow(step.wave.shadow), addresses.lane(mask.trailing_zeros()).to(U64)
        region = region_of(step.launch, first)
        step.attempt.give_up_if((region.is_shared != 0) & (mask != 0))
        if not (store or self.is_mirrored):
            with when((region.unwritten != 0) & (mask != 0), likely=False), block() as known:
                offsets = step.attempt.speculation.offsets_of(addresses)
                if offsets is not None and offsets.max() < PAGE // 2:
                    low, high = (addresses.lane(int(lane)).to(U64) for lane in (offsets.argmin(), offsets.argmax()))
                    with when(mask == (step.all_lanes if addresses.lanes > 1 else 1)):
                        known.leave_if(is_written(region, low) & is_written(region, high + size.to(U64) - 1))
                access = handed(step, Space.GLOBAL, addresses, size, mask)
                step.attempt.give_up_if(call(shadow.launch.meets_garbage, shadow.pointer, access) != 0)
        return region.pointer

    def dropped(self, step: WaveStep, space: Space, offsets: Int, size: U32, mask: U64, store: bool) -> None:
        assert step.attempt
        step.attempt.give_up_if(mask != 0)


class RunGuard(NamedTuple):
    checks: Checks
    lanes: int
    stands: tuple[Stand, ...]

    def __repr__(self) -> str:
        return f"RunGuard {key_of(self.checks)} {[tuple(each) for each in self.stands]}"

    @property
    def is_persistent(self) -> bool:
        return are_ours(self.checks)

    def admit(self, wave: WaveRecord, attempt: Attempt) -> None:
        """A register may stop being pending early, since nothing touches it before the wait that completes it."""
        shadow, ahead = Shadow(wave.shadow), _Ahead(wave.shadow)
        with when(_meets(shadow.pending, reduce(or_, (each.touched for each in self.stands))), likely=False):
            ahead.done = spilled(shadow.done.load(U32, QUEUES))
            for first_touched, entered, left_pending in self._between_waits():
                for word, bits in enumerate(words_of(reduce(or_, first_touched.values(), 0))):
                    for place in set_bits(shadow.pending.item(U64, word) & bits) if bits else ():
                        tell(self.checks, "update_pending", ahead, place + 64 * word)
                _blame(attempt, shadow.pending, first_touched)
                if left_pending:
                    clocks.wait(ahead, U32.each(left_pending), later=U32.each(entered))

    def _between_waits(self) -> Iterator[tuple[dict[int, int], Sequence[int], Sequence[int]]]:
        """The registers that each member is the first to touch, the entries in each queue so far, and the wait."""
        entered, touched, first_touched = [0] * QUEUES, 0, {}
        for index, stand in enumerate(self.stands):
            first_touched[index], touched = stand.touched & ~touched, touched | stand.touched
            entered[stand.queue] += stand.queue != Queue.NONE
            if stand.left_pending:
                yield first_touched, entered, stand.left_pending
                first_touched = {}
        yield first_touched, entered, ()

    def emit_member(self, index: int, wave: WaveRecord, record: Pointer, attempt: Attempt, emit: EmitMember) -> None:
        stand, shadow = self.stands[index], Shadow(wave.shadow)
        if stand.left_pending:
            return self._emit_wait(index, shadow, attempt)
        if stand.queue == Queue.NONE:
            return emit(wave)

        def begin() -> None:
            shadow.mark, shadow.traits, shadow.queues = record, Marker(record).traits, 0
            clocks.enter_queue(shadow, U32.of(stand.queue))

        def note_loads(lanes: U64) -> None:
            shadow.exec = lanes
            call(shadow.launch.note_loads, shadow.pointer, record)

        attempt.later(begin)
        in_twin: dict[int, U32] = {}
        if stand.has_twin and stand.loads:
            with attempt.registers.undone() as in_twin:
                emit(WaveRecord(shadow.twin))
        emit(wave, _RunHook(self.checks, stand.has_twin))
        if stand.has_twin and not stand.loads:
            emit(WaveRecord(shadow.twin))
        if differences := [attempt.registers.read(offset) ^ value for offset, value in in_twin.items()]:
            attempt.give_up_if((reduce(or_, differences) != 0).any())
        if stand.loaded:
            attempt.later(note_loads, attempt.registers.exec)

    def _emit_wait(self, index: int, shadow: Shadow, attempt: Attempt) -> None:
        """Waits with no access between them count as one."""
        between = itertools.takewhile(lambda each: each.queue == Queue.NONE, self.stands[index + 1 :])
        if not any(each.left_pending for each in between):
            earlier = itertools.takewhile(lambda each: each.queue == Queue.NONE, self.stands[index::-1])
            least = map(min, zip(*(each.left_pending for each in earlier if each.left_pending), strict=True))
            attempt.later(partial(note_wait, self.checks, shadow, U32.each(least)))

    def conclude(self, wave: WaveRecord, attempt: Attempt) -> None:
        def as_set(offset: int) -> int:
            vector = (offset - VECTOR_FILE) // (4 * self.lanes)
            return 1 << (FIRST_VECTOR_ID + vector if vector >= 0 else offset // 4)

        def define_results() -> None:
            for word, bits in enumerate(words_of(written)):
                if bits:
                    shadow.differs.set_item(word, shadow.differs.item(U64, word) & ~bits)

        shadow, inputs = Shadow(wave.shadow), dict[int, int]()
        written = sum(map(as_set, attempt.registers.written))
        for offset, index in attempt.registers.inputs.items():
            inputs[index] = inputs.get(index, 0) | as_set(offset)
        _blame(attempt, shadow.differs, inputs)
        attempt.later(define_results)

    def enter_again(self, wave: WaveRecord, record: Pointer) -> None:
        tell(self.checks, "entered", Shadow(wave.shadow), Entrance(record + -Entrance.record_size).site)
