"""The queues in which memory instructions complete, and the counters that tell a wave how far each has got.

Several queues may share a counter. A wait for N then leaves at most N pending in each, and that is all that it proves.
"""

from difftest.hazards.limits import uncheckable
from difftest.isa.instruction import NULL, Instruction, IsaOperand, Kind
from difftest.isa.syntax.immediates import DEPENDENCY_COUNTERS, waitcnt_fields
from difftest.isa.targets import Target
from difftest.semantics.catalog import facts_of
from difftest.semantics.facts import Queue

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
_ALU_COUNTERS = {name.removeprefix("depctr_"): bits for name, bits in DEPENDENCY_COUNTERS.items()}


def _counters(target: Target) -> dict[str, tuple[Queue, ...]]:
    return dict(_SPLIT_COUNTERS if target.split_counters else _SHARED_COUNTERS)


def queue_of(instruction: Instruction, target: Target, returns: bool) -> Queue:
    """A FLAT instruction is in this queue only if it reaches beyond LDS. `returns` is whether it writes a register."""
    facts = facts_of(instruction)
    if facts.queue not in (_LOAD, _STORE):
        return facts.queue
    only_stores = facts.queue is _STORE or (facts.is_atomic and not returns)
    return _STORE if only_stores and target.store_counter else _LOAD


def capacity(queue: Queue, target: Target) -> int:
    """A wave stalls rather than overflow a counter, so no more than this can be pending."""
    if queue is Queue.SCALAR:
        return 0xFFFF_FFFF  # which of them have completed is not known
    return target.most_pending_lds if queue is Queue.LDS else 63


def left_pending(instruction: Instruction, target: Target) -> dict[Queue, int]:
    """For a wait: how many of the latest instructions of each queue it lets stay incomplete."""
    counters = _counters(target)
    return {
        queue: most
        for counter, most in awaited(instruction, target).items()
        for queue in counters.get(counter, ())
        if queue is not Queue.SCALAR or most == 0
    }


def left_by_queue(instruction: Instruction, target: Target) -> tuple[int, ...]:
    """The same for every queue, or nothing if it waits for none."""
    left = left_pending(instruction, target)
    return tuple(left.get(queue, 0xFFFF_FFFF) for queue in Queue) if left else ()


def awaited(instruction: Instruction, target: Target) -> dict[str, int]:
    """For a wait: the most that it lets each counter hold."""
    counters, value = facts_of(instruction).awaits, instruction.modifiers.get("simm16", 0)
    if counters == ("depctr",):
        return {counter: bits.read(value) for counter, bits in _ALU_COUNTERS.items() if ~value & bits.mask}
    if counters == tuple(fields := waitcnt_fields(target)) and not target.split_counters:
        return {counter: bits.read(value) for counter, bits in fields.items()}
    if counters in (("everything",), tuple(fields)):  # split counters make the old instruction a wait for all
        return dict.fromkeys((*_counters(target), *_ALU_COUNTERS, "xcnt"), 0)
    if counters and any(operand != IsaOperand(Kind.SGPR, NULL) for operand in instruction.operands.values()):
        raise uncheckable(f"where {instruction.name} takes its count from a register")
    return {counter: value >> 8 * place & 63 for place, counter in enumerate(reversed(counters))}


def wait_for(counter: str, most: int, target: Target) -> str:
    """The instruction that waits until the counter holds no more than that."""
    if bits := _ALU_COUNTERS.get(counter):
        most, lowest = min(most, bits.read(0xFFFF) - 1), bits.mask & -bits.mask  # its largest count is no wait
        spelled_out = f"s_wait_alu depctr_{counter}({most})"
        return spelled_out if target.split_counters else f"s_waitcnt_depctr {0xFFFF & ~bits.mask | most * lowest:#x}"
    if target.split_counters:
        return f"s_wait_{counter} {most}"
    return f"s_waitcnt_vscnt null, {most}" if counter == "vscnt" else f"s_waitcnt {counter}({most})"


def wait_text(queue: Queue, target: Target, pending: int) -> str:
    """The wait that completes all but so many of the queue's latest instructions."""
    counter = next(name for name, queues in _counters(target).items() if queue in queues)
    return wait_for(counter, 0 if queue is Queue.SCALAR else pending, target)
