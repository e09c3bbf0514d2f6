"""Registers that are used while a load is still on its way to them."""

from difftest.hazards.native.hits import Problem, report
from difftest.hazards.native.shadow import QUEUES, Mark, Shadow
from difftest.hazards.queues import Queue
from difftest.jit.control import when
from difftest.jit.pointers import Pointer
from difftest.jit.values import U32, U64, Bool, select
from difftest.state.records import FIRST_VECTOR_ID


def _tickets(shadow: Shadow, register: U32) -> Pointer:
    return shadow.tickets + register * 4 * QUEUES


def _lanes(shadow: Shadow, register: U32) -> U64:
    return select(register >= FIRST_VECTOR_ID, shadow.touched_lanes, U64.of(-1))


def check(shadow: Shadow, mark: Mark) -> None:
    for probe in mark.probes():
        for register, bit in probe.registers(probe.word(shadow.pending) & (probe.reads | probe.writes)):
            late = (_tickets(shadow, register).load(U32, QUEUES) > shadow.done.load(U32, QUEUES)).mask()
            probe.put(shadow.pending, bit, late != 0)
            with when(late != 0, likely=False):
                _judge(shadow, mark, register, late, probe.reads & bit != 0)


def _judge(shadow: Shadow, mark: Mark, register: U32, late: U64, is_read: Bool) -> None:
    # A load may follow another into the same register, if they complete in order.
    late = select(is_read | (mark.queue == Queue.SCALAR), late, late & ~(U64.of(1) << mark.queue))
    lanes, queue = shadow.loaded_lanes.item(U64, register) & _lanes(shadow, register), late.trailing_zeros()
    for problem, applies in (Problem.EARLY_READ, is_read), (Problem.EARLY_WRITE, ~is_read):
        with when(applies & (late != 0) & (lanes != 0)):
            later = shadow.issued.item(U32, queue) - _tickets(shadow, register).item(U32, queue)
            loader = shadow.loaders.item(U32, register)
            report(shadow, problem, other_site=loader, register=register, lanes=lanes, queue=queue, later=later)


def note_loads(shadow: Shadow, mark: Mark) -> None:
    """After an instruction that has entered a queue."""
    entered, issued = Bool.from_mask(shadow.queues, QUEUES), shadow.issued.load(U32, QUEUES)
    for probe in mark.probes():
        for register, bit in probe.registers(probe.writes):
            tickets = _tickets(shadow, register)
            tickets.store(select(entered, issued, tickets.load(U32, QUEUES)))
            earlier = select(probe.word(shadow.pending) & bit != 0, shadow.loaded_lanes.item(U64, register), 0)
            shadow.loaded_lanes.set_item(register, earlier | _lanes(shadow, register))
            shadow.loaders.set_item(register, mark.site)
        probe.put(shadow.pending, probe.writes, True)
