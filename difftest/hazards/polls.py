"""Loops that wait for a word of LDS to change."""

from collections.abc import Sequence
from functools import reduce
from operator import or_

from difftest.hazards.footprint import EXEC, MEMORY_FAMILIES, SCC, Footprint, footprint_of
from difftest.hazards.nature import synchronises
from difftest.isa.instruction import Family
from difftest.isa.syntax.immediates import signed16
from difftest.machine.instrumentation import Placed
from difftest.semantics.facts import Action, Flow


def lds_poll(block: Sequence[Placed]) -> Placed | None:
    """The load of a loop that does nothing with memory but read one LDS word again and again."""
    last = block[-1]
    branch = footprint_of(last.code, last.context)
    top = last.pc + len(last.code) + 4 * signed16(branch.instruction.modifiers.get("simm16", 0))
    if branch.facts.flow is not Flow.CONDITIONAL or not block[0].pc <= top <= last.pc:
        return None
    body = [(placed, footprint_of(placed.code, placed.context)) for placed in block if top <= placed.pc]
    accesses = [(placed, footprint) for placed, footprint in body if footprint.instruction.family in MEMORY_FAMILIES]
    if len(accesses) != 1 or any(synchronises(footprint.facts) for _, footprint in body):
        return None
    (placed, load), written = accesses[0], reduce(or_, (footprint.writes for _, footprint in body))
    moves = any(footprint.writes & load.reads and footprint.reads & written for _, footprint in body)
    is_word = load.instruction.family is Family.DS and 1 <= load.writes.bit_count() <= 2
    return placed if is_word and not moves and _decides_branch(load, [footprint for _, footprint in body]) else None


def _decides_branch(load: Footprint, body: list[Footprint]) -> bool:
    derived = load.writes
    for footprint in body[body.index(load) + 1 : -1]:
        is_scalar = footprint.instruction.family is Family.SALU and footprint.facts.action is not Action.WAIT
        changed = footprint.writes | SCC * (is_scalar and bool(footprint.reads))
        derived = derived | changed if footprint.reads & derived else derived & ~changed
    return bool(derived & (body[-1].reads or EXEC))
