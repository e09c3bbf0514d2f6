"""With XNACK, a page fault makes the wave issue memory instructions again, so their sources must still be there."""

from typing import Any

from difftest.hazards.spacing.gaps import Until
from difftest.hazards.spacing.operation import MODE, Operation
from difftest.hazards.spacing.rule import Condition, Part, Rule, mode_bit

_REPLAY_MODE = 25  # if it is set, gfx1250 no longer waits for the translations of a clause when that ends
_DRAINS = "branch|setreg|getreg|message|signal|barrier_wait|sets_banks"


def _rule(
    first: Part, second: Part, gap: Until, source: str, condition: Condition | None = None, kind: str = "wait-states"
) -> Rule:
    return Rule(first, second, gap, source, condition=condition, kind=kind, when="if XNACK is on", needs_xnack=True)


def _clause(unit: str, writer: str, cure: str, source: str, condition: Condition | None = None) -> tuple[Rule, ...]:
    """A run of instructions of one unit is replayed together."""
    gap, load = Until({f"!{unit}": 1}, cure=cure), f"{writer} writes_vector|writes_sgpr"
    return (
        _rule((f"{unit} writes_vector|writes_sgpr", "reads"), (load, "writes"), gap, source, condition),
        _rule((load, "overwritten_sources"), (unit, "all"), gap, source, condition),
    )


class _Translations(Until):
    """A vector memory instruction waits by itself before it overwrites a source of an earlier one."""

    goes_by_behaviour = False

    def opened(self, first: Operation) -> Any:
        return super().opened(first), first.reads

    def after(self, state: Any, operation: Operation) -> Any:
        counts, sources = state
        if "vmem" in operation.behaviour.classes:
            if operation.writes & sources:
                return None
            sources |= operation.reads
        counts = super().after(counts, operation)
        return counts and (counts, sources)

    def lack(self, state: Any, *pair: Any) -> Any:
        return super().lack(state[0], *pair)


SCALAR_CLAUSES = _clause("smem", "smem", "s_nop 0", "checkSoftClauseHazards")
VECTOR_CLAUSES = (
    *_clause("vmem", "vmem", "s_nop 0", "checkSoftClauseHazards"),
    _rule(
        ("vmem !writes_vector", "reads"),
        ("vmem", "writes"),
        Until({"!vmem": 1}, through="writes_vector", cure="s_nop 0"),
        "checkSoftClauseHazards",
    ),
)

_BY_HARDWARE, _BY_SOFTWARE = mode_bit(MODE, _REPLAY_MODE, False), mode_bit(MODE, _REPLAY_MODE)
_VECTOR = _Translations(
    {f"smem|{_DRAINS}": 1}, waits={"xcnt": "vmem", "loadcnt": "on_loadcnt", "storecnt": "on_storecnt"}
)
_SCALAR = Until({f"vmem|{_DRAINS}": 1}, waits={"xcnt": "", "kmcnt": ""})

SINGLE_GROUP = (
    *_clause("smem", "smem", "s_wait_xcnt 0", "StinkyTofu", _BY_HARDWARE),
    *_clause("vmem", "flat", "s_wait_xcnt 0", "StinkyTofu", _BY_HARDWARE),
)
MULTI_GROUP = tuple(
    _rule(first, second, gap, "SIInsertWaitcnts", _BY_SOFTWARE, "missing-wait")
    for first, second, gap in (
        (("vmem !hint|cache|on_asynccnt", "reads_and_exec"), ("!vmem", "writes"), _VECTOR),
        (("smem !hint", "reads"), ("!vmem", "writes"), _SCALAR),
        (("vmem !hint|cache|atomic|on_asynccnt", "anything"), ("vmem atomic", "anything"), _VECTOR),
    )
)
