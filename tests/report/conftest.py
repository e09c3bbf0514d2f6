from pathlib import Path

import numpy as np
import pytest

import difftest
from difftest.report.record import Case
from difftest.report.verdict import Verdict

CORPUS = Path(__file__).resolve().parents[2] / "corpus"


def sweep_of(size):
    def case(nth):
        name, command = f"solution {nth} at 131,77,1,{nth % 997}", f"difftest replay library.dat --solution {nth}"
        status = "failed" if nth % 1000 == 7 else "unsupported" if nth % 100 == 3 else "passed"
        reason = {"failed": f"D is wrong in {nth} elements", "unsupported": "sparsity"}.get(status, "")
        return Case(name=name, status=status, reason=reason, command=command, seconds=nth * 7919 % size / 1000)

    return Verdict.of_sweep("library", [case(nth) for nth in range(size)])


@pytest.fixture(scope="session")
def swizzled():
    """The verdict on two builds of a GEMM that differ in one instruction."""
    return difftest.bisect(CORPUS / "gemm/faulty.toml", CORPUS / "gemm/gemm.toml")


@pytest.fixture(scope="session")
def half_done():
    """A GEMM with only its top row of workgroups, and one wrong expectation there."""
    a, b, c = (np.load(CORPUS / f"gemm/{name}.npy") for name in "abc")
    kernel = difftest.load(CORPUS / "gemm/gemm.cl", "gfx90a")["gemm"]
    workload = kernel.workload(workgroups=2, workgroup_size=256, args=[a, b, c.copy(), np.uint32(64), np.uint32(96)])
    c[21, 35] += 1
    difftest.expect(workload, "arg2", c)
    return difftest.run(workload)
