"""Measures how the default tolerance judges right kernels and planted faults: `python -m benchmarks.tolerance`."""

import random
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from types import SimpleNamespace
from typing import Literal

import cyclopts
import numpy as np

from difftest.bisection.single_run import run_and_check
from difftest.errors import UnsupportedError
from difftest.machine.settings import Settings
from difftest.workload.expect import OutputCheck
from difftest.workload.model import Workload
from difftest.workload.tolerance import widened
from tests.analysis.subjects import finished, record
from tests.trials.mutations import Mutation, drawn_mutations
from tests.trials.rounded import HELD_OUT, TUNED, Rounded, name_of

GROUPS = {"tuned": TUNED, "held-out": HELD_OUT}

_FACTOR = 8
_KINDS = "", "^v_", r"^v_\w*(f16|f32|f64)"  # faults in float arithmetic are the ones that move results least
_MOST_DRAWS = 20  # for each fault that is wanted


def _check(workload: Workload) -> OutputCheck:
    """With no hazard checks, so that only the tolerance can catch a fault."""
    return run_and_check(workload.copy(), Settings(threads=1)).outputs[0]


def _worst_errors(right: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """For each element, the worst among those whose reference lies between the same powers of two."""
    _, sizes = np.unique(np.where(reference == 0, -np.inf, np.frexp(reference)[1]).ravel(), return_inverse=True)
    worst = np.zeros(sizes.max() + 1)
    np.maximum.at(worst, sizes, np.abs(right - reference).ravel())
    return worst[sizes].reshape(right.shape)


def _faults(subject: Rounded, generator: random.Random, draws: int) -> Iterator[tuple[Mutation, bool]]:
    """Those that run to the end and move an element far enough, each with whether it leaves every element finite."""
    workload, output, reference = subject
    right = widened(finished(workload)[0].buffers[output].data)
    bounds, table = _FACTOR * _worst_errors(right, reference), record(workload)[0].to_arrow()
    for mutation in islice(drawn_mutations(SimpleNamespace(workload=workload, table=table), generator, _KINDS), draws):
        try:
            spoiled, run = finished(mutation.workload, max_instructions=3 * len(table))
        except UnsupportedError:
            continue
        with np.errstate(invalid="ignore"):
            moves = np.abs(widened(spoiled.buffers[output].data) - right)
        if not run.findings and not (moves <= bounds).all():
            yield mutation, bool(np.isfinite(moves).all())


def _measured(make: Callable[..., Rounded], seed: int, faults: int) -> Counter[str]:
    name, counts = name_of(make), Counter[str]()
    subject = make(np.random.default_rng([seed, *name.encode()]))
    check = _check(subject.workload)
    counts.update(runs=1, failed=int(check.wrong > 0), needed_noise=int(check.noise is not None))
    bits = f"; {check.noise.bits} bits, of {check.noise.needed_bits} needed" if check.noise else ""
    print(f"{name}, seed {seed}: {check.wrong} wrong ({check.tolerance}{bits}) {check.detail}", file=sys.stderr)
    planted = _faults(subject, random.Random(f"{seed} {name}"), _MOST_DRAWS * faults) if faults else ()
    for mutation, is_finite in islice(planted, faults):
        check = _check(mutation.workload)
        counts.update(faults=1, caught=int(check.wrong > 0), finite=int(is_finite))
        if not check.wrong:
            print(f"    missed: {mutation} ({check.tolerance})", file=sys.stderr)
    return counts


def main(
    *groups: Literal["tuned", "held-out"], seed: int = 1, seeds: int = 1, faults: int = 20, only: str = ""
) -> None:
    """Prints both figures, and each kernel and miss on standard error. Exits with 1 if a goal is missed.

    Parameters
    ----------
    groups
        Both, if neither is named.
    seed
        The first seed.
    seeds
        How many seeds. Each gives every kernel other data and other faults.
    faults
        How many to plant in each kernel, for each seed.
    only
        Just the kernels whose line has this text.
    """
    rows, is_met = [], True
    for group in groups or GROUPS:
        chosen = [make for make in GROUPS[group] if only in name_of(make)]
        total = sum((_measured(make, each, faults) for make in chosen for each in range(seed, seed + seeds)), Counter())
        share = total["caught"] / total["faults"] if total["faults"] else 1
        right = f"{total['failed']} of {total['runs']}", total["needed_noise"]
        rows.append(
            (group, len(chosen), *right, f"{total['caught']} of {total['faults']} ({share:.1%})", total["finite"])
        )
        is_met &= not total["failed"] and share >= 0.99
    titles = (
        "Group",
        "Kernels",
        "Right runs that fail",
        "Needed noise",
        "Faults that fail",
        "Faults with finite outputs",
    )
    print("\n".join(f"| {' | '.join(map(str, cells))} |" for cells in (titles, ["---"] * len(titles), *rows)))
    sys.exit(not is_met)


if __name__ == "__main__":
    cyclopts.run(main)
