"""GLOBAL, SCRATCH and FLAT instructions."""

from collections.abc import Callable
from functools import partial
from typing import Any

from difftest.errors import UnsupportedError
from difftest.jit.control import when
from difftest.jit.values import I32, U32, U64, Int
from difftest.semantics.facts import Action, Implicit, Queue
from difftest.semantics.memory import transfers
from difftest.semantics.memory.atomics import named_atomics
from difftest.semantics.memory.transfers import ELEMENTS, IMMEDIATES, DataType, Perform, Reach
from difftest.semantics.registry import instruction, without_effect
from difftest.state.apertures import PRIVATE_APERTURE, SHARED_APERTURE
from difftest.state.hooks import Space
from difftest.state.memory import Staging
from difftest.state.ordering import note_poll
from difftest.state.replaceable import replaceable
from difftest.state.step import WaveStep

Move = Callable[[DataType, Reach, WaveStep], None]

_FLAT_SCRATCH_LANE_SHIFT = 52  # gfx1250

without_effect("{global,flat}_prefetch_b8")
without_effect("global_wb buffer_wbl2", Action.WRITE_BACK, cache="scoped")


@instruction("global_inv buffer_inv", "next_pc", action=Action.INVALIDATE, cache="scoped")
@instruction(
    "global_wbinv", "next_pc", action=Action.INVALIDATE, cache="scoped", also_writes_back=True, queue=Queue.STORE
)
@instruction("buffer_wbinvl1{,_vol}", "next_pc", action=Action.INVALIDATE, cache="near")
@instruction("buffer_gl0_inv", "next_pc", action=Action.INVALIDATE, cache="near", queue=Queue.NONE)
@instruction("buffer_gl1_inv", "next_pc", action=Action.INVALIDATE, cache="far", queue=Queue.NONE)
@instruction("buffer_invl2", "next_pc", action=Action.INVALIDATE)
def invalidate(step: WaveStep) -> None:
    """There are no caches, but a loop that invalidates them is probably waiting for another workgroup."""
    step.modifier("coherent")
    note_poll(step)


def signed_offset(step: WaveStep) -> U64:
    return step.immediate("offset").view(I32).to(U64)


@replaceable
def widen_offset(step: WaveStep, offset: U32) -> U64:
    """The VGPR that is added to a base in SGPRs."""
    return offset.view(I32).to(U64) if step.target.signed_global_offset else offset.to(U64)


def _scale(step: WaveStep, size: int) -> int:
    return size if step.modifier("scale_offset") else 1


def global_addresses(step: WaveStep, size: int) -> U64:
    if not step.has("saddr"):
        return step.read("addr", U64) + signed_offset(step)
    base = step.read("saddr", U64) + signed_offset(step)
    return widen_offset(step, step.read("addr", U32)) * _scale(step, size) + base


def reach_global(step: WaveStep, staging: Staging, perform: Perform) -> None:
    perform(staging.access(Space.GLOBAL, global_addresses(step, staging.size), step.exec))


def reach_scratch(step: WaveStep, staging: Staging, perform: Perform) -> None:
    offsets = step.immediate("offset")
    if step.has("saddr"):
        offsets += step.read("saddr", U32)
    if step.has("addr"):
        offsets += step.read("addr", U32) * _scale(step, staging.size)
    perform(staging.access(Space.SCRATCH, offsets, step.exec))


def _reach_flat(step: WaveStep, staging: Staging, perform: Perform) -> None:
    addresses = global_addresses(step, staging.size).spread(step.lanes)
    shared = step.mask_of(addresses >> 32 == SHARED_APERTURE >> 32)
    private_bits = _FLAT_SCRATCH_LANE_SHIFT + 6 if step.target.global_scratch else 32
    private = step.mask_of(addresses >> private_bits == PRIVATE_APERTURE >> private_bits)
    if step.target.global_scratch:
        owners = addresses.field(_FLAT_SCRATCH_LANE_SHIFT, 6).to(U32)
        with when(private & step.mask_of(owners != step.lane_ids) != 0, likely=False):
            step.refuse("a flat access to another lane's scratch")
    if step.target.flat_offset_bug:
        with when((step.immediate("offset") != 0) & (step.exec & ~shared & ~private != 0), likely=False):
            step.refuse(f"an offset in a flat access to global memory, which {step.target.name} is known to lose,")
    routes: list[tuple[Space, Int, U64]] = [
        (Space.GLOBAL, addresses, step.exec & ~shared & ~private),
        (Space.LDS, addresses.to(U32), shared),
        (Space.SCRATCH, addresses.to(U32), private),
    ]
    for space, within, mask in routes:
        with when(mask != 0):
            perform(staging.access(space, within, mask))


def _reach_by_lane_id(step: WaveStep, staging: Staging, perform: Perform) -> None:
    if not step.has("saddr"):
        raise UnsupportedError("an access by lane id with no scalar base is not supported")
    addresses = step.read("saddr", U64) + signed_offset(step) + step.lane_ids.to(U64) * 4
    perform(staging.access(Space.GLOBAL, addresses, step.exec))


def _define(name: str, action: Action, emit: Move, element: DataType, reach: Reach, **facts: Any) -> None:
    instruction(name, *IMMEDIATES, **element.moved_by(action), **facts)(partial(emit, element, reach))


def define_transfers(family: str, reach: Reach, load: Move) -> None:
    for suffix, element in ELEMENTS.items():
        _define(f"{family}_load_{suffix}", Action.LOAD, load, element, reach)
        _define(f"{family}_store_{suffix}", Action.STORE, transfers.store, element, reach)


for _family, _reach in ("global", reach_global), ("flat", _reach_flat):
    for _name, _suffix, _atomic, _kind in named_atomics():
        _emit = partial(transfers.global_atomic, _atomic, _kind, _reach)
        instruction(f"{_family}_atomic_{_name}{_suffix}", *IMMEDIATES, **_atomic.facts)(_emit)
    for _suffix in "b32", "b64", "b128":
        _define(f"{_family}_load_monitor_{_suffix}", Action.LOAD, transfers.load, ELEMENTS[_suffix], _reach)
define_transfers("flat", _reach_flat, transfers.load)

# M0 names the workgroups of a multicast. Each asks for the data itself, so each can be served alone.
for _suffix in "b32", "b64", "b128":
    _define(f"cluster_load_{_suffix}", Action.LOAD, transfers.load, ELEMENTS[_suffix], reach_global, reads=Implicit.M0)

_define("global_load_{addtid_b32,dword_addtid}", Action.LOAD, transfers.load, DataType(4), _reach_by_lane_id)
_define("global_store_{addtid_b32,dword_addtid}", Action.STORE, transfers.store, DataType(4), _reach_by_lane_id)
