"""The hardware bugs of RDNA 1 to 4. Where LLVM and Mesa's ACO differ, the one that asks for less wins."""

from typing import Any

from difftest.hazards.footprint import VECTORS
from difftest.hazards.queues import wait_for
from difftest.hazards.spacing.gaps import Deficit, Gap, Nops, Slots, Until
from difftest.hazards.spacing.gcn import VALU_VECTOR
from difftest.hazards.spacing.operation import SGPRS, VCC, Operation
from difftest.hazards.spacing.rule import Condition, Rule, forbidden
from difftest.isa.targets import Target

# Every kernel of rocBLAS and hipBLASLt 7.2 breaks these, and ships. To fail them all would hide their other findings.
IGNORED_BY_TENSILE = {
    "fixVALUTransUseHazard": "a transcendental's result",
    "AMDGPUWaitSGPRHazards": "an SGPR that the VALU has read",
}
_ONE_SLOT = Slots()

_ANY_WRITE = "valu|matrix|salu", "writes"
_CMPX, _PERMLANE = ("valu writes_exec", "exec"), ("permlane", "exec")
_EVEN = int("01" * 64, 2)

RDNA1 = (
    Rule(
        ("vmem|lds", "scalar_reads_and_exec"),
        ("salu|smem", "named_result"),
        Until({"valu": 1}, waits={"vm_vsrc": "", "vmcnt": "on_loadcnt", "vscnt": "on_storecnt", "lgkmcnt": "on_dscnt"}),
        "fixVMEMtoScalarWriteHazards",
    ),
    Rule(
        ("smem", "scalar_reads"),
        ("valu", "scalar_writes"),
        Until({"scalar_operation": 1}, waits={"lgkmcnt": ""}, cure="s_mov_b32 null, 0"),
        "fixSMEMtoVectorWriteHazards",
    ),
    Rule(
        ("salu|smem", "scalar_reads"),
        ("valu writes_exec", "exec"),
        Until({"valu writes_sgpr|writes_exec": 1}, waits={"sa_sdst": ""}),
        "fixVcmpxExecWARHazard",
    ),
    *(
        Rule(
            (f"{first} !flat|cache", "anything"),
            (f"{second} !flat|cache", "anything"),
            Until({"vmem|lds": 1}, waits={"vscnt": ""}, through="branch"),
            "fixLdsBranchVmemWARHazard",
        )
        for first, second in (("lds", "vmem"), ("vmem", "lds"))
    ),
    Rule(_CMPX, _PERMLANE, Until({"valu !v_nop": 1}, cure="v_mov_b32 v0, v0"), "fixVcmpxPermlaneHazards"),
    forbidden(("prefetches", "anything"), "can hang the wave", "remove it", "InstFwdPrefetchBug"),
)
BRANCH_OFFSET = (
    forbidden(("leaps_63", "anything"), "goes wrong with this offset", "put `s_nop 0` after it", "Offset3fBug"),
)
WIDE_MULTIPLY_ADD = (  # LLVM keeps the addend apart from the result too
    forbidden(
        ("mad64", "overwritten_factors"),
        "may overwrite a factor that it still needs",
        "give the result other registers",
        "MADIntraFwdBug",
    ),
)
DENORMAL_MODE = (
    Rule(
        ("vmem float_atomic", "anything"),
        ("sets_denormals", "anything"),
        Until({"valu|wait|s_nop": 1}, {"": 3}, cure="s_nop 2"),
        "checkFPAtomicToDenormModeHazard",
    ),
)
SINCE_RDNA3 = (
    Rule(_CMPX, _PERMLANE, _ONE_SLOT, "the manuals, on PERMLANE", 1),
    Rule(("matrix", "vector_writes"), ("matrix", "factors_and_index"), _ONE_SLOT, "fixWMMAHazards", 1),
)
DEALLOCATION = (Rule(("!s_nop", "anything"), ("deallocates", "anything"), Nops(1), "SIInsertWaitcnts", 1),)
TRANSCENDENTAL_USE = (
    Rule(
        ("transcendental", "vector_writes"),
        ("valu|matrix", "vector_reads"),
        Until({"valu|matrix": 6}, {"transcendental": 2}, {"vmem|lds": 1}, waits={"va_vdst": ""}, replacing=_ANY_WRITE),
        "fixVALUTransUseHazard",
    ),
)
BARRIER_RESULT = (
    Rule(
        ("signal_is_first", "scc"),
        ("", "reads"),
        Until({"barrier_wait": 1}, waits={"kmcnt": ""}),
        "SIInsertWaitcnts",
        kind="missing-wait",
    ),
)


class _PartialForwarding(Gap):
    """One source is written before the SALU changes EXEC, and another soon after it.

    The state is what each VALU instruction has written, and how many of them came before the change.
    """

    replacing, counters, goes_by_behaviour = _ANY_WRITE, ("va_vdst",), False

    def opened(self, first: Operation) -> tuple[tuple[int, ...], int]:
        return (first.writes & VECTORS,), 0

    def after(self, state: Any, operation: Operation) -> Any:
        written, before = state
        behaviour = operation.behaviour
        if "valu" in behaviour.classes or operation.passes:
            is_past = len(written) >= (8 if before else 3)
            return None if is_past else ((*written, operation.writes & VECTORS), before)
        if "salu" not in behaviour.classes:
            return state if "smem" in behaviour.classes else None
        if ("va_vdst", 0) in behaviour.waits:
            return None
        return (written, before or len(written)) if "writes_exec" in behaviour.classes else state

    def lack(self, state: Any, states: int, first: Operation, second: Operation, target: Target) -> Deficit | None:
        written, before = state
        sources = {second.named(role) & second.reads & VECTORS for role in ("vdst", "src0", "src1", "src2")}
        latest = {max((at for at, own in enumerate(written) if own & source), default=-1) for source in sources}
        if not (before and 0 in latest and before <= max(latest) <= 3 and len(written) - max(latest) <= 5):
            return None
        wait = wait_for("va_vdst", 0, target)
        return Deficit(0, f"`{wait}`", f"put `{wait}` before it")


def _after_sgpr_writes(source: str, condition: Condition, writer: str, *, va_vdst: bool) -> tuple[Rule, ...]:
    """Memory instructions wait for all such writes, and the SALU for the VALU's, whichever register it reads."""
    also = {"va_vdst": ""} if va_vdst else {}
    memory = {"smem|buffer": 1}
    return (
        *(
            Rule(
                ("salu !call", "sgpr_or_vcc_writes"),
                (reader, "sgpr_reads"),
                Until(memory, {"scalar_operation": enough}, waits={"sa_sdst": ""}, replacing=_ANY_WRITE),
                source,
                condition=condition,
            )
            for reader, enough in (("salu", 10), ("valu", 11))
        ),
        *(
            Rule(
                (writer, f"{file}_writes"),
                ("valu", "sgpr_reads"),
                Until(memory, {f"salu reads_{file}": 1}, waits={counter: ""} | also, replacing=_ANY_WRITE),
                source,
                condition=condition,
            )
            for file, counter in (("sgpr", "va_sdst"), ("vcc", "va_vcc"))
        ),
    )


def _read_as_mask(operation: Operation) -> tuple[int, int]:
    """Until it is written, or the VALU reads another scalar."""
    classes = operation.behaviour.classes
    if "valu" not in classes or classes.isdisjoint(("reads_sgpr", "reads_vcc", "has_literal")):
        return operation.writes, 0
    mask = VCC if "div_fmas" in classes else operation.named("src2") * ("takes_mask" in classes)
    return -1, mask & operation.reads & (SGPRS | VCC)


def _read_by_valu(operation: Operation) -> tuple[int, int]:
    """Both registers of a pair, for good, unless `ds_nop` clears them."""
    if "valu" not in operation.behaviour.classes:
        return -operation.behaviour.is_in("lds hint"), 0
    read = operation.reads & (SGPRS | VCC)
    return 0, ((read | read >> 1) & _EVEN) * 3


WAVE64 = (
    Rule(VALU_VECTOR, ("valu", "vector_reads"), _PartialForwarding(), "fixVALUPartialForwardingHazard"),
    *_after_sgpr_writes(
        "fixVALUMaskWriteHazard", Condition(_read_as_mask), "valu !reads_sgpr|reads_vcc|has_literal", va_vdst=True
    ),
)
SGPR_READS = _after_sgpr_writes("AMDGPUWaitSGPRHazards", Condition(_read_by_valu), "valu", va_vdst=False)
