"""The hook that memory and barrier instructions are compiled with. It only hands their doings to shared routines."""

from dataclasses import dataclass

from difftest.hazards.native import clocks
from difftest.hazards.native.accesses import WaveAccess
from difftest.hazards.native.shadow import ACCESSES, DROPS, Shadow, Trait
from difftest.isa.instruction import Family
from difftest.jit.control import call, when
from difftest.jit.pointers import Pointer, stack
from difftest.jit.values import U32, U64, UNSIGNED, Int
from difftest.semantics.catalog import facts_of
from difftest.semantics.facts import Flow
from difftest.state import flow
from difftest.state.hooks import LARGEST_ACCESS, LaneAccess, Space
from difftest.state.records import Barrier, Exit
from difftest.state.step import Hook, WaveStep


def handed(step: WaveStep, space: Space, addresses: Int, size: U32, mask: U64) -> Pointer:
    assert (size.constant or 0) * addresses.lanes <= LARGEST_ACCESS
    access = WaveAccess(stack(WaveAccess.record_size), space, False, step.lanes)
    given = addresses.view(UNSIGNED[addresses.bits]).saturated(access.width)
    access.addresses.store(given if mask.constant == 1 else given.spread(step.lanes))
    access.mask, access.size = mask, size.to(U64)
    return access.pointer


def _call(step: WaveStep, routine: Pointer, space: Space, addresses: Int, size: U32, mask: U64, store: bool) -> None:
    shadow = Shadow(step.wave.shadow)
    may_differ = shadow.source | shadow.meets_garbage if store and space is Space.GLOBAL else shadow.source
    with when((mask != 0) & ((shadow.in_twin == 0) | (may_differ != 0))):
        call(routine, shadow.pointer, handed(step, space, addresses, size, mask))


def checker_of(step: WaveStep, space: Space, store: bool) -> Pointer:
    return Shadow(step.wave.shadow).launch.check_access.item(Pointer, ACCESSES.index((space, store)))


@dataclass(frozen=True)
class HazardHook(Hook):
    def storing(self, step: WaveStep, addresses: Int, size: U32, mask: U64) -> None:
        shadow = Shadow(step.wave.shadow)
        with when((mask != 0) & ((shadow.in_twin == 0) | (shadow.source != 0))):
            is_refused = call(
                shadow.launch.before_store, shadow.pointer, handed(step, Space.GLOBAL, addresses, size, mask)
            )
            with when(is_refused != 0, likely=False):
                flow.leave(step.wave, Exit.WAIT_TURN, step.record)

    def hand_over(self, step: WaveStep, space: Space, addresses: Int, size: U32, mask: U64, store: bool) -> None:
        _call(step, checker_of(step, space, store), space, addresses, size, mask, store)

    def accessed_by_lane(self, step: WaveStep, access: LaneAccess, store: bool) -> None:
        self.hand_over(step, access.space, access.addresses, U32.of(access.size), access.mask, store)

    def accessed_by_wave(
        self, step: WaveStep, space: Space, address: U64, size: U32, data: Pointer, store: bool
    ) -> None:
        self.hand_over(step, space, address, size, U64.of(1), store)

    def dropped(self, step: WaveStep, space: Space, offsets: Int, size: U32, mask: U64, store: bool) -> None:
        routine = Shadow(step.wave.shadow).launch.check_dropped.item(Pointer, DROPS.index((space, store)))
        _call(step, routine, space, offsets, size, mask, store)

    def read_unwritten(self, step: WaveStep) -> None:
        shadow = Shadow(step.wave.shadow)
        shadow.meets_garbage, shadow.reads_outside = 1, 1

    def updating(self, step: WaveStep) -> None:
        Shadow(step.wave.shadow).traits |= Trait.ATOMIC | Trait.ARRIVES * (step.form.family is Family.TENSOR)

    def arrived(self, step: WaveStep, barrier: Barrier) -> None:
        shadow = Shadow(step.wave.shadow)
        if facts_of(step.form).flow is Flow.END:  # it waits for everything, but only those at the barrier can tell
            theirs = clocks.barrier_clock(shadow, barrier, barrier.completions)
            (theirs + shadow.index * clocks.ROW_BYTES).copy_from(shadow.issued, clocks.ROW_BYTES)
        call(shadow.launch.arrive, shadow.pointer, barrier.pointer)

    def awaits(self, step: WaveStep, barrier: Barrier, completions: U64) -> None:
        shadow = Shadow(step.wave.shadow)
        shadow.awaited = clocks.barrier_clock(shadow, barrier, completions - 1)
