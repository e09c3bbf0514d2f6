"""The dependencies that CDNA hardware does not interlock, and the wait states that software must leave for each.

The numbers are those that LLVM's hazard recogniser enforces. Any instruction is one wait state, and `s_nop N` is N + 1.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from difftest.hazards.footprint import EXEC, M0, SCALARS, VECTORS, Footprint
from difftest.isa import instruction as isa
from difftest.isa.instruction import Family, Instruction, Kind, Variant

LONGEST = 20  # wait states that any rule asks for

_ANYTHING = 1 << 135  # bits that no register has
_FIRST_HARDWARE_REGISTER = 136
_WHOLE_DWORD = 6  # of dst_sel
_MATRIX = re.compile(r"v_s?mfmac?_(scale_)?[a-z]\d+_(?P<size>\d+)x\d+x(?P<depth>\d+)_?(?P<blocks>\d+b_)?(?P<input>\w+)")
_BY_NAME = {
    "transcendental": r"v_(exp|log|rcp|rsq|sqrt|sin|cos)_",
    "dot": r"v_dot",
    "div_fmas": r"v_div_fmas",
    "fma_f64": r"v_fmac?_f64",
    "lane_select": r"v_(read|write)lane",
    "lane_access": r"v_(read|readfirst|write)lane",
    "lane_read": r"v_read(first)?lane",
    "lane_swap": r"v_permlane",
    "accvgpr_read": r"v_accvgpr_read",
    "accvgpr_write": r"v_accvgpr_write",
    "setreg": r"s_setreg",
    "hardware_register": r"s_[gs]etreg",
    "uses_m0": r"s_movrel|s_sendmsg|s_ttracedata$|ds_\w+_addtid|\w+_load_lds_",
}


class Operation(NamedTuple):
    """An instruction as the rules see it."""

    name: str
    classes: frozenset[str]
    operands: dict[str, int]
    passes: int  # of a matrix instruction


States = Callable[[int, Operation, Operation], int]  # of the CDNA version and the two instructions


class Rule(NamedTuple):
    """Each side is a class of instructions and which of its registers count."""

    first: tuple[str, str]
    second: tuple[str, str]
    states: int | States
    versions: tuple[int, ...] = (1, 2, 3, 4)


def _store_data(cdna: int, store: Operation, _: Operation) -> int:
    return (cdna >= 3) + ("offset_in_sgpr" not in store.classes)


def _result_ready(cdna: int, product: Operation, _: Operation) -> int:
    passes = product.passes
    if "f64" in product.classes:
        return 6 if passes == 4 else 19 if cdna == 4 else 11
    return passes + 2 if cdna >= 3 and "f32" in product.classes else passes + 3 + (cdna == 4 and passes > 2)


def _result_ready_for_memory(cdna: int, product: Operation, access: Operation) -> int:
    if "f64" in product.classes:
        return 9 if product.passes == 4 else 18
    return _result_ready(cdna, product, access)


def _result_overwritable(cdna: int, product: Operation, writer: Operation) -> int:
    return _result_ready(min(cdna, 3) if "f64" in product.classes else cdna, product, writer)


def _addend_overwritable(cdna: int, product: Operation, _: Operation) -> int:
    return 0 if "f64" in product.classes or (cdna >= 3 and "f32" in product.classes) else product.passes - 1


def _addend_ready(cdna: int, first: Operation, second: Operation) -> int:
    passes = first.passes
    if first.operands["vector_writes"] == second.operands["addend"]:  # forwarded within the matrix core
        if "f64" in first.classes & second.classes and passes == second.passes == 4:
            return 4
        return 2 * (cdna >= 3 and passes == 2)
    second_is_slow = "f64" in second.classes or (cdna >= 3 and "f32" in second.classes)
    if "f64" in first.classes:
        return second_is_slow * (4 if passes == 4 else 17 if cdna == 4 else 9)
    if cdna == 2:
        return passes + second_is_slow
    if "f32" in first.classes:
        return second_is_slow * passes
    return passes + 1 + (cdna == 4 and (passes > 2 or not second_is_slow))


def _unless_same_opcode(_: int, first: Operation, second: Operation) -> int:
    return 3 * (first.name != second.name)


def _unless_same_addend(_: int, first: Operation, second: Operation) -> int:
    return 2 * (first.operands["vector_writes"] != second.operands["addend"])


_PRODUCT, _VALU_VECTOR, _VALU_SCALAR = ("matrix", "vector_writes"), ("valu", "vector_writes"), ("valu", "scalar_writes")
_AGPR_WRITE = "accvgpr_write", "vector_writes"
_SINCE_2, _SINCE_3 = (2, 3, 4), (3, 4)

RULES = (
    Rule(("setreg", "hardware_register"), ("hardware_register", "hardware_register"), 2),
    Rule(("salu", "scalar_writes"), ("uses_m0", "m0"), 1),
    Rule(_VALU_SCALAR, ("vmem", "scalar_reads"), 5),
    Rule(_VALU_SCALAR, ("valu", "zero_tests"), 5),
    Rule(_VALU_SCALAR, ("div_fmas", "vcc"), 4),
    Rule(_VALU_SCALAR, ("lane_select", "lane"), 4),
    Rule(_VALU_SCALAR, ("dpp", "exec"), 5),
    Rule(_VALU_VECTOR, ("dpp", "permuted"), 2),
    Rule(("wide_store", "data"), _VALU_VECTOR, _store_data),
    # Results that are forwarded from one VALU instruction to the next.
    Rule(_VALU_SCALAR, ("valu", "scalar_reads"), 2, _SINCE_3),
    Rule(_VALU_SCALAR, ("lane_access", "exec"), 4, _SINCE_3),
    Rule(_VALU_VECTOR, ("lane_read", "vector_reads"), 1, _SINCE_3),
    Rule(("transcendental", "vector_writes"), ("not_transcendental", "vector_reads"), 1, _SINCE_3),
    Rule(("shifts_result", "vector_writes"), ("valu", "vector_reads"), 1, _SINCE_3),
    Rule(_VALU_SCALAR, ("lane_swap", "exec"), 4, (4,)),
    Rule(_VALU_VECTOR, ("lane_swap", "vector_reads"), 2, (4,)),
    # Matrix and dot products.
    Rule(_VALU_SCALAR, ("matrix", "exec"), 4),
    Rule(_VALU_VECTOR, ("matrix", "vector_reads"), 2, _SINCE_2),
    Rule(("dot", "vector_writes"), ("valu", "factors"), 3, _SINCE_2),
    Rule(("dot", "vector_writes"), ("valu", "vector_uses"), _unless_same_opcode, _SINCE_2),
    Rule(("dot", "vector_writes"), ("memory", "vector_uses"), 3, _SINCE_2),
    Rule(_PRODUCT, ("matrix", "addend"), _addend_ready, _SINCE_2),
    Rule(_PRODUCT, ("matrix", "factors"), _result_ready, _SINCE_2),
    Rule(_PRODUCT, ("valu", "vector_reads"), _result_ready, _SINCE_2),
    Rule(_PRODUCT, ("memory", "vector_reads"), _result_ready_for_memory, _SINCE_2),
    Rule(_PRODUCT, _VALU_VECTOR, _result_overwritable, _SINCE_2),
    Rule(_PRODUCT, ("memory", "vector_writes"), _result_overwritable, _SINCE_2),
    Rule(("matrix", "addend"), _VALU_VECTOR, _addend_overwritable, _SINCE_2),
    Rule(("matrix", "addend"), ("memory", "vector_writes"), _addend_overwritable, _SINCE_2),
    Rule(("f64", "anything"), ("fma_f64", "anything"), 2, _SINCE_2),
    # CDNA 1 accumulates only in AGPRs, which two instructions of their own move.
    Rule(("not_accvgpr_write", "vector_writes"), ("matrix", "factors"), 2, (1,)),
    Rule(_VALU_VECTOR, ("accvgpr_write", "vector_reads"), 2, (1,)),
    Rule(_VALU_SCALAR, ("accvgpr_write", "exec"), 4, (1,)),
    Rule(_PRODUCT, ("matrix", "addend"), _unless_same_addend, (1,)),
    Rule(_PRODUCT, ("matrix", "factors"), 4, (1,)),
    Rule(_PRODUCT, ("accvgpr_read", "vector_reads"), lambda cdna, product, read: product.passes + 2, (1,)),
    Rule(_PRODUCT, _AGPR_WRITE, lambda cdna, product, write: product.passes - 1, (1,)),
    Rule(("matrix", "addend"), _AGPR_WRITE, lambda cdna, product, write: max(product.passes - 3, 0), (1,)),
    Rule(_AGPR_WRITE, ("matrix", "addend"), 1, (1,)),
    Rule(_AGPR_WRITE, ("matrix", "factors"), 3, (1,)),
    Rule(_AGPR_WRITE, ("accvgpr_read", "vector_reads"), 3, (1,)),
    Rule(("accvgpr_read", "vector_writes"), ("memory", "vector_reads"), 2, (1,)),
)


def _passes(instruction: Instruction, shape: re.Match[str], cdna: int) -> int:
    size = int(shape["size"])
    if shape["input"] == "f64":
        return 4 if size == 4 else 8
    if size == 4:
        return 2
    if shape["input"] == "f8f6f4":
        has_bytes = min(instruction.modifiers.get(name, 0) for name in ("cbsz", "blgp")) < 2
        return size // 2 if has_bytes else size // 4
    return size // 2 if cdna < 3 or shape["blocks"] or shape["input"] == "f32" else size // 4


def _shifts_result(instruction: Instruction) -> bool:
    if instruction.variant is Variant.SDWA:
        return instruction.modifiers.get("dst_sel", 0) != _WHOLE_DWORD
    return instruction.family is Family.VALU and bool(instruction.modifiers.get("op_sel", 0) & isa.OP_SEL_BITS["vdst"])


def _classes(footprint: Footprint, shape: re.Match[str] | None) -> frozenset[str]:
    instruction, roles = footprint.instruction, footprint.roles
    if shape:
        return frozenset(("matrix", shape["input"]))
    is_valu = instruction.family in (Family.VALU, Family.PACKED)
    is_vmem = instruction.family in (Family.FLAT, Family.BUFFER)
    holds = {name: bool(re.match(pattern, instruction.name)) for name, pattern in _BY_NAME.items()}
    holds |= {f"not_{name}": is_valu and not holds[name] for name in ("transcendental", "accvgpr_write")}
    holds |= {
        "salu": instruction.family is Family.SALU,
        "valu": is_valu,
        "vmem": is_vmem,
        "memory": is_vmem or instruction.family is Family.DS,
        "dpp": instruction.variant is Variant.DPP16,
        "shifts_result": _shifts_result(instruction),
        "wide_store": is_vmem and roles.get("data0", 0).bit_count() > 2,
        "offset_in_sgpr": bool(roles.get("soffset")),
        "uses_m0": holds["uses_m0"] or bool(instruction.modifiers.get("lds")),
    }
    return frozenset(name for name, is_member in holds.items() if is_member)


def operation_of(footprint: Footprint, cdna: int) -> Operation:
    instruction, roles, reads, writes, _, _ = footprint
    shape = _MATRIX.fullmatch(instruction.name)
    addend = writes if instruction.name.startswith("v_smfmac") else roles.get("src2", reads & writes)
    tested = {operand.number for operand in instruction.operands.values() if operand.kind is Kind.SPECIAL}
    operands = {
        "vector_reads": reads & VECTORS,
        "vector_writes": writes & VECTORS,
        "vector_uses": (reads | writes) & VECTORS,
        "scalar_reads": reads & SCALARS,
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
    passes = _passes(instruction, shape, cdna) if shape else 0
    return Operation(instruction.name, _classes(footprint, shape), operands, passes)
