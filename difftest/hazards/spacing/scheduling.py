"""Scheduling mode 2 turns off two interlocks between the VALU and memory instructions. `s_wait_alu` stands in for them.

LLVM always waits. Hand-written kernels also rely on distance, so the limits are those that AMD measured on gfx1250 for
TensileLite's scheduler, StinkyTofu.
"""

from difftest.hazards.spacing.gaps import Until
from difftest.hazards.spacing.operation import SCHEDULING_MODE
from difftest.hazards.spacing.rule import Part, Rule, mode_bit

_MODE_2, _LEFT = mode_bit(SCHEDULING_MODE, 1), {"sets_scheduling": 1}
_ALU = "valu|matrix"

# Each pipe completes in order, and a product after all that came before it. Triton's code also counts on the reverse.
_PIPES = {
    "valu !transcendental": "valu|matrix !transcendental",
    "transcendental": "transcendental|matrix",
    "matrix": _ALU,
}
_WRITTEN = {"matrix": 5, _ALU: 12}, *({_ALU: 21 - 3 * accesses, "vmem|lds": accesses} for accesses in range(8))
_LONG_AGO = {"vmem|lds": 11}, {"": 64}
_COMPLETIONS = {counter: f"on_{counter}" for counter in ("loadcnt", "storecnt", "dscnt", "asynccnt")}

# Each of the two paths to memory reads its sources in order. Any later access that has completed took longer.
SOURCES_READ = {path: Until(_LEFT, *_LONG_AGO, waits={"vm_vsrc": path} | _COMPLETIONS) for path in ("lds", "vmem")}


def _rule(first: Part, second: Part, gap: Until) -> Rule:
    return Rule(
        first, second, gap, "SIInsertWaitcnts", condition=_MODE_2, kind="missing-wait", when="in scheduling mode 2"
    )


def _of_pipe(pipe: str, in_order: str) -> tuple[Rule, Rule]:
    soon = ({"matrix": 1}, {_ALU: 9}) if pipe == "matrix" else ({"matrix": 1, _ALU: 9}, {_ALU: 12})  # for its sources
    written, read = (Until(_LEFT, *_WRITTEN, *ends, waits={"va_vdst": in_order}) for ends in ((), soon))
    return (
        _rule((pipe, "vector_writes"), ("vmem|lds", "vector_uses"), written),
        _rule((pipe, "vector_reads"), ("vmem|lds", "vector_writes"), read),
    )


MODE_2 = (
    *(rule for pipe, in_order in _PIPES.items() for rule in _of_pipe(pipe, in_order)),
    *(
        _rule((f"{path} !hint", "vector_reads"), (f"!{path}", "vector_writes"), gap)
        for path, gap in SOURCES_READ.items()
    ),
)
