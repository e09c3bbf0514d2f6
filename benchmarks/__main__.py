"""Prints each row's ratio to its baseline: `python -m benchmarks [ROW...]`."""

import os
import sys

# Before numpy loads: one BLAS thread, with blocks that suit this host's cache.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ.pop("OPENBLAS_L2_SIZE", None)

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from benchmarks import commands, hazards, kernels
from benchmarks.process import run_by_command
from benchmarks.timing import Measurement, measure

_MATMUL = "numpy f32 matmul"
_IMPORTS = "importing numpy, pyarrow and llvmlite"

# Each with its baseline, and the ratio to it that we aim for.
RACES: dict[str, tuple[Callable[[], kernels.Race], str, float]] = {
    "alu": (kernels.alu, "the loop in C", 1.5),
    "vadd": (kernels.vadd, "numpy.add", 3),
    "sgemm": (kernels.sgemm, _MATMUL, 15),
    "hipblaslt-f16": (kernels.hipblaslt_gemm, _MATMUL, 3),
    "triton-bf16-dma": (partial(kernels.triton_gemm, "gemm_desc", "gfx1250", "bfloat16", "fast"), _MATMUL, 4),
    "triton-fp8": (partial(kernels.triton_gemm, "gemm_fp8", "gfx950", "float8_e4m3fn", "fast"), _MATMUL, 4),
    "bit-exact": (partial(kernels.triton_gemm, "gemm", "gfx942", "bfloat16", "exact"), _MATMUL, 40),
}
OTHERS: dict[str, tuple[Callable[[], Measurement], str, float]] = {
    "trace": (commands.tracing, "pyarrow writing the table", 2),
    "compare": (commands.comparing, "pyarrow reading both", 2),
    "bisect": (commands.long_bisect, "an untraced run on one thread", 3),
    "replay-command": (partial(commands.replay_command, False), _IMPORTS, 2.5),
    "replay-command-cold": (partial(commands.replay_command, True), _IMPORTS, 6),
}
OTHERS |= {
    f"hazards-{name}": (partial(hazards.checking, RACES[name][0]), "an unchecked run", 3)
    for name in ("alu", "vadd", "sgemm", "hipblaslt-f16", "triton-bf16-dma")
}
OTHERS |= {
    f"threads-{name}": (partial(hazards.on_two_threads, RACES[name][0]), "a checked run on one thread", 0.6)
    for name in ("alu", "vadd", "sgemm", "hipblaslt-f16")
}


def _print_row(name: str, result: Measurement, baseline: str, goal: float, ratios: tuple[str, str] = ("", "")) -> None:
    rate = f"{result.instructions / result.seconds / 1e6:,.0f}" if result.instructions else ""
    peak = f"{result.mebibytes:.0f}" if result.mebibytes else ""
    cells = f"`{name}`", f"{result.seconds:.3f}", rate, baseline, f"{result.ratio:.2f}", goal, *ratios, peak
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def _run_race(name: str) -> None:
    make, baseline, goal = RACES[name]
    race = make()
    start = replace(race.workload.copy(), arithmetic=race.arithmetic)
    result = measure(lambda: race.launch(threads=1).seconds, race.baseline)
    scaling = measure(lambda: race.launch(threads=2).seconds, lambda: race.launch(threads=1).seconds)
    assert race.is_right(), f"{name} computed a wrong result"
    first = run_by_command(start)
    ratios = f"{scaling.ratio:.2f}", f"{first.seconds / result.baseline_seconds:.1f}"
    _print_row(name, result._replace(instructions=first.instructions), baseline, goal, ratios)


def main(names: list[str]) -> None:
    if unknown := set(names) - {*RACES, *OTHERS}:
        sys.exit(f"there is no row {unknown.pop()}; the rows are {', '.join([*RACES, *OTHERS])}")
    print("| Row | Seconds | M instructions/s | Baseline | Ratio | Goal | Two threads | First launch | MiB |")
    print("|---" * 9 + "|")
    for name in names or [*RACES, *OTHERS]:
        if name in RACES:
            _run_race(name)
        else:
            _print_row(name, OTHERS[name][0](), *OTHERS[name][1:])


main(sys.argv[1:])
