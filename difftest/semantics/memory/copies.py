"""Copies between global memory and LDS that pass through no register."""

from functools import partial

from difftest.isa.instruction import M0
from difftest.jit.values import U32, U64, Int
from difftest.semantics.facts import Action, Implicit, Queue
from difftest.semantics.memory import transfers
from difftest.semantics.memory.flat import define_transfers, global_addresses, reach_global, reach_scratch
from difftest.semantics.memory.transfers import ELEMENTS, IMMEDIATES, DataType, Reach
from difftest.semantics.registry import instruction
from difftest.state import memory
from difftest.state.assumptions import Assumption
from difftest.state.hooks import LaneAccess, Space
from difftest.state.memory import Staging
from difftest.state.replaceable import replaceable
from difftest.state.step import WaveStep


@replaceable
def direct_lds_offset(step: WaveStep) -> U32:
    """The immediate moves this end of the copy as well as the other."""
    return step.immediate("offset")


@replaceable
def deliver_to_lds(step: WaveStep, access: LaneAccess) -> None:
    memory.store(step, access)


def load_to_lds(element: DataType, reach: Reach, step: WaveStep) -> None:
    """Lane after lane from M0 on. Short data is widened to a dword, and out-of-range lanes write zeros."""
    transfers.order_if_coherent(step, polls=False)
    staging = transfers.fetch(step, element.size, reach)
    if element.size < 4:
        widened = transfers.extended(staging.dwords()[0], element)
        staging = Staging(step, 4)
        staging.fill([widened])
    start = step.scalar(M0).field(0, (step.target.lds_bytes - 1).bit_length()) + direct_lds_offset(step)
    addresses = step.lane_ids * (4 if element.size <= 4 else 16) + start
    deliver_to_lds(step, staging.access(Space.LDS, addresses, step.exec))


def load_to_registers_or_lds(element: DataType, reach: Reach, step: WaveStep) -> None:
    (load_to_lds if step.modifier("lds") else transfers.load)(element, reach, step)


@replaceable
def async_lds_addresses(step: WaveStep, role: str) -> U32:
    return step.read(role, U32) + step.immediate("offset")


def _in_lds(step: WaveStep, addresses: Int, size: int, store: bool) -> U64:
    inside = step.mask_of(addresses.to(U64) + size <= step.wave.lds_size.to(U64))
    memory.note_dropped(step, Space.LDS, addresses, U32.of(size), step.exec & ~inside, store)
    return inside


def _load_async(size: int, step: WaveStep) -> None:
    """A lane whose LDS address is out of range does not touch global memory either: that is how kernels mask it."""
    transfers.order_if_coherent(step, polls=False)
    staging, addresses = Staging(step, size), async_lds_addresses(step, "vdst")
    staging.clear()
    mask = _in_lds(step, addresses, size, store=True)
    memory.load(step, staging.access(Space.GLOBAL, global_addresses(step, size), mask))
    memory.store(step, staging.access(Space.LDS, addresses, mask))


def _store_async(size: int, step: WaveStep) -> None:
    transfers.order_if_coherent(step, polls=False)
    staging, addresses = Staging(step, size), async_lds_addresses(step, "data0")
    staging.clear()
    mask = _in_lds(step, addresses, size, store=False)
    step.assume(Assumption.MASKED_ASYNC_STORE, mask != step.exec)
    memory.load(step, staging.access(Space.LDS, addresses, mask))
    memory.store(step, staging.access(Space.GLOBAL, global_addresses(step, size), mask))


_direct = partial(instruction, action=Action.COPY_TO_LDS, reads=Implicit.M0, samples_m0=True)
_async_load = partial(instruction, action=Action.COPY_TO_LDS, queue=Queue.ASYNC_LOAD)
_async_store = partial(instruction, action=Action.COPY_FROM_LDS, queue=Queue.ASYNC_STORE)
for _family, _reach in ("global", reach_global), ("scratch", reach_scratch):
    define_transfers(_family, _reach, load_to_registers_or_lds)  # before gfx942, a modifier sends a load to LDS
    for _suffix in "ubyte", "sbyte", "ushort", "sshort", "dword", "dwordx3", "dwordx4":
        _direct(f"{_family}_load_lds_{_suffix}", *IMMEDIATES)(partial(load_to_lds, ELEMENTS[_suffix], _reach))
for _bits in 8, 32, 64, 128:
    for _family, _reads in ("global", Implicit.DESTINATION), ("cluster", Implicit.DESTINATION | Implicit.M0):
        _async_load(f"{_family}_load_async_to_lds_b{_bits}", *IMMEDIATES, reads=_reads)(
            partial(_load_async, _bits // 8)
        )
    _async_store(f"global_store_async_from_lds_b{_bits}", *IMMEDIATES)(partial(_store_async, _bits // 8))
