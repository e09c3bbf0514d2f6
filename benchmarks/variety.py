"""Times kernels of many kinds, each checked against numpy: `python -m benchmarks.variety [TARGET]`."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

import difftest
from benchmarks.process import run_by_command
from difftest.workload.model import Workload

SOURCE = Path(__file__).with_suffix(".cl")
SIZES = 256, 4096, 40960  # workgroups


class Case(NamedTuple):
    kernel: str
    dtype: type
    reference: Callable[[np.ndarray], np.ndarray]  # of the input, with a row for each workgroup
    width: int = 256
    optimization: str = "-O2"


def _softmax(rows: np.ndarray) -> np.ndarray:
    return np.exp2(rows) / np.exp2(rows).sum(-1, keepdims=True)


def _attention(rows: np.ndarray) -> np.ndarray:
    queries = rows.reshape(-1, 256, 4)
    return np.stack([_softmax(group @ group[:64].T) @ group[:64] for group in queries])


def _stencil(rows: np.ndarray) -> np.ndarray:
    padded = np.pad(rows.ravel(), 1, "edge")
    return (padded[:-2] + padded[2:]) / 2


CASES = {
    "attention": Case("attention", np.float32, _attention, 1024),
    "softmax": Case("softmax", np.float32, _softmax),
    "reduction": Case("reduction", np.float32, lambda rows: rows.sum(1)),
    "scan": Case("scan", np.uint32, lambda rows: rows.cumsum(1)),
    "histogram, global atomics": Case("histogram", np.uint32, lambda rows: np.bincount(rows.ravel() % 256, None, 256)),
    "histogram, LDS atomics": Case(
        "local_histogram", np.uint32, lambda rows: np.stack([np.bincount(row % 256, None, 256) for row in rows])
    ),
    "divergent branches": Case("divergent", np.uint32, lambda rows: np.gcd(rows % 256 + 1, rows // 256 + 1)),
    "gather": Case("gather", np.uint32, lambda rows: rows.ravel()[rows % rows.size]),
    "transpose": Case("transpose", np.uint32, lambda rows: rows.reshape(-1, 16, 16).swapaxes(1, 2)),
    "bitonic sort": Case("sort", np.uint32, np.sort),
    "f64 division": Case("newton", np.float64, np.sqrt),
    "f16 stencil": Case("stencil", np.float16, _stencil),
    "scan at -O0": Case("scan", np.uint32, lambda rows: rows.cumsum(1), optimization="-O0"),
}


def problem(case: Case, workgroups: int) -> tuple[np.ndarray, np.ndarray]:
    """An input and its expected output."""
    random, shape = np.random.default_rng(0), (workgroups, case.width)
    rows = random.integers(0, 1 << 16, shape) if case.dtype is np.uint32 else random.uniform(0.25, 1, shape)
    return rows.astype(case.dtype), case.reference(rows.astype(case.dtype)).ravel()


def tolerance(case: Case) -> float:
    return {np.float32: 1e-5, np.float64: 1e-15}.get(case.dtype, 0)


def workload_of(case: Case, target: str, workgroups: int) -> Workload:
    rows, expected = problem(case, workgroups)
    kernel = difftest.load(SOURCE, target, options=[case.optimization])[case.kernel]
    out = np.zeros(len(expected), case.dtype)
    workload = kernel.workload(workgroups=workgroups, workgroup_size=256, args=[rows, out])
    difftest.expect(workload, "arg1", expected.astype(case.dtype), rtol=tolerance(case), atol=0, poison=False)
    return workload


def _in_python(workload: Workload) -> float:
    """Millions of instructions a second, on one thread with a warm cache."""
    verdicts = [difftest.run(workload.copy(), threads=1, hazards=False) for _ in range(3)]
    assert all(verdict.verdict == "agree" for verdict in verdicts)
    return max(verdict.stats.instructions / verdict.stats.seconds / 1e6 for verdict in verdicts)


def main(target: str = "gfx942") -> None:
    sizes = [f"{size:,}" for size in SIZES]
    titles = *(f"Python, {size}" for size in sizes), *(f"Command, {size}" for size in sizes[1:])
    print("| Workgroups |", " | ".join([*titles, *(f"MiB, {size}" for size in sizes[1:])]), "|")
    print("|---" * (len(titles) + len(sizes)) + "|")
    for name, case in CASES.items():
        workloads = [workload_of(case, target, size) for size in SIZES]
        rates = [_in_python(workload) for workload in workloads]
        reports = [run_by_command(workload) for workload in workloads[1:]]
        rates += [report.instructions / report.seconds / 1e6 for report in reports]
        figures = *rates, *(report.mebibytes for report in reports)
        print(f"| {name} |", " | ".join(f"{figure:.0f}" for figure in figures), "|", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
