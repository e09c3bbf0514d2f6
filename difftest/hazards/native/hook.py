"""The hook that memory and barrier instructions are compiled with. It only hands their doings to shared routines."""

from dataclasses import dataclass

from difftest.hazards.native import bounds, clocks, global_race, lds_race, uninitialized
from difftest.hazards.native.accesses import Access
from difftest.hazards.native.shadow import Mark, Shadow, Trait
from difftest.hazards.queues import Queue
from difftest.isa.instruction import Family
from difftest.jit.control import call, finish, when
from difftest.jit.pointers import Pointer, stack
from difftest.jit.values import U32, U64, Int, select
from difftest.state.hooks import Hook, LaneAccess, Space
from difftest.state.records import Barrier
from difftest.state.step import Step

_PAST_LDS = len(Space)


def _hand_over(step: Step, space: int, addresses: Int, size: U32, mask: U64, store: bool) -> None:
    shadow, is_sink = Shadow(step.wave.shadow), store and space == Space.GLOBAL
    with when((mask != 0) & ((shadow.in_twin == 0) | (shadow.source != 0) | is_sink)):
        access = Access(stack(Access.record_size))
        access.addresses.store(addresses.to(U64).spread(step.lanes))
        access.mask, access.size, access.space, access.stores = mask, size.to(U64), space, store
        call(shadow.launch.access, shadow.pointer, access.pointer)


@dataclass(frozen=True)
class HazardHook(Hook):
    def accessed_by_lane(self, step: Step, access: LaneAccess, store: bool) -> None:
        _hand_over(step, access.space, access.addresses, U32.of(access.size), access.mask, store)

    def accessed_by_wave(self, step: Step, space: Space, address: U64, size: U32, data: Pointer, store: bool) -> None:
        _hand_over(step, space, address, size, U64.of(1), store)

    def overran_lds(self, step: Step, addresses: Int, size: U32, mask: U64, store: bool) -> None:
        _hand_over(step, _PAST_LDS, addresses, size, mask, store)

    def updating(self, step: Step) -> None:
        Shadow(step.wave.shadow).traits |= Trait.ATOMIC | Trait.ARRIVES * (step.form.family is Family.TENSOR)

    def arrived(self, step: Step, barrier: Barrier) -> None:
        shadow = Shadow(step.wave.shadow)
        if step.form.name == "s_endpgm":  # it waits for everything, but only those at the barrier can tell
            theirs = clocks.barrier_clock(shadow, barrier, barrier.completions)
            (theirs + shadow.index * clocks.ROW_BYTES).copy_from(shadow.issued, clocks.ROW_BYTES)
        call(shadow.launch.arrive, shadow.pointer, barrier.pointer)

    def awaits(self, step: Step, barrier: Barrier, completions: U64) -> None:
        shadow = Shadow(step.wave.shadow)
        shadow.awaited = clocks.barrier_clock(shadow, barrier, completions - 1)


def check_access(lanes: int, pointer: Pointer, argument: Pointer) -> None:
    shadow, access = Shadow(pointer), Access(argument)
    is_global = access.space == Space.GLOBAL
    with when(access.space != _PAST_LDS):
        uninitialized.note_addresses(shadow, access, lanes)
    with when(shadow.in_twin != 0):
        with when(is_global & (access.stores != 0)):
            uninitialized.check_store(shadow, access, lanes)
        finish(0)
    uninitialized.note_access(shadow, access)
    is_flat_lds = shadow.has(Trait.FLAT) & ~is_global & (access.space != Space.SCRATCH)
    queue = select(is_flat_lds, U32.of(Queue.LDS), Mark(shadow.mark).queue)
    clocks.enter_queue(shadow, queue)
    with when(is_global):
        global_race.check(shadow, access, queue, lanes)
        finish(0)
    bounds.check(shadow, access, lanes)
    with when(access.space == Space.LDS):
        lds_race.check(shadow, access, queue, lanes)
    finish(0)
