"""Registers that are used while a load is still on its way to them, and too many tensor transfers at once."""

from typing import Any

from msgspec.structs import replace

from difftest.hazards.causes import Symptom, by_wait, in_place
from difftest.hazards.checkers import Checker
from difftest.hazards.footprint import REGISTERS
from difftest.hazards.native.hits import report
from difftest.hazards.native.shadow import QUEUES, WORDS, Marker, Shadow
from difftest.jit.control import when
from difftest.jit.layout import Array, Field, Layout
from difftest.jit.pointers import Pointer
from difftest.jit.values import U32, U64, Bool, select
from difftest.machine.outcome import Finding, Hazards
from difftest.semantics.facts import Queue
from difftest.state.records import FIRST_VECTOR_ID

_TICKETS = 2 * QUEUES
_HALF = (1 << QUEUES) - 1
_LOADING_QUEUES = 1 << Queue.LOAD | 1 << Queue.LDS | 1 << Queue.SCALAR
_MOST_TRANSFERS = 11  # LLVM's fixTDM waits for 10 before each
_READ, _OVERWRITTEN, _CROWDED = range(3)


class _OrderedQueues(Layout):
    queues = Field(U64)  # those whose loads write a register in the order of their issue, as tickets
    held_lanes = Field(U64)  # those that a load keeps from use, whatever EXEC holds


class _Loads(Layout):
    """Those on their way to each register."""

    tickets = Array(U32, REGISTERS * 2 * QUEUES)  # for each half, the place in each queue of its latest load
    lanes = Array(U64, REGISTERS)
    loaders = Array(U32, REGISTERS * 2)


def _tickets(shadow: Shadow, register: U32) -> Pointer:
    return _Loads(shadow.state).tickets + register * 4 * _TICKETS


def _halves(mark: Marker, register: U32) -> U64:
    """The tickets of those that the instruction touches."""
    return select(register == mark.half_register, U64.of(_HALF) << mark.half * QUEUES, _HALF | _HALF << QUEUES)


def _for_both_halves(counts: Pointer) -> U32:
    return counts.load(U32, QUEUES).shuffle([*range(QUEUES)] * 2)


def _lanes(shadow: Shadow, register: U32) -> U64:
    return select(register >= FIRST_VECTOR_ID, shadow.touched_lanes, U64.of(-1))


def _loaded_lanes(shadow: Shadow, register: U32) -> U64:
    return _lanes(shadow, register) | select(shadow.exec != 0, _OrderedQueues(shadow.launch_state).held_lanes, 0)


def _still_pending(shadow: Shadow, register: U32) -> U64:
    """The tickets that have not been waited for. With none, the register is no longer pending."""
    late = (_tickets(shadow, register).load(U32, _TICKETS) > _for_both_halves(shadow.done)).mask()
    word = shadow.pending + (register >> 6) * 8
    word.store(word.load(U64) & ~((late == 0).to(U64) << register))
    return late


def _judge(shadow: Shadow, mark: Marker, register: U32, late: U64, is_read: Bool) -> None:
    late = select(
        is_read, late, late & ~(U64.of(1 | 1 << QUEUES) << mark.queue & _OrderedQueues(shadow.launch_state).queues)
    )
    lanes, ticket = (
        _Loads(shadow.state).lanes.item(U64, register) & _lanes(shadow, register),
        late.trailing_zeros().to(U32),
    )
    queue = ticket % QUEUES
    for problem, applies in (_READ, is_read), (_OVERWRITTEN, ~is_read):
        with when(applies & (late != 0) & (lanes != 0)):
            later = shadow.issued.item(U32, queue) - _tickets(shadow, register).item(U32, ticket)
            loader = _Loads(shadow.state).loaders.item(U32, register * 2 + ticket // QUEUES)
            report(shadow, problem, other_site=loader, register=register, lanes=lanes, queue=queue, later=later)


class MissingWaits(Checker):
    wave_state, launch_state = _Loads, _OrderedQueues

    def prepare(self, state: Any) -> None:
        unordered = 1 << Queue.SCALAR | self.target.unordered_load_results << Queue.LOAD
        state.queues = (_HALF & ~unordered) * (1 | 1 << QUEUES)
        state.held_lanes = (1 << self.launch.lanes) - 1 if self.target.loads_hold_every_lane else 0

    @staticmethod
    def before(shadow: Shadow, mark: Marker) -> None:
        for probe in mark.probes():
            for register, bit in probe.registers(probe.word(shadow.pending) & (probe.reads | probe.writes)):
                late = _still_pending(shadow, register)
                with when(late != 0, likely=False):
                    _judge(shadow, mark, register, late & _halves(mark, register), probe.reads & bit != 0)

    @staticmethod
    def update_pending(shadow: Shadow, register: U32) -> None:
        _still_pending(shadow, register)

    @staticmethod
    def waited(shadow: Shadow) -> None:
        """Otherwise each register is only cleared at its next use, which takes an inspection."""
        with when(((shadow.done.load(U32, QUEUES) != shadow.issued.load(U32, QUEUES)).mask() & _LOADING_QUEUES) == 0):
            shadow.pending.clear(8 * WORDS)

    @staticmethod
    def issued(shadow: Shadow, mark: Marker) -> None:
        with when(mark.queue == Queue.TENSOR, likely=False):
            pending = shadow.issued.item(U32, Queue.TENSOR) - shadow.done.item(U32, Queue.TENSOR)
            with when(pending > _MOST_TRANSFERS):
                report(shadow, _CROWDED, queue=Queue.TENSOR)
        entered, issued = (shadow.queues | shadow.queues << QUEUES).to(U64), _for_both_halves(shadow.issued)
        for probe in mark.probes():
            for register, bit in probe.registers(probe.writes):
                tickets, taken = _tickets(shadow, register), Bool.from_mask(entered & _halves(mark, register), _TICKETS)
                tickets.store(select(taken, issued, tickets.load(U32, _TICKETS)))
                earlier = select(
                    probe.word(shadow.pending) & bit != 0, _Loads(shadow.state).lanes.item(U64, register), 0
                )
                _Loads(shadow.state).lanes.set_item(register, earlier | _loaded_lanes(shadow, register))
                for half in range(2):
                    with when(_halves(mark, register).bit(half * QUEUES)):
                        _Loads(shadow.state).loaders.set_item(register * 2 + half, mark.site)
            probe.put(shadow.pending, probe.writes, True)

    def describe(self, hit: Any) -> Finding:
        if hit.problem == _CROWDED:
            message = f"over {_MOST_TRANSFERS} tensor transfers may be pending at once"
            return self.finding(hit, "missing-wait", message, f"put {self.wait(hit, _MOST_TRANSFERS - 1)} before it")
        verb, load = "overwritten" if hit.problem else "read", self.quoted(self.sites[hit.other_site])
        message = f"{self.register(hit.register)} is {verb} while {load} may still be loading it"
        return self.finding(hit, "missing-wait", message, f"put {self.wait(hit, hit.later)} before it")

    def conclude(self, hazards: Hazards) -> Hazards:
        """One wait serves every later use of the loads before it."""
        uses = (Symptom(self.describe(hit), hit) for hit in self.hits if hit.other_site)
        return replace(hazards, findings=in_place(hazards.findings, by_wait(self, uses)))
