"""Runs seeded samples of GPU libraries' own tests under `difftest app`: `python -m benchmarks.suites [SUITE...]`."""

import shlex
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, get_args

import cyclopts

from benchmarks.suites.catalog import SUITES
from benchmarks.suites.sample import Sample
from benchmarks.suites.watching import Outcome

SuiteName = Literal[*SUITES]

_COLUMNS = "Suite", "Target", "Drawn", "Passed", "Failed", "Skipped", "No kernel", "Out of time", "Dispatches", "CPU s"


def table(samples: Sequence[Sample]) -> Iterator[str]:
    rows: list[Sequence[str]] = [_COLUMNS, ["---"] * 2 + ["--:"] * (len(_COLUMNS) - 2)]
    for sample in samples:
        results = sample.results().values()
        counts = Counter(each.outcome for each in results)
        totals = sum(each.dispatches for each in results), round(sum(each.seconds for each in results))
        numbers = len(sample.drawn), *(counts[outcome] for outcome in get_args(Outcome)), *totals
        rows.append([sample.name, sample.target, *(f"{number:,}" for number in numbers)])
    return (f"| {' | '.join(row)} |" for row in rows)


def remarks(sample: Sample) -> Iterator[str]:
    """Failures, and each distinct finding. Only the latest run of a case counts."""
    results, findings = sample.results(), {}
    for (program, case), result in results.items():
        if result.outcome == "failed":
            yield f"failed: {Path(program).name} {case}"
    for batch in sample.batches():
        current = {each.case for each in batch.results if results.get((batch.program, each.case)) == each}
        if batch.trouble and current:
            yield f"{Path(batch.program).name}: {batch.trouble}"
        for each in batch.findings:
            if each["test"] in current or (current and not each["test"]):
                findings.setdefault((each["kind"], each["kernel"], each["pc"], each["other_pc"]), each)
    for (kind, kernel, pc, _), each in sorted(findings.items(), key=lambda item: item[0][:3]):
        yield f"{kind}: {kernel} at pc {pc:#x}, in {each['test']}: {each['message']}"


def main(
    *suites: SuiteName,
    root: Path = Path("/"),
    launcher: str = "",
    results: Path = Path("build/suites"),
    target: tuple[str, ...] = (),
    size: int | None = None,
    seed: int = 0,
    checks: bool = False,
    seconds: float = 10,
    threads: int = 1,
    again: tuple[Outcome, ...] = (),
) -> None:
    """Print a table of how the cases ended, then the failures and findings. Exit with 1 if there are any.

    Parameters
    ----------
    suites
        The default is all that are installed.
    root
        The folder in which Debian's packages are unpacked.
    launcher
        A command to put in front of each program, such as one that sets its library path.
    results
        Where results are kept. A case that has one there is not run again. Each root needs its own.
    target
        The default is a CDNA and an RDNA GPU for which the package has kernels.
    size
        How many cases to draw for each target. Each suite has its own default.
    checks
        Check hazards.
    seconds
        The CPU time after which a case is cut off.
    again
        Run the cases that ended like this once more.
    """
    root, samples = root.resolve(), []
    installed = [name for name, suite in SUITES.items() if any(root.glob(suite.programs))]
    if missing := [name for name in suites if name not in installed] or (not installed and ["any suite"]):
        sys.exit(f"error: {root} does not hold {', '.join(missing)}")
    for name in suites or installed:
        for gpu in target or SUITES[name].targets:
            count = size or SUITES[name].size
            samples.append(Sample(name, gpu, seed, count, checks, root, shlex.split(launcher), results.resolve()))
            samples[-1].run(again, seconds, ["--threads", str(threads)])
    lines = [f"{sample.name} on {sample.target}: {line}" for sample in samples for line in remarks(sample)]
    print(*table(samples), "", *lines, sep="\n")
    sys.exit(bool(lines))


if __name__ == "__main__":
    cyclopts.run(main)
