"""The CPU time for each case of a replay of a whole release: `python -m benchmarks.sweep LIBRARIES BASELINE`.

BASELINE is a checkout of another version of difftest. Its unchecked sweep takes turns with ours, and must give the same
results. Whole library files are drawn, evenly over targets and sizes, so that a file's own costs keep their share.
"""

import argparse
import os
import random
import resource
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from pyarrow import parquet

import difftest
from difftest.workload.tensile.sources.plan import Selection, plan

_COMPARED = ["name", "status", "reason", "instructions", "elements", "tolerance", "coverage"]


class Contender(NamedTuple):
    checkout: Path
    words: list[object]

    def seconds(self, *options: object) -> float:
        command = [sys.executable, "-m", "difftest", *map(str, [*self.words, *options])]
        before, environment = _children_seconds(), os.environ | {"PYTHONPATH": str(self.checkout)}
        done = subprocess.run(command, cwd=self.checkout, env=environment, stdout=subprocess.DEVNULL, check=False)
        assert done.returncode in (0, 1), "the sweep did not finish, or a case was unsupported"
        return _children_seconds() - before

    def cases(self) -> list[dict[str, Any]]:
        with tempfile.TemporaryDirectory() as folder:
            self.seconds("--results", results := Path(folder, "results.parquet"))
            return list(parquet.read_table(results, columns=_COMPARED).to_pylist())


def drawn_libraries(folder: Path, step: int, seed: int) -> list[Path]:
    """One in `step`."""
    sizes = Counter((case.kernel[0], case.files.path) for case in plan([folder], Selection(shapes=["ragged"])))
    ranked = sorted(sizes, key=lambda each: (each[0], sizes[each], each[1]))
    return sorted({path for _, path in ranked[random.Random(seed).randrange(step) :: step]})


def _children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libraries", type=Path)
    parser.add_argument("baseline", type=Path)
    parser.add_argument("--step", type=int, default=12, help="take one file in so many; 1 takes them all")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=1, help="that are timed, after one that compiles and compares")
    parser.add_argument("--no-hazards", action="store_true", help="leave out the checked sweep")
    given = parser.parse_args()
    libraries = drawn_libraries(given.libraries.resolve(), given.step, given.seed)
    ours, words = Path(difftest.__file__).parent.parent, ["replay", *libraries, "--shape", "ragged", "--jobs", 1]
    unchecked = [*words, "--no-hazards"]
    sides = {"baseline": Contender(given.baseline.resolve(), unchecked), "unchecked": Contender(ours, unchecked)}
    sides |= {} if given.no_hazards else {"checked": Contender(ours, words)}
    cases = {name: side.cases() for name, side in sides.items()}
    assert cases["unchecked"] == cases["baseline"], "the results differ from the baseline's"
    print(f"{len(cases['baseline']):,} cases in {len(libraries)} files have the same results as in the baseline.\n")
    rounds = [{name: side.seconds() for name, side in sides.items()} for _ in range(given.rounds)]
    best = {name: min(each[name] for each in rounds) for name in sides}
    print("| Sweep | CPU milliseconds a case | Ratio | Passed |\n|---|--:|--:|--:|")
    for name, seconds in best.items():
        passed = sum(case["status"] == "passed" for case in cases[name])
        print(f"| {name} | {1000 * seconds / len(cases[name]):.2f} | {seconds / best['baseline']:.2f} | {passed:,} |")


if __name__ == "__main__":
    main()
