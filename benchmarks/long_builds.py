"""Times `bisect` on two builds that execute 10^8 instructions each: `python -m benchmarks.long_builds`."""

import json
import resource
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import difftest
from benchmarks.process import peak_mebibytes
from difftest.isa.encoder import encode
from difftest.workload.model import Workload
from tests.sources import KERNELS

OTHER_BUILD = "-O1", "-mllvm", "-global-isel", "-mllvm", "-enable-misched=false"


def _sgemm(options: Sequence[str]) -> Workload:
    """Many short workgroups."""
    size, kernel = 1280, difftest.load(KERNELS / "speed.cl", "gfx90a", options=options)["sgemm"]
    a, b = np.random.default_rng(0).normal(size=(2, size, size)).astype(np.float32)
    args = [a, b, np.zeros_like(a), np.int32(size)]
    return kernel.workload(workgroups=(size // 16,) * 2, workgroup_size=(16, 16), args=args)


def _alu(options: Sequence[str]) -> Workload:
    """A few workgroups, each far too long to hold in memory."""
    kernel = difftest.load(KERNELS / "speed.cl", "gfx90a", options=options)["alu"]
    args = [np.zeros(4096, np.uint32), np.zeros(4096, np.float32), np.int32(150_000)]
    return kernel.workload(workgroups=16, workgroup_size=256, args=args)


def _with_fault(workload: Workload, opcode: str, wrong_opcode: str) -> tuple[Workload, int]:
    """At the first instruction that has the opcode."""
    kernel = workload.dispatches[0].kernel
    pc = kernel.entry
    while (instruction := kernel.instruction_at(pc)).name != opcode:
        pc += instruction.size
    code = encode(instruction._replace(name=wrong_opcode), kernel.code_object.target, kernel.wave_size)
    return workload.with_kernel(0, kernel.patched({pc: code})), pc


def _child_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def main() -> None:
    print("| Kernel | Instructions | Rank of the fault | CPU seconds | Peak MiB |\n| --- | --- | --- | --- | --- |")
    for make, opcodes in (_sgemm, ("v_fmac_f32", "v_mul_f32")), (_alu, ("v_xor_b32", "v_or_b32")):
        wrong, pc = _with_fault(make(["-O3"]), *opcodes)
        instructions = difftest.run(wrong.copy(), hazards=False).stats.instructions
        with tempfile.TemporaryDirectory() as folder:
            first, second = (
                difftest.save_workload(each, Path(folder, name))
                for name, each in (("a", wrong), ("b", make(OTHER_BUILD)))
            )
            report, before = Path(folder, "report.json"), _child_seconds()
            peak = peak_mebibytes("bisect", first, "--against", second, "--json", report)
            seconds, verdict = _child_seconds() - before, json.loads(report.read_text())
        pcs = [each["pc"] for each in verdict["suspects"] or [verdict["divergence"]]]
        rank = pcs.index(pc) + 1 if pc in pcs else "none"
        print(f"| `{make.__name__[1:]}` | {instructions:,} | {rank} | {seconds:.0f} | {peak:.0f} |", flush=True)


if __name__ == "__main__":
    main()
