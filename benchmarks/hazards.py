"""Times a run with every hazard check against the same run without, on one thread: `python -m benchmarks.hazards`."""

import sys
from collections.abc import Callable

from benchmarks import kernels, variety
from benchmarks.timing import Measurement, measure, timed
from difftest.hazards.checked import CHECKS
from difftest.machine.execution import execute
from difftest.machine.settings import Settings
from difftest.workload.model import Workload

_WORKGROUPS = 4096


def checking(make: Callable[[], kernels.Race]) -> Measurement:
    return _cost(make().workload)


def on_two_threads(make: Callable[[], kernels.Race]) -> Measurement:
    workload = make().workload
    return measure(_run(workload, CHECKS, 2), _run(workload, CHECKS))


def _cost(workload: Workload) -> Measurement:
    return measure(_run(workload, CHECKS), _run(workload, ()))


def _run(workload: Workload, checks: tuple, threads: int = 1) -> Callable[[], float]:
    def run() -> None:
        outcome = execute(workload, Settings(threads=threads, arithmetic="fast", checks=checks))
        assert not outcome.findings and not (outcome.hazards and outcome.hazards.findings), outcome

    return timed(run)


def main(targets: list[str]) -> None:
    print("| Kernel |", " | ".join(targets), "|")
    print("|---" * (1 + len(targets)) + "|")
    for name, case in variety.CASES.items():
        costs = (_cost(variety.workload_of(case, target, _WORKGROUPS)) for target in targets)
        print(f"| {name} |", " | ".join(f"{cost.ratio:.1f}" for cost in costs), "|")


if __name__ == "__main__":
    main(sys.argv[1:] or ["gfx942", "gfx1250"])
