"""Which lanes of which inputs a result comes from.

A *need* has a word for each lane, and the word has two bits for each element that is being followed: one in the low
half if the lane gives part of its value, and one in the high half if it only steers, as an address or a mask does.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np

from difftest.isa.instruction import Instruction, Kind
from difftest.isa.targets import Target
from difftest.isa.vgpr_banks import BANK_SIZE
from difftest.semantics.catalog import facts_of
from difftest.semantics.facts import Action, Lanes, Terms
from difftest.semantics.matrix.layouts import mfma_layout, wmma_layout
from difftest.trace.arrays import Array
from difftest.trace.executed import Executed

MOST_ELEMENTS = 32
VALUE_BITS = 2**MOST_ELEMENTS - 1

_FILES = {"v": Kind.VGPR, "a": Kind.AGPR, "s": Kind.SGPR}


def steering(need: Array) -> Array:
    shift = np.uint64(MOST_ELEMENTS)
    steered: Array = (need | need >> shift) << shift
    return steered


def everywhere(need: Array) -> Array:
    return np.full(len(need), np.bitwise_or.reduce(need))


def place_in(instruction: Instruction, role: str, register: str) -> int | None:
    """Which dword of an operand the register is."""
    operand = instruction.operands.get(role)
    if not operand or _FILES.get(register[0]) != operand.kind or not register[1:].isdigit():
        return None
    place = (int(register[1:]) - operand.number) % BANK_SIZE
    return place if place < operand.dwords else None


def alu_inputs(
    row: Executed, instruction: Instruction, target: Target, needs: dict[str, Array]
) -> Iterator[tuple[str, Array]]:
    """`needs` are those of the registers that the row writes."""
    total, facts = np.bitwise_or.reduce(list(needs.values())), facts_of(instruction)
    if facts.terms and (rows := _matrix_rows(instruction, facts.terms, target, len(total))) is not None:
        yield from _matrix_inputs(row, instruction, needs, facts.terms.rows, rows)
    elif instruction.halves:
        yield from _dual_inputs(row, instruction, needs, total)
    elif facts.is_packed and instruction.operands["vdst"].dwords == 2:
        yield from _pair_inputs(row, instruction, needs)
    else:
        need = total if facts.lanes in (Lanes.OWN, Lanes.BITS) else everywhere(total)
        for register in row.reads:
            selects = facts.action is Action.SELECT and (
                register.startswith("vcc") or place_in(instruction, "src2", register) is not None
            )
            yield register, steering(need) if selects or register == "mode" else need


def _pair_inputs(row: Executed, instruction: Instruction, needs: dict[str, Array]) -> Iterator[tuple[str, Array]]:
    """Each dword of a packed f32 result takes one dword of each source."""
    for result, need in needs.items():
        chosen = instruction.modifiers.get("op_sel_hi" if place_in(instruction, "vdst", result) else "op_sel", 0)
        for register in row.reads:
            places = {nth: place_in(instruction, f"src{nth}", register) for nth in range(3)}
            if any(place == chosen >> nth & 1 for nth, place in places.items()):
                yield register, need
            elif set(places.values()) == {None}:
                yield register, steering(need)


def _dual_inputs(
    row: Executed, instruction: Instruction, needs: dict[str, Array], total: Array
) -> Iterator[tuple[str, Array]]:
    for register in row.reads:
        readers = [
            half
            for half in instruction.halves
            if any(place_in(half, role, register) is not None for role in half.operands)
        ]
        if not readers:
            yield register, total
        for half in readers:
            yield from ((register, need) for name, need in needs.items() if place_in(half, "vdst", name) is not None)


def _matrix_rows(instruction: Instruction, terms: Terms, target: Target, lanes: int) -> Array | None:
    """None for what is followed as a whole: a dot or sparse product, one of several blocks, or one of 16-bit sums."""
    bits = {"f32": 32, "i32": 32, "f64": 64}.get(facts_of(instruction).result or "", 0)
    if terms.is_sparse or instruction.operands["vdst"].dwords * lanes * 32 != terms.rows**2 * bits:
        return None
    return _rows_by_dword(target, lanes, terms.rows, terms.depth, bits)


@cache
def _rows_by_dword(target: Target, lanes: int, size: int, depth: int, bits: int) -> Array:
    """The row of the result that each lane of each dword holds."""
    if target.wmma_layout:
        layout = wmma_layout(target, lanes, size, depth, (16, 16), is_sparse=False)
    else:
        layout = mfma_layout(size, depth, 1, (bits, bits), is_sparse=False)
    rows = np.zeros(size * size, np.int64)
    for block in range(layout.blocks):
        for row in range(layout.rows):
            rows[layout.output(block, row) :][:size] = row * layout.row_distance + block
    return np.repeat(rows.reshape(-1, lanes), bits // 32, axis=0)


def _matrix_inputs(
    row: Executed, instruction: Instruction, needs: dict[str, Array], size: int, rows: Array
) -> Iterator[tuple[str, Array]]:
    by_dword = np.zeros(rows.shape, np.uint64)
    for register, need in needs.items():
        by_dword[place_in(instruction, "vdst", register)] = need
    of_a, groups = np.zeros(size, np.uint64), rows.shape[1] // size
    np.bitwise_or.at(of_a, rows, by_dword)
    factors = {"src0": np.tile(of_a, groups), "src1": np.tile(np.bitwise_or.reduce(by_dword.reshape(-1, size)), groups)}
    for register in row.reads:
        found = [need for role, need in factors.items() if place_in(instruction, role, register) is not None]
        if (dword := place_in(instruction, "src2", register)) is not None:
            found.append(by_dword[dword])
        yield from ((register, need) for need in found or [everywhere(factors["src0"])])
