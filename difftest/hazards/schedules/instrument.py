"""Puts a schedule's records around the instructions that enter a queue, and before those that wait."""

import struct
from collections.abc import Sequence

from difftest.codeobject.kernel import Kernel
from difftest.hazards.footprint import SCALARS, VECTORS, Footprint, footprint_of
from difftest.hazards.native.handlers import Wait
from difftest.hazards.queues import capacity, left_pending, queue_of
from difftest.hazards.schedules.native import handlers
from difftest.hazards.schedules.records import MOST_PENDING, MOST_VECTORS, Issue, Manner
from difftest.machine.instrumentation import Instrument, Placed
from difftest.semantics.facts import Action, Flow, Pipe, Queue
from difftest.state.records import FIRST_VECTOR_ID

_COPIES = Action.COPY_TO_LDS, Action.COPY_FROM_LDS
_POSTPONED = Action.LOAD, Action.STORE, Action.ATOMIC, Action.INVALIDATE, Action.WRITE_BACK, Action.COMPUTE, *_COPIES


def _members(registers: int) -> list[int]:
    return [number for number in range(registers.bit_length()) if registers >> number & 1]


def _manner(footprint: Footprint) -> Manner:
    facts = footprint.facts
    is_copy = facts.action in _COPIES or bool(footprint.instruction.modifiers.get("lds"))
    fits = ((footprint.inputs | footprint.writes) & VECTORS).bit_count() <= MOST_VECTORS
    is_known = facts.action in _POSTPONED and facts.space != "flat" and (facts.half is not None or not facts.merges)
    holds = {
        Manner.IS_LATE: fits and is_known and not facts.is_alu,
        Manner.ACTS_LATE: facts.pipe is Pipe.LDS or is_copy,
        Manner.MAY_STORE: facts.may_store and facts.pipe is not Pipe.LDS and not is_copy,
        Manner.MAY_REACH_LDS: facts.space == "flat",
        Manner.FILLS_ALL_LANES: bool(facts.transposes),
    }
    return Manner(sum(manner for manner, is_held in holds.items() if is_held))


class Postponer(Instrument):
    def __init__(self, kernel: Kernel) -> None:
        self._text_address = kernel.code_object.text_address

    def records(self, block: Sequence[Placed]) -> tuple[bytes, list[bytes]]:
        return b"", [self._around(placed) for placed in block]

    def _around(self, placed: Placed) -> bytes:
        footprint, configuration = footprint_of(placed.code, placed.context), placed.context.configuration
        instruction, facts, target = footprint.instruction, footprint.facts, configuration.target
        own, record = handlers(configuration.lanes), placed.record()
        if waits := dict.fromkeys(Queue, 0) if facts.flow is Flow.END else left_pending(instruction, target):
            wait = Wait.new(handler=own.wait)
            wait.left_pending[:] = [waits.get(queue, MOST_PENDING) for queue in Queue]
            return bytes(wait) + record
        if (queue := queue_of(instruction, target, bool(footprint.writes))) is Queue.NONE:
            return record
        manner, scalars = _manner(footprint), _members(footprint.writes & SCALARS)
        keeps_half = facts.half is not None and not configuration.sram_ecc
        issue = Issue.new(
            handler=own.issue,
            place=(placed.pc - self._text_address) // 4,
            queue=queue,
            capacity=min(capacity(queue, target), MOST_PENDING - 1),
            manner=manner,
            result_bits=0xFFFF << 16 * (facts.half or 0) if keeps_half else 0xFFFF_FFFF,
            first_scalar=min(scalars, default=0),
            scalar_results=len(scalars),
        )
        if Manner.IS_LATE in manner:
            results = _members(footprint.writes & VECTORS)
            vectors = results + _members(footprint.inputs & ~footprint.writes & VECTORS)
            issue.vectors[: len(vectors)] = [number - FIRST_VECTOR_ID for number in vectors]
            issue.vector_results, issue.vector_count = len(results), len(vectors)
            record += struct.pack("<Q", own.back)
        issue.size = Issue.record_size + len(record)
        return bytes(issue) + record
