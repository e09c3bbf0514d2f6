"""The dependencies that CDNA hardware does not interlock, and the wait states that software must leave for each.

The numbers are those that LLVM's hazard recogniser enforces, unless the manuals ask for fewer.
Any instruction is one wait state, and `s_nop N` is N + 1.
"""

from collections.abc import Callable
from typing import NamedTuple

from difftest.hazards.footprint import EXEC, M0, SCALARS, VECTORS, Footprint
from difftest.isa import instruction as isa
from difftest.isa.instruction import Family, Instruction, Kind, Variant
from difftest.isa.targets import Target
from difftest.semantics.facts import Action, Implicit, Lanes, Pipe, Terms

LONGEST = 20  # wait states that any rule asks for

_ANYTHING = 1 << 135  # bits that no register has
_FIRST_HARDWARE_REGISTER = 136
_WHOLE_DWORD = 6  # of dst_sel


class Operation(NamedTuple):
    """An instruction as the rules see it."""

    name: str
    classes: frozenset[str]
    operands: dict[str, int]
    passes: int  # of a matrix instruction


States = Callable[[Target, Operation, Operation], int]


class Rule(NamedTuple):
    """Each side is a class of instructions and which of its registers count."""

    first: tuple[str, str]
    second: tuple[str, str]
    states: int | States


def _store_data(target: Target, store: Operation, _: Operation) -> int:
    return target.forwarding_hazards + ("offset_in_sgpr" not in store.classes)


def _result_ready(target: Target, product: Operation, _: Operation) -> int:
    passes = product.passes
    if "f64" in product.classes:
        return 6 if passes == 4 else 19 if target.late_mfma_results else 11
    return (
        passes + 2
        if target.fast_mfma and "f32" in product.classes
        else passes + 3 + (target.late_mfma_results and passes > 2)
    )


def _result_ready_for_memory(target: Target, product: Operation, access: Operation) -> int:
    if "f64" in product.classes:
        return 9 if product.passes == 4 else 18
    return _result_ready(target, product, access)


def _result_overwritable(target: Target, product: Operation, writer: Operation) -> int:
    if "f64" in product.classes:
        return 6 if product.passes == 4 else 11
    return _result_ready(target, product, writer)


def _addend_overwritable(target: Target, product: Operation, _: Operation) -> int:
    return 0 if "f64" in product.classes or (target.fast_mfma and "f32" in product.classes) else product.passes - 1


def _addend_ready(target: Target, first: Operation, second: Operation) -> int:
    passes = first.passes
    if first.operands["vector_writes"] == second.operands["addend"]:  # forwarded within the matrix core
        if "f64" in first.classes & second.classes and passes == second.passes == 4:
            return 4
        return 2 * (target.fast_mfma and passes == 2)
    second_is_slow = "f64" in second.classes or (target.fast_mfma and "f32" in second.classes)
    if "f64" in first.classes:
        return second_is_slow * (4 if passes == 4 else 17 if target.late_mfma_results else 9)
    if not target.fast_mfma:
        return passes + second_is_slow
    if "f32" in first.classes:
        return second_is_slow * passes
    return passes + 1 + (target.late_mfma_results and (passes > 2 or not second_is_slow))


def _unless_same_opcode(_: Target, first: Operation, second: Operation) -> int:
    return 3 * (first.name != second.name)


def _unless_same_addend(_: Target, first: Operation, second: Operation) -> int:
    return 2 * (first.operands["vector_writes"] != second.operands["addend"])


_PRODUCT, _VALU_VECTOR, _VALU_SCALAR = ("matrix", "vector_writes"), ("valu", "vector_writes"), ("valu", "scalar_writes")
_AGPR_WRITE = "accvgpr_write", "vector_writes"

_ALWAYS = (
    Rule(("setreg", "hardware_register"), ("hardware_register", "hardware_register"), 2),
    Rule(("salu", "scalar_writes"), ("uses_m0", "m0"), 1),
    Rule(_VALU_SCALAR, ("vmem", "scalar_reads"), 5),
    Rule(_VALU_SCALAR, ("valu", "zero_tests"), 5),
    Rule(_VALU_SCALAR, ("div_fmas", "vcc"), 4),
    Rule(_VALU_SCALAR, ("lane_select", "lane"), 4),
    Rule(_VALU_SCALAR, ("dpp", "exec"), 5),
    Rule(_VALU_VECTOR, ("dpp", "permuted"), 2),
    Rule(("wide_store", "data"), _VALU_VECTOR, _store_data),
    Rule(_VALU_SCALAR, ("matrix", "exec"), 4),
)
_FORWARDED = (
    Rule(_VALU_SCALAR, ("valu", "constants"), 2),
    Rule(_VALU_SCALAR, ("lane_access", "exec"), 4),
    Rule(_VALU_VECTOR, ("lane_read", "vector_reads"), 1),
    Rule(("transcendental", "vector_writes"), ("not_transcendental", "vector_reads"), 1),
    Rule(("shifts_result", "vector_writes"), ("valu", "vector_reads"), 1),
    Rule(_VALU_SCALAR, ("lane_swap", "exec"), 4),
    Rule(_VALU_VECTOR, ("lane_swap", "vector_reads"), 2),
)
_PRODUCTS_IN_ANY_REGISTERS = (
    Rule(_VALU_VECTOR, ("matrix", "vector_reads"), 2),
    Rule(("dot", "vector_writes"), ("valu", "factors"), 3),
    Rule(("dot", "vector_writes"), ("valu", "vector_uses"), _unless_same_opcode),
    Rule(("dot", "vector_writes"), ("memory", "vector_uses"), 3),
    Rule(_PRODUCT, ("matrix", "addend"), _addend_ready),
    Rule(_PRODUCT, ("matrix", "factors"), _result_ready),
    Rule(_PRODUCT, ("valu", "vector_reads"), _result_ready),
    Rule(_PRODUCT, ("memory", "vector_reads"), _result_ready_for_memory),
    Rule(_PRODUCT, _VALU_VECTOR, _result_overwritable),
    Rule(_PRODUCT, ("memory", "vector_writes"), _result_overwritable),
    Rule(("matrix", "addend"), _VALU_VECTOR, _addend_overwritable),
    Rule(("matrix", "addend"), ("memory", "vector_writes"), _addend_overwritable),
    Rule(("f64", "anything"), ("fma_f64", "anything"), 2),
)
_PRODUCTS_IN_AGPRS = (  # which two instructions of their own move
    Rule(("not_accvgpr_write", "vector_writes"), ("matrix", "factors"), 2),
    Rule(_VALU_VECTOR, ("accvgpr_write", "vector_reads"), 2),
    Rule(_VALU_SCALAR, ("accvgpr_write", "exec"), 4),
    Rule(_PRODUCT, ("matrix", "addend"), _unless_same_addend),
    Rule(_PRODUCT, ("matrix", "factors"), 4),
    Rule(_PRODUCT, ("accvgpr_read", "vector_reads"), lambda _, product, read: product.passes + 2),
    Rule(_PRODUCT, _AGPR_WRITE, lambda _, product, write: product.passes - 1),
    Rule(("matrix", "addend"), _AGPR_WRITE, lambda _, product, write: max(product.passes - 3, 0)),
    Rule(_AGPR_WRITE, ("matrix", "addend"), 1),
    Rule(_AGPR_WRITE, ("matrix", "factors"), 3),
    Rule(_AGPR_WRITE, ("accvgpr_read", "vector_reads"), 3),
    Rule(("accvgpr_read", "vector_writes"), ("memory", "vector_reads"), 2),
)


def rules_of(target: Target) -> tuple[Rule, ...]:
    products = _PRODUCTS_IN_ANY_REGISTERS if target.unified_registers else _PRODUCTS_IN_AGPRS
    return (_ALWAYS + _FORWARDED * target.forwarding_hazards + products) * target.software_wait_states


def _passes(instruction: Instruction, terms: Terms, target: Target) -> int:
    size, factor = terms.rows, terms.factors[0]
    if factor == "f64":
        return 4 if size == 4 else 8
    if size == 4:
        return 2
    if factor == "f8f6f4":
        has_bytes = min(instruction.modifiers.get(name, 0) for name in ("cbsz", "blgp")) < 2
        return size // 2 if has_bytes else size // 4
    is_one_block = instruction.operands["vdst"].dwords * 64 == size**2
    return size // 4 if target.fast_mfma and is_one_block and factor != "f32" else size // 2


def _shifts_result(instruction: Instruction) -> bool:
    if instruction.variant is Variant.SDWA:
        return instruction.modifiers.get("dst_sel", 0) != _WHOLE_DWORD
    return instruction.family is Family.VALU and bool(instruction.modifiers.get("op_sel", 0) & isa.OP_SEL_BITS["vdst"])


def _classes(footprint: Footprint) -> frozenset[str]:
    instruction, roles, facts = footprint.instruction, footprint.roles, footprint.facts
    if facts.terms and facts.pipe is Pipe.MATRIX:
        return frozenset(("matrix", facts.terms.factors[0]))
    is_valu, is_vmem = facts.is_alu and not facts.is_scalar, facts.pipe is Pipe.VMEM
    agprs = {role for role, operand in instruction.operands.items() if is_valu and operand.kind is Kind.AGPR}
    holds = {
        "transcendental": facts.pipe is Pipe.TRANSCENDENTAL,
        "not_transcendental": is_valu and facts.pipe is not Pipe.TRANSCENDENTAL,
        "dot": facts.pipe is Pipe.DOT,
        "div_fmas": is_valu and Implicit.VCC in facts.reads,
        "fma_f64": (facts.action, facts.result) == (Action.FMA, "f64"),
        "lane_select": facts.lanes in (Lanes.READ_ONE, Lanes.WRITE_ONE),
        "lane_access": facts.lanes in (Lanes.READ_ONE, Lanes.FIRST, Lanes.WRITE_ONE),
        "lane_read": facts.lanes in (Lanes.READ_ONE, Lanes.FIRST),
        "lane_swap": facts.lanes is Lanes.PERMUTED,
        "accvgpr_read": agprs == {"src0"},
        "accvgpr_write": agprs == {"vdst"},
        "not_accvgpr_write": is_valu and agprs != {"vdst"},
        "setreg": Implicit.HARDWARE_REGISTER in facts.writes,
        "hardware_register": Implicit.HARDWARE_REGISTER in facts.reads | facts.writes,
        "salu": instruction.family is Family.SALU,
        "valu": is_valu,
        "vmem": is_vmem,
        "memory": is_vmem or instruction.family is Family.DS,
        "dpp": instruction.variant is Variant.DPP16,
        "shifts_result": _shifts_result(instruction),
        "wide_store": is_vmem and roles.get("data0", 0).bit_count() > 2,
        "offset_in_sgpr": bool(roles.get("soffset")),
        "uses_m0": facts.samples_m0,
    }
    return frozenset(name for name, is_member in holds.items() if is_member)


def operation_of(footprint: Footprint, target: Target) -> Operation:
    instruction, roles, reads, writes, _, _ = footprint
    terms = footprint.facts.terms if footprint.facts.pipe is Pipe.MATRIX else None
    addend = writes if terms and terms.is_sparse else roles.get("src2", reads & writes)
    takes_carry = footprint.facts.action in (Action.CARRY, Action.SELECT)  # the lanes' bits are no constant
    constants = roles.get("src0", 0) | roles.get("src1", 0) if takes_carry else reads
    tested = {operand.number for operand in instruction.operands.values() if operand.kind is Kind.SPECIAL}
    operands = {
        "vector_reads": reads & VECTORS,
        "vector_writes": writes & VECTORS,
        "vector_uses": (reads | writes) & VECTORS,
        "scalar_reads": reads & SCALARS,
        "constants": constants & SCALARS,
        "scalar_writes": writes & SCALARS,
        "factors": (roles.get("src0", 0) | roles.get("src1", 0) | reads & ~addend) & VECTORS,
        "addend": addend & VECTORS,
        "permuted": roles.get("src0", 0),
        "data": roles.get("data0", 0),
        "lane": roles.get("src1", 0),
        "zero_tests": (3 << isa.VCC) * (isa.VCCZ in tested) | EXEC * (isa.EXECZ in tested),
        "hardware_register": 1 << _FIRST_HARDWARE_REGISTER + (instruction.modifiers.get("simm16", 0) & 63),
        "vcc": 3 << isa.VCC,
        "exec": EXEC,
        "m0": M0,
        "anything": _ANYTHING,
    }
    passes = _passes(instruction, terms, target) if terms else 0
    return Operation(instruction.name, _classes(footprint), operands, passes)
