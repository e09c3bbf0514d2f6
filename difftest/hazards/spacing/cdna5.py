"""gfx1250 runs the VALU beside a product or a transcendental, and does not look for dependencies between them."""

from difftest.hazards.spacing.gaps import Nops, Slots, Until
from difftest.hazards.spacing.gcn import VALU_VECTOR
from difftest.hazards.spacing.operation import Operation
from difftest.hazards.spacing.rule import Rule
from difftest.hazards.spacing.scheduling import SOURCES_READ
from difftest.isa.targets import Target


def _slots(product: Operation) -> int:
    """The VALU instructions that can run while it does."""
    return 1 if product.passes == 4 else product.passes // (4 if product.is_a("sparse") else 2)


def _for_valu(target: Target, product: Operation, second: Operation) -> int:
    return _slots(product)


def _for_product(target: Target, product: Operation, second: Operation) -> int:
    return _slots(product) + 1


_BESIDE_PRODUCT = Slots(_slots)
_INDEPENDENT_OP = Until({"!wait|delay": 1}, cure="v_nop")  # as the manual has it; LLVM counts only the VALU's
_XDL, _WMMA = "matrix !f32", "checkWMMACoexecutionHazards"  # f32 products run in the VALU
_OTHER, _TRANS = "valu|matrix !transcendental", "fixVALUTransCoexecutionHazards"

COEXECUTION = (
    Rule((_XDL, "vector_writes"), ("valu", "vector_reads"), _BESIDE_PRODUCT, _WMMA, _for_valu),
    Rule((_XDL, "matrices"), VALU_VECTOR, _BESIDE_PRODUCT, _WMMA, _for_valu),
    Rule((_XDL, "vector_writes"), (_XDL, "factors_and_index"), _BESIDE_PRODUCT, _WMMA, _for_product),
    Rule(("transcendental", "writes"), (_OTHER, "reads"), _INDEPENDENT_OP, _TRANS),
    Rule(("transcendental", "vector_reads"), (_OTHER, "vector_writes"), _INDEPENDENT_OP, _TRANS),
)
BUGS = (
    Rule(("sets_mode", "anything"), ("sets_banks", "anything"), Nops(1), "the CDNA5 manual, 5.7.2", 1),
    Rule(
        ("valu|matrix !v_nop", "anything"),
        ("sets_first_bit_of_mode", "anything"),
        Until({"v_nop": 2}, {"valu|matrix !v_nop": 1}, cure="v_nop; v_nop"),
        "fixSetRegMode",
    ),
    *(
        rule
        for unit, counters in (("salu", ("sa_sdst",)), ("valu", ("va_sdst", "va_vcc")))
        for rule in (
            Rule(
                (unit, "scratch_base_aliases"),
                ("", "scratch_base"),
                Until({"salu|valu writes_sgpr|writes_exec": 10}, {"valu writes_sgpr": 8}, waits={counters[0]: ""}),
                "fixScratchBaseForwardingHazard",
            ),
            Rule(
                (unit, "scalar_writes"),
                ("gets_status", "status"),
                Until(waits={counters[-1]: ""}, cure="s_wait_alu 0"),
                "fixGetRegWaitIdle",
            ),
        )
    ),
    *(
        Rule((first, "anything"), (second, "anything"), SOURCES_READ[path], "fixDsAtomicAsyncBarrierArriveB64")
        for first, second, path in (
            ("vmem !hint|cache", "async_arrive", "vmem"),
            ("lds !hint", "async_arrive", "lds"),
            ("async_arrive", "vmem|lds", "lds"),
        )
    ),
)
