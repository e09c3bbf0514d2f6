"""Random C programs give the same bits on the emulator as on the host.

DIFFTEST_PROGRAMS sets how many run in each series of machines, and DIFFTEST_FIRST_PROGRAM how many are skipped first.
"""

import ctypes
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import difftest
from tests.programs.generator import program

MACHINES = [
    *((target, 64) for target in ("gfx908", "gfx90a", "gfx942", "gfx950")),
    *((target, lanes) for target in ("gfx1100", "gfx1151", "gfx1201") for lanes in (32, 64)),
    ("gfx1250", 32),
]
MORE_MACHINES = [("gfx900", 64), ("gfx1010", 32), ("gfx1030", 64), ("gfx906", 64), ("gfx1010", 64), ("gfx1030", 32)]
MORE_MACHINES += [("gfx1012", 32), ("gfx1152", 32)]
SERIES = (MACHINES, 0, len(MACHINES)), (MORE_MACHINES, 10_000, 3)  # with the first seed, and how many run by default
FIRST = int(os.environ.get("DIFFTEST_FIRST_PROGRAM", "0"))
BATCH = 10  # programs in one compilation
THREADS, GROUPS, WORDS, SHARED_WORDS = 96, 2, 16, 252  # as in prelude.h
PRELUDE = Path(__file__).with_name("prelude.h").read_text()
EXACT = ["-ffp-contract=off", "-fno-strict-aliasing", "-w"]

# clang 22.1 miscompiles these at -O2, so they must differ there. docs/accuracy.md shows how.
MISCOMPILED = {488, 590, 1176, 1597, 1743, 10_262}
UNBUILT = {10_153}  # it crashes clang at -O2


def batches():
    for machines, start, usual in SERIES:
        series = range(start + FIRST, start + FIRST + int(os.environ.get("DIFFTEST_PROGRAMS", usual)))
        for number, (target, lanes) in enumerate(machines):
            seeds = [seed for seed in series if seed % len(machines) == number and seed not in UNBUILT]
            for first in range(0, len(seeds), BATCH):
                yield pytest.param(target, lanes, seeds[first : first + BATCH], id=f"{target}-{lanes}-{seeds[first]}")


def buffers(seed):
    """The input mixes raw bits, small integers, edge values, and floats of each width that are near 1."""
    rng, count = np.random.default_rng(seed), GROUPS * THREADS * WORDS
    edges = [sign * ((1 << bits) + step) % 2**64 for bits in (0, 7, 15, 31, 63) for step in (-1, 0) for sign in (1, -1)]
    edges += [0x7FF << 52, 0xFF << 23, 0x1F << 10]
    kinds = [rng.integers(0, 2**64, count, np.uint64), rng.integers(-9, 99, count).view(np.uint64)]
    kinds += [rng.choice(np.array(edges, np.uint64), count)]
    kinds += [rng.normal(0, 9, count * 8 // size).astype(f"f{size}").view(np.uint64) for size in (2, 4, 8)]
    words = np.choose(rng.integers(0, len(kinds), count), kinds)
    return words, np.zeros((2, GROUPS, THREADS, WORDS), np.uint64), words[: GROUPS * SHARED_WORDS].copy()


def host_library(source):
    library = source.with_suffix(".so")
    # Without -frounding-math, GCC 12 gives -0 for `0.0f - (float)0u`.
    subprocess.run(
        ["cc", "-x", "c", "-shared", "-fPIC", "-frounding-math", *EXACT, source, "-o", library, "-lm"], check=True
    )
    return ctypes.CDLL(str(library))


def difference(kernel, expected, seed):
    arrays = buffers(seed)
    try:
        kernel.launch(workgroups=GROUPS, workgroup_size=THREADS, args=arrays, threads=1, max_instructions=10**8)
    except difftest.DifftestError as error:
        return str(error)
    for name, got, wanted in zip(("in", "out", "far"), arrays, expected, strict=True):
        for index in map(tuple, np.argwhere(got != wanted).tolist()):
            return f"{name}{list(index)} is {got[index]:#x}, not {wanted[index]:#x}"
    return None


@pytest.mark.parametrize(("target", "lanes", "seeds"), list(batches()))
def test_programs_match_the_host(target, lanes, seeds, tmp_path, monkeypatch):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler for the host that has _Float16")
    source = tmp_path / "programs.cl"
    source.write_text(PRELUDE + "".join(map(program, seeds)))
    host, expected = host_library(source), {seed: buffers(seed) for seed in seeds}
    for seed, arrays in expected.items():
        host[f"program{seed}"](*(array.ctypes for array in arrays))
        assert arrays[1].any()
    options = [*EXACT, "-cl-fp32-correctly-rounded-divide-sqrt", *["-mwavefrontsize64"] * (lanes == 64)]
    failures = []
    for level, tier in ("-O0", "handlers"), ("-O2", "handlers"), ("-O2", "fused"):
        monkeypatch.setenv("DIFFTEST_TIER", tier)
        kernels = difftest.load(source, target, options=[level, *options])
        for seed in seeds:
            found = difference(kernels[f"program{seed}"], expected[seed], seed)
            if bool(found) != (level == "-O2" and seed in MISCOMPILED):
                failures.append(f"program {seed} at {level}, {tier}: {found or 'it is no longer miscompiled'}")
    assert not failures, "\n".join(failures)
