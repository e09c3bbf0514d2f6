"""Times a run with every hazard check against the same run without, on one thread: `python -m benchmarks.hazards`."""

import sys
import time
from collections.abc import Callable
from functools import partial

from benchmarks import kernels, variety
from benchmarks.timing import Measurement, measure
from difftest.hazards.checked import CHECKS
from difftest.machine.execution import execute
from difftest.machine.settings import Settings
from difftest.workload.model import Workload

_WORKGROUPS = 4096


def checking(make: Callable[[], kernels.Race]) -> Measurement:
    return _cost(make().workload)


def _cost(workload: Workload) -> Measurement:
    def seconds(checks: tuple) -> float:
        started = time.process_time()
        outcome = execute(workload, Settings(threads=1, arithmetic="fast", checks=checks))
        assert not outcome.findings and not (outcome.hazards and outcome.hazards.findings), outcome
        return time.process_time() - started

    return measure(partial(seconds, CHECKS), partial(seconds, ()))


def main(targets: list[str]) -> None:
    print("| Kernel |", " | ".join(targets), "|")
    print("|---" * (1 + len(targets)) + "|")
    for name, case in variety.CASES.items():
        costs = (_cost(variety.workload_of(case, target, _WORKGROUPS)) for target in targets)
        print(f"| {name} |", " | ".join(f"{cost.ratio:.1f}" for cost in costs), "|")


if __name__ == "__main__":
    main(sys.argv[1:] or ["gfx942", "gfx1250"])
