from pathlib import Path

import numpy as np
import pytest

import difftest

CORPUS = Path(__file__).resolve().parents[2] / "corpus"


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
