"""Measures how often difftest is right about planted faults: `python -m benchmarks.rates [RATE...]`."""

import statistics
import sys
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from multiprocessing import get_context
from typing import Annotated, Literal, NamedTuple
from unittest import SkipTest

import cyclopts

from tests.trials import Grade, Result, builds, default_data, executor, hazards, outputs, races, traces


class Rate(NamedTuple):
    trial: Callable[[int, int], Result]
    trials: int  # for each seed, unless the command says otherwise
    meaning: str  # of a right answer


_AMONG = f"The instruction is among the first {outputs.TOP} suspects"
RATES = {
    "traces": Rate(traces.trial, 204, "The planted instruction, from full traces"),
    "executor": Rate(executor.trial, 100, f"The instruction and its lanes, within {executor.MOST_RUNS} runs"),
    "outputs": Rate(outputs.trial, 100, _AMONG),
    "builds": Rate(
        partial(builds.trial, builds.HELD_OUT, builds.against_build), 200, _AMONG + ", against another build"
    ),
    "expect": Rate(partial(builds.trial, builds.HELD_OUT, builds.against_expect), 200, _AMONG + ", from `expect`"),
    "races": Rate(races.trial, 48, "A capture that differs through a race is only `suspected`"),
    "hazards": Rate(hazards.trial, 108, "A lost wait or barrier that changes the output is reported"),
    "default-data": Rate(default_data.trial, 100, "`replay`'s data shows a change to a main loop"),
}
_COLUMNS = "Rate", "A right answer", "Trials", "No effect", "Right", "Wrong `proved`", "Wrong `agree`", "Also"

RateName = Literal[*RATES]
Positive = Annotated[int, cyclopts.Parameter(validator=cyclopts.validators.Number(gt=0))]


def _cells(name: str, results: list[Result]) -> tuple[object, ...]:
    grades = Counter(result.grade for result in results)
    right, harmless = grades[Grade.RIGHT], grades[Grade.HARMLESS]
    counted = len(results) - harmless
    share = f"{right} of {counted} ({right / counted:.1%})" if counted else ""
    also = [f"{count} {tag}" for tag, count in sorted(Counter(tag for each in results for tag in each.tags).items())]
    if runs := [result.runs for result in results if result.runs]:
        also.append(f"a median of {statistics.median(runs):g} runs, and at most {max(runs)}")
    wrong = grades[Grade.WRONG_PROOF], grades[Grade.WRONG_AGREEMENT]
    return f"`{name}`", RATES[name].meaning, len(results), harmless, share, *wrong, "; ".join(also)


def table(results: dict[str, list[Result]]) -> str:
    rows = _COLUMNS, ["---"] * len(_COLUMNS), *map(_cells, results, results.values())
    return "\n".join(f"| {' | '.join(map(str, cells))} |" for cells in rows)


def _measured(pool: ProcessPoolExecutor, name: str, seeds: range, trials: range) -> list[Result]:
    places, results = list(product(seeds, trials)), []
    for (seed, number), result in zip(places, pool.map(RATES[name].trial, *zip(*places, strict=True)), strict=True):
        runs = f", {result.runs} runs" if result.runs else ""
        print(f"{name} {seed} {number}: {result.grade}{runs} | {result.fault} | {result.answer}", file=sys.stderr)
        results.append(result)
    return results


def main(
    *rates: RateName,
    seed: int = 1,
    seeds: Positive = 5,
    trial: int = 0,
    trials: Positive | None = None,
    jobs: Positive | None = None,
) -> None:
    """Prints a table of rates, and a line for each trial on standard error. Exits with 1 if an answer was wrong.

    Parameters
    ----------
    rates
        All of them, if none is named.
    seed
        The first seed.
    seeds
        How many seeds.
    trial
        The first trial of each seed. A seed and a trial always give the same fault.
    trials
        How many trials for each seed. Each rate has its own default.
    jobs
        How many processes. The default is one for each CPU.
    """
    with ProcessPoolExecutor(jobs, get_context("spawn")) as pool:
        results = {
            name: _measured(pool, name, range(seed, seed + seeds), range(trial, trial + (trials or RATES[name].trials)))
            for name in rates or RATES
        }
    print(table(results))
    sys.exit(any(result.grade.is_wrong for own in results.values() for result in own))


if __name__ == "__main__":
    try:
        cyclopts.run(main)
    except SkipTest as lack:
        sys.exit(f"error: this {lack}")
