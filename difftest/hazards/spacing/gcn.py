"""The wait states of Vega and CDNA, as each manual lists them under "Manually Inserted Wait States"."""

from typing import Any

from difftest.codeobject.kernel import Kernel
from difftest.hazards.footprint import SCALARS
from difftest.hazards.spacing.gaps import Nops, States, Until
from difftest.hazards.spacing.operation import Operation
from difftest.hazards.spacing.rule import Condition, Part, Rule, forbidden
from difftest.isa.targets import Target
from difftest.state.records import FIRST_VECTOR_ID

VALU_VECTOR, VALU_SCALAR = ("valu", "vector_writes"), ("valu", "scalar_writes")


class _AfterScalarWrite(Nops):
    """The SALU does wait for a register that the VALU writes, and by then the VALU's earlier writes have landed too."""

    goes_by_behaviour = False

    def opened(self, first: Operation) -> Any:
        return super().opened(first), first.writes & SCALARS

    def after(self, state: Any, operation: Operation) -> Any:
        counts, written = state
        if "salu" not in operation.behaviour.classes:
            written |= operation.writes & SCALARS * ("valu" in operation.behaviour.classes)
        elif (operation.reads | operation.writes) & written:
            return None
        counts = super().after(counts, operation)
        return counts and (counts, written)

    def lack(self, state: Any, *pair: Any) -> Any:
        return super().lack(state[0], *pair)


_AFTER_SCALAR_WRITE, _NOPS = _AfterScalarWrite(5), Nops(3, longest_after_matrix=20)


def padded(source: str, *rows: tuple[Part, Part, int | States]) -> tuple[Rule, ...]:
    return tuple(
        Rule(first, second, _AFTER_SCALAR_WRITE if first == VALU_SCALAR else _NOPS, source, states)
        for first, second, states in rows
    )


def _store_data(target: Target, store: Operation, _: Operation) -> int:
    return target.forwarding_hazards + (not store.is_a("offset_in_sgpr"))


def _last_vgpr(kernel: Kernel) -> int:
    return 1 << FIRST_VECTOR_ID + min(kernel.descriptor.vgpr_count, 256) - 1


COMMON = (
    *padded("checkGetRegHazards", (("setreg", "hardware_register"), ("setreg|getreg", "hardware_register"), 2)),
    *padded("checkReadM0Hazards", (("salu", "m0_writes"), ("uses_m0 !buffer", "m0"), 1)),
    *padded("checkVMEMHazards", (VALU_SCALAR, ("vmem", "scalar_reads"), 5)),
    *padded("the manuals", (VALU_SCALAR, ("has_special", "zero_tests"), 5)),
    *padded("checkDivFMasHazards", (VALU_SCALAR, ("div_fmas", "vcc"), 4)),
    *padded("checkRWLaneHazards", (VALU_SCALAR, ("lane_select", "src1"), 4)),
    *padded("checkDPPHazards", (VALU_SCALAR, ("dpp", "exec"), 5), (VALU_VECTOR, ("dpp", "src0"), 2)),
    *padded("checkVALUHazardsHelper", (("vmem wide_store", "data"), ("valu|matrix", "vector_writes"), _store_data)),
)
FORWARDING = (
    *padded(
        "checkVALUHazards",
        (VALU_SCALAR, ("valu !lane_select", "constants"), 2),
        (VALU_SCALAR, ("lane_select|lane_read", "exec"), 4),
        (VALU_VECTOR, ("lane_read", "vector_reads"), 1),
        (("transcendental", "vector_writes"), ("valu !transcendental", "vector_reads"), 1),
        (("valu", "shifted_result"), ("valu", "vector_inputs"), 1),
    ),
    *padded(
        "checkPermlaneHazards", (VALU_SCALAR, ("permlane", "exec"), 4), (VALU_VECTOR, ("permlane", "vector_reads"), 2)
    ),
)
STALE_VCCZ = (
    Rule(
        ("lane_read", "vcc_writes"),
        ("tests_vcc", "vcc"),
        Until(cure="s_mov_b64 vcc, vcc", replacing=("", "all_of_vcc")),
        "SIInsertWaitcnts",
        when="as a write to half of VCC does not update VCCZ",
    ),
)
LAST_VGPR_SHIFT = (
    forbidden(
        ("shift64", "src0"),
        "takes its count from the wave's last VGPR",
        "move the count to another register",
        "fixShift64HighRegBug",
        Condition(lambda operation: (0, 0), _last_vgpr),
    ),
)
