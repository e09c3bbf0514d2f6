"""`python -m benchmarks.host_launches LIBRARY TARGET...` compares our launches with the real host's, byte for byte."""

import json
import os
import random
import shlex
import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import cyclopts

from benchmarks.host_launches import driver
from benchmarks.host_launches.comparison import calls_for, differences
from benchmarks.host_launches.requests import is_offered, request
from difftest.errors import UnsupportedError
from difftest.hosts.parts import product_of
from difftest.isa.targets import target_named
from difftest.workload.tensile.call import Call
from difftest.workload.tensile.case import GemmCase
from difftest.workload.tensile.sources.launch_log import read_launches
from difftest.workload.tensile.sources.plan import Selection, plan

# Log each launch, and keep rocBLAS on its own kernels.
_ENVIRONMENT = {"TENSILE_DB": "0x40", "ROCBLAS_USE_HIPBLASLT": "0"}


def drawn(library: Path, target: str, size: int, seed: int) -> list[GemmCase]:
    """One solution of each kind in turn, so that rare kinds are all there."""
    kinds = defaultdict(list)
    cases = plan([library / f"TensileLibrary_lazy_{target}.dat"], Selection(shapes=["whole"], target=target))
    for case in cases:
        kind, mapping = (solution := case.solution).problem_type, solution.size_mapping
        if is_offered(kind):
            tuning = mapping.splits > 1, mapping.global_accumulation, mapping.source_kernel, mapping.preload_kernargs
            others = mapping.persistent_kernel, mapping.work_group_mapping < 0, solution.is_hand_written
            kinds[kind, tuning, others, solution.internal_args_support].append(case)
    generator = random.Random(seed)
    turns = [
        (turn, generator.random(), case)
        for members in kinds.values()
        for turn, case in enumerate(generator.sample(members, len(members)))
    ]
    print(f"{target}: {len(kinds)} kinds of solution")
    return sorted((case for *_, case in sorted(turns)[:size]), key=lambda case: (case.files.path, case.position))


def run_driver(target: str, command: list[str], calls: int, log: Path) -> None:
    """After a call that ends the process, it goes on with the next."""
    app = [sys.executable, "-m", "difftest", "app", "--target", target, "--no-hazards", "--threads", "1", "--"]
    log.write_text("")
    marks, before = 0, -1
    while before < marks < 2 * calls:
        with log.open("a") as output, log.with_suffix(".txt").open("a") as reports:
            subprocess.run(
                [*app, *command, str(marks // 2)],
                stdout=output,
                stderr=reports,
                env=os.environ | _ENVIRONMENT,
                check=False,
            )
            before, marks = marks, log.read_text(errors="replace").count(f"\n{driver.MARK} ")
            if marks % 2:
                output.write(f"\n{driver.MARK} crashed\n")
                marks += 1


def outcomes(cases: list[list[Call]], log: Path) -> Iterator[tuple[str, str]]:
    text = log.read_text(errors="replace")
    pieces = text.split(f"\n{driver.MARK} ")[1:]
    for number, calls in enumerate(cases):
        if 2 * number + 1 >= len(pieces):
            yield "not reached", ""
            continue
        addresses, _, logged = pieces[2 * number].partition("\n")
        status, launches = pieces[2 * number + 1].split()[0], [launch for _, launch in read_launches(logged)[0]]
        if status != "0" or not launches:
            yield "refused by the library", f"status {status}"
            continue
        try:
            found = list(differences(calls, launches, json.loads(addresses)))
        except UnsupportedError as error:
            found = [str(error)]
        yield "different" if found else "equal", "; ".join(found)


def main(
    library: Path,
    *targets: str,
    size: int = 250,
    seed: int = 0,
    python: str = sys.executable,
    results: Path = Path("build/host-launches"),
    again: bool = False,
) -> None:
    """Print how many solutions have the same launches, and each that does not. Exit with 1 if there is one.

    Parameters
    ----------
    library
        The folder of rocBLAS's or hipBLASLt's kernels. The library must be set to use it.
    size
        Solutions for each target.
    python
        The command for a Python that can load the library.
    results
        The folder for the calls and the logs.
    again
        Run the library even where there is a log of the same calls.
    """
    results.mkdir(parents=True, exist_ok=True)
    totals: Counter[str] = Counter()
    for target in targets:
        product = product_of(target_named(target))
        units = product.compute_units * product.simds // 4  # on RDNA, HIP counts pairs
        cases = [calls for case in drawn(library, target, size, seed) if (calls := calls_for(case, units))]
        wanted, path, log = json.dumps([*map(request, cases)]), results / f"{target}.json", results / f"{target}.log"
        if again or not log.exists() or path.read_text() != wanted:
            path.write_text(wanted)
            run_driver(target, [*shlex.split(python), driver.__file__, str(path)], len(cases), log)
        counts: Counter[str] = Counter()
        for calls, (outcome, detail) in zip(cases, outcomes(cases, log), strict=True):
            counts[outcome] += 1
            if detail:
                print(f"{target} solution {calls[0].solution.index} of {calls[0].library.files.path.name}: {detail}")
        print(f"{target}: {', '.join(f'{count:,} {outcome}' for outcome, count in counts.most_common())}")
        totals += counts
    sys.exit(bool(totals["different"] or totals["not reached"] or not totals["equal"]))


if __name__ == "__main__":
    cyclopts.run(main)
