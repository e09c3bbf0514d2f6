"""The rows that time one launch against the host doing the same work."""

import ctypes
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

import difftest
from benchmarks import CPU
from benchmarks.timing import timed
from difftest.machine.execution import execute
from difftest.machine.outcome import Run
from difftest.machine.settings import Settings
from difftest.state.form import Arithmetic
from difftest.workload.expect import check_outputs
from difftest.workload.model import Workload
from difftest.workload.tensile.problem import Size
from difftest.workload.tensile.sources.plan import Selection, plan
from tests.sources import KERNELS, compiled_by_triton

ROOT = Path(__file__).parents[1]
LIBRARIES = ROOT.parent / "shared" / "data" / "hipblaslt" / "gfx90a"

# The lanes are innermost, so that gcc vectorises across them and keeps a whole wave in registers.
_ALU_IN_C = """
void alu(unsigned *hashes, float *sums, int items, int iterations) {
  for (int first = 0; first < items; first += 64) {
    unsigned h[64]; float x[64];
    for (int i = 0; i < 64; i++) h[i] = first + i, x[i] = 0;
    for (int k = 0; k < iterations; k++)
      for (int i = 0; i < 64; i++) {
        h[i] ^= h[i] >> 16; h[i] *= 0x7feb352du; h[i] ^= h[i] >> 15; h[i] += k;
        x[i] = __builtin_fmaf(x[i], 0.5f, (float)(int)(h[i] & 0xffff));
      }
    for (int i = 0; i < 64; i++) hashes[first + i] = h[i], sums[first + i] = x[i];
  }
}
"""


class Race(NamedTuple):
    workload: Workload
    baseline: Callable[[], float]
    is_right: Callable[[], bool]
    arithmetic: Arithmetic = "exact"

    def launch(self, threads: int) -> Run:
        return execute(self.workload, Settings(threads=threads, arithmetic=self.arithmetic))


def speed_kernel(name: str) -> Any:
    return difftest.load(KERNELS / "speed.cl", "gfx90a")[name]


def alu() -> Race:
    items, iterations = 4096, 100_000
    with tempfile.TemporaryDirectory() as folder:
        command = ["gcc", "-O3", f"-march={CPU}", "-shared", "-fPIC", "-xc", "-", "-o", f"{folder}/alu.so"]
        subprocess.run(command, input=_ALU_IN_C, text=True, check=True)
        in_c = ctypes.CDLL(f"{folder}/alu.so").alu
    ours, theirs = np.zeros((2, 2, items), np.uint32)
    args = [*ours, np.int32(iterations)]
    return Race(
        speed_kernel("alu").workload(workgroups=items // 256, workgroup_size=256, args=args),
        timed(lambda: in_c(theirs[0].ctypes, theirs[1].ctypes, items, iterations)),
        lambda: np.array_equal(ours, theirs),
    )


def vadd() -> Race:
    a, b, ours, theirs = (np.random.default_rng(seed).random(1 << 24, np.float32) for seed in range(4))
    return Race(
        speed_kernel("vadd").workload(workgroups=len(a) // 256, workgroup_size=256, args=[a, b, ours]),
        timed(lambda: np.add(a, b, theirs)),
        lambda: np.array_equal(ours, theirs),
    )


def _matrices(size: int) -> tuple[np.ndarray, ...]:
    """Two to multiply, whose product is exact in any order and any of our types, and two to hold it."""
    return tuple(np.random.default_rng(seed).integers(-3, 4, (size, size)).astype(np.float32) for seed in range(4))


def sgemm() -> Race:
    size = 512
    a, b, ours, theirs = _matrices(size)
    args = [a, b, ours, np.int32(size)]
    return Race(
        speed_kernel("sgemm").workload(workgroups=(size // 16,) * 2, workgroup_size=(16, 16), args=args),
        timed(lambda: np.matmul(a, b, theirs)),
        lambda: np.array_equal(ours, theirs),
    )


def triton_gemm(variant: str, target: str, dtype: str, arithmetic: Arithmetic) -> Race:
    size = 1024
    a, b, ours, theirs = _matrices(size)
    compiled = compiled_by_triton(variant, target)
    kernel = difftest.load(compiled.path)[compiled.name]
    args = [*(matrix.astype(getattr(ml_dtypes, dtype)) for matrix in (a, b)), ours, *np.int32([size] * 3), None, None]
    shape = {"workgroups": (size // 64,) * 2, "workgroup_size": compiled.threads, "lds": compiled.lds}
    return Race(
        kernel.workload(**shape, args=args),
        timed(lambda: np.matmul(a, b, theirs)),
        lambda: np.array_equal(ours, theirs),
        arithmetic,
    )


def f16_library() -> Path:
    return next(LIBRARIES.glob("*HH_HH_HA_Bias_SAV*Alik_Bljk*.dat"))


def hipblaslt_gemm() -> Race:
    size = 1024
    a, b, _, theirs = _matrices(size)
    cases = plan([f16_library()], Selection(sizes=[Size(size, size, 1, size)]))
    mappings = ((case, case.solution.size_mapping) for case in cases)
    case = next(
        case for case, each in mappings if tuple(each.macro_tile[:2]) == (128, 128) and each.global_split_u == 1
    )
    workload = case.workload("gemm")
    return Race(
        workload,
        timed(lambda: np.matmul(a, b, theirs)),
        lambda: not any(check.wrong for check in check_outputs(workload)),
        "fast",
    )
