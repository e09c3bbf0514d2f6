"""The wait states around CDNA's matrix and dot products. The numbers are LLVM's, unless the manuals ask for fewer."""

from difftest.hazards.spacing.gaps import Until
from difftest.hazards.spacing.gcn import VALU_SCALAR, VALU_VECTOR, padded
from difftest.hazards.spacing.operation import Operation
from difftest.hazards.spacing.rule import Rule
from difftest.isa.targets import Target


def _result_ready(target: Target, product: Operation, _: Operation) -> int:
    passes = product.passes
    if product.is_a("f64"):
        return 6 if passes == 4 else 19 if target.late_mfma_results else 11
    return (
        passes + 2
        if target.fast_mfma and product.is_a("f32")
        else passes + 3 + (target.late_mfma_results and passes > 2)
    )


def _result_ready_for_memory(target: Target, product: Operation, access: Operation) -> int:
    if product.is_a("f64"):
        return 9 if product.passes == 4 else 18
    return _result_ready(target, product, access)


def _result_overwritable(target: Target, product: Operation, writer: Operation) -> int:
    if product.is_a("f64"):
        return 6 if product.passes == 4 else 11
    return _result_ready(target, product, writer)


def _addend_overwritable(target: Target, product: Operation, _: Operation) -> int:
    return 0 if product.is_a("f64") or (target.fast_mfma and product.is_a("f32")) else product.passes - 1


def _addend_ready(target: Target, first: Operation, second: Operation) -> int:
    passes = first.passes
    is_alike = passes == second.passes or not target.fast_mfma  # LLVM asks for one opcode, the manuals only for this
    if first.writes == second.addend and is_alike:  # forwarded within the matrix core
        if first.is_a("f64") and second.is_a("f64") and passes == second.passes == 4:
            return 4
        return 2 * (target.fast_mfma and passes == 2)
    second_is_slow = second.is_a("f64") or (target.fast_mfma and second.is_a("f32"))
    if first.is_a("f64"):
        return second_is_slow * (4 if passes == 4 else 17 if target.late_mfma_results else 9)
    if not target.fast_mfma:
        return passes + second_is_slow
    if first.is_a("f32"):
        return second_is_slow * passes
    return passes + 1 + (target.late_mfma_results and (passes > 2 or not second_is_slow))


def _unless_same_opcode(_: Target, first: Operation, second: Operation) -> int:
    return 3 * (first.instruction.name != second.instruction.name)


def _unless_same_addend(_: Target, first: Operation, second: Operation) -> int:
    return 2 * (first.writes != second.addend)


_PRODUCT, _ADDEND, _DOT = ("matrix", "vector_writes"), ("matrix", "addend"), ("dot", "vector_writes")
_AGPR_WRITE, _AGPR_READ = ("accvgpr_write", "vector_writes"), ("accvgpr_read", "vector_reads")
_MEMORY_READ, _MEMORY_WRITE = ("vmem|lds", "vector_reads"), ("vmem|lds", "vector_writes")

IN_ANY_REGISTERS = (
    *padded(
        "checkMAIHazards90A",
        (VALU_SCALAR, ("matrix", "exec"), 4),
        (("valu !dot", "vector_writes"), ("matrix", "vector_reads"), 2),
        (_PRODUCT, _ADDEND, _addend_ready),
        (_PRODUCT, ("matrix", "factors"), _result_ready),
    ),
    *padded(
        "checkMAIVALUHazards",
        (_DOT, ("valu", "factors"), 3),
        (_DOT, ("valu", "vector_uses"), _unless_same_opcode),
        (_DOT, ("vmem|lds", "vector_uses"), 3),
        (_PRODUCT, ("valu", "vector_reads"), _result_ready),
        (_PRODUCT, _MEMORY_READ, _result_ready_for_memory),
        (_PRODUCT, VALU_VECTOR, _result_overwritable),
        (_PRODUCT, _MEMORY_WRITE, _result_overwritable),
        (_ADDEND, VALU_VECTOR, _addend_overwritable),
        (_ADDEND, _MEMORY_WRITE, _addend_overwritable),
        (("f64", "anything"), ("fma_f64", "anything"), 2),
    ),
)
IN_AGPRS = (  # which two instructions of their own move
    *padded(
        "checkMAIHazards908",
        (VALU_SCALAR, ("matrix|accvgpr_write", "exec"), 4),
        (("valu !accvgpr_write", "vector_writes"), ("matrix", "factors"), 2),
        (VALU_VECTOR, ("accvgpr_write", "vector_reads"), 2),
        (_PRODUCT, _ADDEND, _unless_same_addend),
        (_PRODUCT, ("matrix", "factors"), 4),
        (_PRODUCT, _AGPR_READ, lambda _, product, read: product.passes + 2),
        (_PRODUCT, _AGPR_WRITE, lambda _, product, write: product.passes - 1),
        (_ADDEND, _AGPR_WRITE, lambda _, product, write: max(product.passes - 3, 0)),
        (_AGPR_WRITE, _ADDEND, 1),
        (_AGPR_WRITE, ("matrix", "factors"), 3),
        (_AGPR_WRITE, _AGPR_READ, 3),
    ),
    *padded("checkMAILdStHazards", (("accvgpr_read", "vector_writes"), _MEMORY_READ, 2)),
    Rule(
        ("valu !accvgpr_read|accvgpr_write", "vector_writes"),
        _MEMORY_READ,
        Until({"!accvgpr_read|accvgpr_write": 1}, {"": 2}, through="accvgpr_read|accvgpr_write", cure="s_nop 0"),
        "checkMAILdStHazards",
    ),
)
ACROSS_F64 = (  # the product hides the write from the interlock
    Rule(VALU_VECTOR, _MEMORY_READ, Until({"!f64": 1}, {"": 2}, through="f64", cure="s_nop 0"), "checkMAIVALUHazards"),
)
