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


def loop_bytes(branch: Footprint) -> int:
    """From where a conditional branch goes back to, to its end. 0 for any other instruction."""
    is_conditional = branch.facts.flow is Flow.CONDITIONAL
    return max(-4 * signed16(branch.instruction.modifiers.get("simm16", 0)), 0) if is_conditional else 0


def lds_poll(block: Sequence[Placed]) -> int | None:
    """The block ends in a loop with one access. This is its index, if the loop reads one LDS word again and again."""
    last = block[-1]
    top = last.pc + len(last.code) - loop_bytes(footprint_of(last.code, last.context))
    body = [(at, footprint_of(placed.code, placed.context)) for at, placed in enumerate(block) if top <= placed.pc]
    accesses = [(at, footprint) for at, footprint in body if footprint.instruction.family in MEMORY_FAMILIES]
    if any(synchronises(footprint.facts) for _, footprint in body):
        return None
    [(index, load)], written = accesses, reduce(or_, (footprint.writes for _, footprint in body))
    moves = any(footprint.writes & load.reads and footprint.reads & written for _, footprint in body)
    is_word = load.instruction.family is Family.DS and 1 <= load.writes.bit_count() <= 2
    return index if is_word and not moves and _decides_branch(load, [footprint for _, footprint in body]) else None


def _decides_branch(load: Footprint, body: list[Footprint]) -> bool:
    derived = load.writes
    for footprint in body[body.index(load) + 1 : -1]:
        is_scalar = footprint.instruction.family is Family.SALU and footprint.facts.action is not Action.WAIT
        changed = footprint.writes | SCC * (is_scalar and bool(footprint.reads))
        derived = derived | changed if footprint.reads & derived else derived & ~changed
    return bool(derived & (body[-1].reads or EXEC))
