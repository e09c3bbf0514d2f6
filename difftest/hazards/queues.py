"""The queues in which memory instructions complete, and the counters that tell a wave how far each has got.

Several queues may share a counter. A wait for N then leaves at most N pending in each, and that is all that it proves.
"""

import re
from enum import IntEnum

from difftest.errors import UnsupportedError
from difftest.isa.instruction import NULL, Family, Instruction, Kind, Operand
from difftest.isa.syntax.immediates import waitcnt_fields
from difftest.isa.targets import Generation


class Queue(IntEnum):
    """Each completes in order, but for SCALAR."""

    LOAD = 0  # on gfx9, stores too
    STORE = 1
    LDS = 2
    SCALAR = 3
    ASYNC_LOAD = 4  # its counter falls in order, but its writes to LDS land in any order
    ASYNC_STORE = 5
    TENSOR = 6
    NONE = 7


_LOAD, _STORE, _LDS, _SCALAR, _ASYNC_LOAD, _ASYNC_STORE, _TENSOR, _ = Queue
_SHARED_COUNTERS = {"vmcnt": (_LOAD,), "vscnt": (_STORE,), "lgkmcnt": (_LDS, _SCALAR)}
_SPLIT_COUNTERS = {
    "loadcnt": (_LOAD,),
    "storecnt": (_STORE,),
    "dscnt": (_LDS,),
    "kmcnt": (_SCALAR,),
    "asynccnt": (_ASYNC_LOAD, _ASYNC_STORE),
    "tensorcnt": (_TENSOR,),
}
_UNCOUNTED = re.compile(r".*prefetch|buffer_gl[01]_inv|ds_nop")
_STORES = re.compile(r".*_store_|global_wb")
_RETURNS_LATE = re.compile("s_sendmsg_rtn|s_get_barrier_state")


def _counters(generation: Generation) -> dict[str, tuple[Queue, ...]]:
    return dict(_SPLIT_COUNTERS if generation >= Generation.GFX12 else _SHARED_COUNTERS)


def queue_of(instruction: Instruction, generation: Generation, returns: bool) -> Queue:
    """A FLAT instruction is in this queue only if it reaches beyond LDS. `returns` is whether it writes a register."""
    name, family = instruction.name, instruction.family
    if _UNCOUNTED.match(name):
        return Queue.NONE
    if "_async_" in name:
        return Queue.ASYNC_STORE if "_store_" in name else Queue.ASYNC_LOAD
    if family in (Family.FLAT, Family.BUFFER):
        only_stores = _STORES.match(name) or ("_atomic_" in name and not returns)
        return Queue.STORE if only_stores and generation > Generation.GFX9 else Queue.LOAD
    if family is Family.SMEM or _RETURNS_LATE.match(name):
        return Queue.SCALAR
    return {Family.DS: Queue.LDS, Family.TENSOR: Queue.TENSOR}.get(family, Queue.NONE)


def capacity(queue: Queue, generation: Generation) -> int:
    """A wave stalls rather than overflow a counter, so no more than this can be pending."""
    if queue is Queue.SCALAR:
        return 0xFFFF_FFFF  # which of them have completed is not known
    return 15 if queue is Queue.LDS and generation is Generation.GFX9 else 63


def left_pending(instruction: Instruction, generation: Generation) -> dict[Queue, int]:
    """For a wait: how many of the latest instructions of each queue it lets stay incomplete."""
    counters = _counters(generation)
    return {
        queue: most
        for counter, most in _awaited(instruction, generation).items()
        for queue in counters.get(counter, ())
        if queue is not Queue.SCALAR or most == 0
    }


def _awaited(instruction: Instruction, generation: Generation) -> dict[str, int]:
    name, value = instruction.name, instruction.modifiers.get("simm16", 0)
    if name == "s_wait_idle" or (name == "s_waitcnt" and generation >= Generation.GFX12):
        return dict.fromkeys(_counters(generation), 0)  # gfx12 runs the old instruction as a wait for everything
    if name == "s_waitcnt":
        return {counter: bits.read(value) for counter, bits in waitcnt_fields(generation).items()}
    if not name.startswith("s_wait"):
        return {}
    if any(operand != Operand(Kind.SGPR, NULL) for operand in instruction.operands.values()):
        raise UnsupportedError(f"hazards cannot be checked where {name} takes its count from a register")
    *first, last = name.split("_")[2:] or [name]
    return dict.fromkeys(first, value >> 8 & 63) | {last: value & 63}


def wait_text(queue: Queue, generation: Generation, pending: int) -> str:
    """The wait that completes all but so many of the queue's latest instructions."""
    counter = next(name for name, queues in _counters(generation).items() if queue in queues)
    pending = 0 if queue is Queue.SCALAR else pending
    if generation >= Generation.GFX12:
        return f"s_wait_{counter} {pending}"
    return f"s_waitcnt_vscnt null, {pending}" if queue is Queue.STORE else f"s_waitcnt {counter}({pending})"
