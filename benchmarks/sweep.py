"""The CPU time for each case of a replay of a whole release: `python -m benchmarks.sweep LIBRARIES BASELINE`.

BASELINE is a checkout of another version of difftest. Its unchecked sweep must give the same results as ours. The
sweeps share one core at the same time, so that a busy host slows them alike. Whole library files are drawn, evenly over
targets and sizes, so that a file's own costs keep their share.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from pyarrow import parquet

import difftest
from difftest.workload.tensile.sources.plan import Selection, plan

_COMPARED = ["name", "status", "reason", "instructions", "elements", "tolerance", "coverage"]


class Swept(NamedTuple):
    cases: list[dict[str, Any]]
    seconds: float
    mebibytes: float


def _sweep(checkout: Path, words: list[object]) -> Swept:
    with tempfile.TemporaryDirectory() as folder:
        results, environment = Path(folder, "results.parquet"), os.environ | {"PYTHONPATH": str(checkout)}
        command = [sys.executable, "-m", "difftest", *map(str, [*words, "--results", results])]
        process = subprocess.Popen(command, cwd=checkout, env=environment, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        assert os.waitstatus_to_exitcode(status) in (0, 1), "the sweep did not finish, or a case was unsupported"
        cases = parquet.read_table(results, columns=_COMPARED).to_pylist()
    return Swept(cases, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def drawn_libraries(folder: Path, step: int, seed: int) -> list[Path]:
    """One in `step`."""
    sizes = Counter((case.kernel[0], case.files.path) for case in plan([folder], Selection(shapes=["ragged"])))
    ranked = sorted(sizes, key=lambda each: (each[0], sizes[each], each[1]))
    return sorted({path for _, path in ranked[random.Random(seed).randrange(step) :: step]})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libraries", type=Path)
    parser.add_argument("baseline", type=Path)
    parser.add_argument("--step", type=int, default=12, help="take one file in so many; 1 takes them all")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-hazards", action="store_true", help="leave out the checked sweep")
    given = parser.parse_args()
    libraries = drawn_libraries(given.libraries.resolve(), given.step, given.seed)
    ours, words = Path(difftest.__file__).parent.parent, ["replay", *libraries, "--shape", "ragged", "--jobs", 1]
    unchecked = [*words, "--no-hazards"]
    sides = {"baseline": (given.baseline.resolve(), unchecked), "unchecked": (ours, unchecked)}
    sides |= {} if given.no_hazards else {"checked": (ours, words)}
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    with ThreadPoolExecutor(len(sides)) as pool:
        sweeps = dict(zip(sides, pool.map(lambda side: _sweep(*side), sides.values()), strict=True))
    baseline = sweeps["baseline"]
    print(f"{len(baseline.cases):,} cases in {len(libraries)} files\n")
    print("| Sweep | CPU milliseconds a case | Ratio | Peak MiB | Passed |\n|---|--:|--:|--:|--:|")
    for name, (cases, seconds, mebibytes) in sweeps.items():
        passed = sum(case["status"] == "passed" for case in cases)
        figures = f"{1000 * seconds / len(cases):.1f} | {seconds / baseline.seconds:.2f} | {mebibytes:,.0f}"
        print(f"| {name} | {figures} | {passed:,} |")
    assert sweeps["unchecked"].cases == baseline.cases, "the results differ from the baseline's"


if __name__ == "__main__":
    main()
