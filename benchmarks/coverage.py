"""How much of real kernels a default replay executes: `python -m benchmarks.coverage LIBRARY [SOLUTIONS [SEED]]`.

docs/coverage.md has the method.
"""

import dataclasses
import random
import statistics
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from difftest.machine.settings import Settings
from difftest.sweep.results import Result
from difftest.sweep.solutions import SolutionTask
from difftest.workload.tensile.case import GemmCase, GemmRequest
from difftest.workload.tensile.defaults import LINEAR, PLAIN, Recipe, Series
from difftest.workload.tensile.predicates import activations, fit
from difftest.workload.tensile.problem import Size
from difftest.workload.tensile.solution import Solution
from difftest.workload.tensile.sources.plan import Selection, plan

_RANDOM_PROBLEMS = 100
_SETTINGS = Settings(threads=1, allow=["over-read"])


def random_recipes(solution: Solution) -> Iterator[Recipe]:
    """They owe nothing to the default shapes."""
    chance, mapping = random.Random(solution.index), solution.size_mapping

    def extent(unit: int, most: int) -> int:
        return chance.randint(1, most) * unit - (chance.randrange(unit) if chance.random() < 0.7 else 0)

    for _ in range(_RANDOM_PROBLEMS):
        m, n = map(extent, mapping.macro_tile, chance.choices([(1, 1), (2, 2), (10, 1), (1, 10)], [9, 9, 1, 1])[0])
        size = Size(m, n, chance.choice([1, 1, 1, 2]), extent(mapping.depth_u, chance.choice([2, 7]) * mapping.splits))
        epilogue = chance.choice([PLAIN, LINEAR, *(name for name in activations(solution) if name != "none")])
        beta = chance.choice([None, 0, 1] if solution.problem_type.use_beta else [0])
        yield Recipe(fit(solution, size), epilogue, chance.choice([0, 0, 1]), beta)


def results_of(case: GemmCase, requests: Iterable[GemmRequest], reseed: bool = False) -> list[Result]:
    cases = (dataclasses.replace(case, request=each, seed=nth * reseed) for nth, each in enumerate(requests))
    return [result for each in cases for result in SolutionTask(each, _SETTINGS, None, "", 0, False).run()]


def executed(results: list[Result]) -> NDArray[np.bool_]:
    return np.asarray(np.any([tally.marks for result in results for tally in result.tallies], axis=0))


def main(library: str, solutions: str = "100", seed: str = "0") -> None:
    rows = []
    print("solution, instructions, reachable, reachable but for random problems, three shapes, default, cases, failed")
    for case in plan([Path(library)], Selection(sample=int(solutions), seed=int(seed))):
        default = results_of(case, [case.request])
        if not executed(default).any():
            print(f"{default[0].case.name}: left out, as {default[0].case.reason}")
            continue
        designed = default + results_of(case, [Series("exhaustive")])
        every = designed + results_of(case, random_recipes(case.solution), reseed=True)
        counts = [int(executed(each).sum()) for each in (every, designed, default[:3], default)]
        rows.append([executed(every).size, *counts, len(default)])
        failed = [result.case for result in every if result.case.status == "failed"]
        print(default[0].case.name.partition(" at ")[0], *rows[-1], len(failed), sep=", ", flush=True)
        print(*(f"    {each.command}: {each.reason}\n" for each in failed[:1]), end="")
    total, reachable, without_random, three, whole, case_counts = np.array(rows).T
    print(f"{len(rows)} solutions, with a median of {statistics.median(case_counts):g} cases in a default replay")
    for name, share in {
        "three shapes, of the reachable": three / reachable,
        "default, of the reachable": whole / reachable,
        "default and exhaustive, of the reachable": without_random / reachable,
        "three shapes, of all": three / total,
        "default, of all": whole / total,
        "reachable, of all": reachable / total,
    }.items():
        print(f"{name}: median {np.median(share):.1%}, first decile {np.quantile(share, 0.1):.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
