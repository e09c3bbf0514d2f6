"""Removes waits from compiled kernels, one at a time, with LLVM as the oracle: `python -m benchmarks.waits`."""

import sys
from collections import Counter
from collections.abc import Iterator
from fnmatch import fnmatch

import cyclopts

from tests.hazards.oracle import CrashError, Machine
from tests.trials.waits import MACHINES, Subject


def _subjects(machine: Machine, seeds: range) -> Iterator[Subject]:
    for seed in seeds:
        try:
            yield Subject(machine, seed)
        except CrashError as error:
            print(f"{machine}, seed {seed}, skipped: {error}", file=sys.stderr)


def main(*, seed: int = 0, seeds: int = 8, removals: int = 16, machines: str = "*") -> None:
    """Prints a table. Standard error gets each removal that is missed, and each finding in an untouched kernel.

    Parameters
    ----------
    seed
        The first seed. Each gives one kernel for each machine.
    seeds
        How many seeds.
    removals
        The most that are tried in a kernel.
    machines
        A glob for the first column.
    """
    excuses = Counter[str]()
    print("| Machine | LLVM puts it back | Found | Not needed | Missed | Findings if untouched |")
    print("|---" * 6 + "|")
    for machine in (each for each in MACHINES if fnmatch(str(each), machines)):
        counts = Counter[str]()
        for subject in _subjects(machine, range(seed, seed + seeds)):
            counts["untouched"] += len(subject.untouched)
            for finding in subject.untouched:
                print(f"{machine}, seed {subject.seed}, untouched: {finding.message}", file=sys.stderr)
            for place, is_found, excuse in subject.removals(removals):
                counts.update(["all", "found" if is_found else "excused" if excuse else "missed"])
                if not is_found:
                    excuses[excuse or "no reason known"] += 1
                    print(f"{machine}, seed {subject.seed}, {excuse or 'missed'}: {place}", file=sys.stderr)
        cells = (counts[column] for column in ("all", "found", "excused", "missed", "untouched"))
        print(f"| {machine} | {' | '.join(map(str, cells))} |", flush=True)
    print(*(f"{count}: {excuse}" for excuse, count in excuses.most_common()), sep="\n")


if __name__ == "__main__":
    cyclopts.run(main)
